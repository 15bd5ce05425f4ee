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
from forge.hosts.installer import Finding, Installer
from forge.project.roots import Project


def find_program(name: str, context: Context) -> str | None:
    """Return the program that the caller's shell would start under this name."""
    with suppress(ValueError):  # No file can have such a name.
        expanded = os.path.expanduser(os.path.expandvars(name))
        return shutil.which(expanded, path=context.env.get("PATH"))
    return None


def check_reach(name: str, installer: Installer, *, is_users: bool) -> Finding:
    """Check that the program which a host's hooks name can be found, and that it starts.

    `is_users` says that the user's own settings name it. Any other file may have come with a clone.
    """
    context = installer.context
    found, reinstall = find_program(name, context), f"forge hooks install {installer.host.name}"
    if not found:
        fix = f"put Forge on the PATH (pipx ensurepath), and run: {reinstall}"
        return Finding("failure", f"the hooks run {name}, which cannot be found", fix)
    may_run = (is_users or _names_forge(name)) and _is_outside(found, installer.project)
    if may_run and not _printed_version(found, context):
        fix = f"install Forge again, and run: {reinstall}"
        return Finding("failure", f"the hooks run {name}, which does not start", fix)
    return Finding("ok", f"the hooks can reach {name}")


def _names_forge(name: str) -> bool:
    """Return whether a name is Forge's own, alone or at the end of a plain and full path."""
    folder, program = os.path.split(name)
    is_plain = os.path.isabs(name) and os.path.normpath(name) == name and "$" not in name
    return program in ("forge", "forge-budget") and (is_plain or not folder)


def _is_outside(program: str, project: Project) -> bool:
    """Return whether a program, and the link to it, lie outside the project's repositories."""
    folders = [project.root, project.main_root]
    folders += [top for root in folders for top in root.parents if os.path.lexists(top / ".git")]
    places = [Path(os.path.realpath(each)) for each in (program, os.path.dirname(program))]
    return os.path.isabs(program) and not any(
        place.is_relative_to(folder) for place in places for folder in folders
    )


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
            [program, "--version"],
            capture_output=True,
            input=b"",
            timeout=20,
            env=context.env,
            cwd=os.sep,  # A program may load code from its folder, as Bun's do from bunfig.toml.
        )
        if found := re.search(rb"\d+\.\d+\.\d+", done.stdout):
            return found[0].decode()
    return None
