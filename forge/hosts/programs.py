"""Checks the programs on which enforcement depends: a host, and the Forge that its hooks start."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from forge.core.context import Context
from forge.hosts.base import Host
from forge.hosts.installer import Finding
from forge.project.roots import Project


def find_program(name: str, context: Context) -> str | None:
    """Return the program that the caller's shell would start under this name."""
    expanded = os.path.expanduser(os.path.expandvars(name))
    return shutil.which(expanded, path=context.env.get("PATH"))


def check_reach(name: str, host: Host, project: Project, context: Context) -> Finding:
    """Check that the program which a host's hooks name can be found, and that it starts."""
    found, reinstall = find_program(name, context), f"forge hooks install {host.name}"
    if not found:
        fix = f"put Forge on the PATH (pipx ensurepath), and run: {reinstall}"
        return Finding("failure", f"the hooks run {name}, which cannot be found", fix)
    # A program inside the repository may have come with a clone, so the doctor does not run it.
    trusted = not Path(os.path.abspath(found)).is_relative_to(project.root)
    if trusted and not _printed_version(found, context):
        fix = f"install Forge again, and run: {reinstall}"
        return Finding("failure", f"the hooks run {name}, which does not start", fix)
    return Finding("ok", f"the hooks can reach {name}")


def check_version(host: Host, too_old: Sequence[tuple[str, Finding]], context: Context) -> Finding:
    """Check a host's version. `too_old` says, oldest first, what is wrong below each version."""
    version = _printed_version(host.name, context)
    if not version:
        text = f"`{host.name} --version` gave no version, so whether it can be stopped is unknown"
        return Finding("warning", text, f"install {host.title}, or put it on the PATH")
    for least, finding in too_old:
        if [*map(int, version.split("."))] < [*map(int, least.split("."))]:
            return finding._replace(text=f"{host.title} {version} {finding.text}")
    return Finding("ok", f"{host.title} {version} obeys these hooks")


def _printed_version(program: str, context: Context) -> str | None:
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(
            [program, "--version"], capture_output=True, input=b"", timeout=20, env=context.env
        )
        if found := re.search(rb"\d+\.\d+\.\d+", done.stdout):
            return found[0].decode()
    return None
