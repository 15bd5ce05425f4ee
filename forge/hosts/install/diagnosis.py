"""Checks whether a host that starts here will load Forge's hooks, reach Forge and obey it."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from forge.core.context import Context
from forge.core.errors import InputError, describe
from forge.hosts.install.commands import NAMES, programs_of
from forge.hosts.install.installer import Installer
from forge.hosts.install.setup import Finding, Installed
from forge.project.roots import Project


def diagnose(installer: Installer) -> Iterator[Finding]:
    """Yield what is right and what is wrong with a host's hooks, in every scope."""
    known = {path: installer.read(path) for path in installer.known_files()}
    loaded = {path: known[path] for path in installer.loaded_files()}
    for path, installed in known.items():
        if path in loaded or path in installer.paths.values():
            yield from installed.faults
    if any(installed.commands for installed in loaded.values()):
        yield from _check_hooks(installer, loaded)
        try:
            yield from installer.setup.inspect(installer, loaded)
        except (InputError, OSError) as error:
            yield Finding("failure", describe(error), "repair that file")
        yield _check_version(installer)
    elif elsewhere := [path for path, installed in known.items() if installed.commands]:
        yield _not_loaded(installer, elsewhere[0])


def find_program(name: str, context: Context) -> str | None:
    """Return the program that the caller's shell would start under this name."""
    with suppress(ValueError):  # No file can have such a name.
        expanded = os.path.expanduser(os.path.expandvars(name))
        return shutil.which(expanded, path=context.env.get("PATH"))
    return None


def _not_loaded(installer: Installer, path: Path) -> Finding:
    host, folder, root = installer.host, installer.context.cwd(), installer.project.root
    text = f"{host.title} loads no hook when it starts in {folder}, because it does not load {path}"
    fix = f"forge hooks install {host.name} --scope user"
    if not path.is_relative_to(root):
        fix += f" (or, for this checkout alone: forge hooks install {host.name})"
    elif folder != root:
        fix += f" (or start {host.name} only in {root})"
    return Finding("failure", text, fix)


def _check_hooks(installer: Installer, loaded: Mapping[Path, Installed]) -> Iterator[Finding]:
    """Check that the loaded files together have every hook, and that each can start Forge."""
    hooked = {path: installed for path, installed in loaded.items() if installed.commands}
    first, *others = hooked.values()
    places = ", ".join(map(str, hooked))
    missing = [event for event in first.missing if all(event in each.missing for each in others)]
    if missing:
        gates = any(first.missing[event] for event in missing)
        text, name = f"{places} has no hook for {', '.join(missing)}", installer.host.name
        yield Finding("failure" if gates else "warning", text, f"forge hooks install {name}")
    elif not any(installed.faults for installed in hooked.values()):
        yield Finding("ok", f"hooks are installed in {places}")
    users = loaded[installer.paths["user"]].commands
    scopes = [scope for scope, path in installer.paths.items() if path in hooked]
    if scopes and not users:
        yield Finding("ok", " ".join(installer.gaps(scopes[0])))
    for name in programs_of(command for each in hooked.values() for command in each.commands):
        yield _check_reach(name, installer, is_users=name in programs_of(users))


def _check_reach(name: str, installer: Installer, *, is_users: bool) -> Finding:
    """Check that the program which a hook names can be found, and that it starts.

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
    return program in NAMES and (is_plain or not folder)


def _is_outside(program: str, project: Project) -> bool:
    """Return whether a program, and the link to it, lie outside the project's repositories."""
    folders = [project.root, project.main_root]
    folders += [top for root in folders for top in root.parents if os.path.lexists(top / ".git")]
    places = [Path(os.path.realpath(each)) for each in (program, os.path.dirname(program))]
    return os.path.isabs(program) and not any(
        place.is_relative_to(folder) for place in places for folder in folders
    )


def _check_version(installer: Installer) -> Finding:
    host, setup = installer.host, installer.setup
    printed = _printed_version(host.name, installer.context)
    if not printed:
        text = f"`{host.name} --version` gave no version, so whether it can be stopped is unknown"
        return Finding("warning", text, f"install {host.title}, or put it on the PATH")
    version, finding = tuple(map(int, printed.split("."))), Finding("ok", "obeys these hooks")
    if version < setup.tested_version:
        finding = Finding("warning", "is older than any version known to obey these hooks")
    level, text, fix = setup.version_fault(version) or finding
    update = "" if level == "ok" else f"update it: {setup.update}"
    return Finding(level, f"{host.title} {printed} {text}", fix or update)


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
