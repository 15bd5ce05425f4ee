"""Checks whether a host that starts here will load Forge's hooks, reach Forge and obey it."""

import json
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from forge.core import system
from forge.core.context import Context
from forge.core.errors import InputError, describe
from forge.hosts.install import shells
from forge.hosts.install.commands import (
    NAMES,
    USUAL_FOLDERS,
    bare_call,
    is_own,
    looks_in_usual_folders,
    needs_sh,
    programs_of,
)
from forge.hosts.install.installer import Installer
from forge.hosts.install.setup import Finding, Installed
from forge.hosts.install.shells import NoShell, is_powershell
from forge.project.roots import Project

#: No host has this event, so Forge answers it and counts nothing.
_TRIAL = json.dumps({"hook_event_name": "ForgeDoctor"})


def diagnose(installer: Installer) -> Iterator[Finding]:
    """Yield what is right and what is wrong with a host's hooks, in every scope.

    A failure means that an agent which starts in the caller's folder may not be stopped.
    """
    known = {path: installer.read(path) for path in installer.known_files()}
    loaded = {path: known[path] for path in installer.loaded_files()}
    for path, installed in known.items():
        if path in loaded or path in installer.paths.values():
            yield from installed.faults
    if any(installed.commands for installed in loaded.values()):
        try:
            yield from _check_loaded(installer, loaded)
        except (InputError, OSError) as error:
            yield Finding("failure", describe(error), "repair that file")
        yield _check_version(installer)
    elif elsewhere := [path for path, installed in known.items() if installed.commands]:
        yield _not_loaded(installer, elsewhere[0])


def find_program(name: str, context: Context) -> str | None:
    """Return the program that the caller's shell would start under this name."""
    with suppress(ValueError):  # No file can have such a name.
        expanded = os.path.expanduser(os.path.expandvars(name))
        return system.which(expanded, context.env)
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


def _check_loaded(installer: Installer, loaded: Mapping[Path, Installed]) -> Iterator[Finding]:
    """Check the hooks that the host will not skip. Skipped ones matter if no others are left."""
    hooked = [path for path, installed in loaded.items() if installed.commands]
    causes = {path: installer.setup.skips(installer, loaded, path) for path in hooked}
    skipped = {path: cause for path, cause in causes.items() if cause}
    if len(skipped) == len(hooked):
        yield from dict.fromkeys(skipped.values())
        return
    obeyed = {**loaded, **{path: Installed(settings=loaded[path].settings) for path in skipped}}
    yield from _check_hooks(installer, obeyed)
    yield from installer.setup.inspect(installer, obeyed)
    scopes = [s for s, path in installer.paths.items() if obeyed.get(path, Installed()).commands]
    if (outdated := installer.outdated_shared_files()) and scopes != ["managed"]:
        effect, scope = installer.setup.without_shared_files, next(iter(scopes), "user")
        fix = f"forge hooks install {installer.host.name} --scope {scope}"
        yield Finding("warning", f"{outdated[-1].path} is missing or differs, so {effect}", fix)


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
    own = [command for path in installer.machine_files() for command in loaded[path].commands]
    scopes = [scope for scope, path in installer.paths.items() if path in hooked]
    if scopes and not own:
        yield Finding("ok", " ".join(installer.gaps(scopes[0])))
    commands = [*own, *(command for each in hooked.values() for command in each.commands)]
    if is_powershell(installer.setup.shell(installer.context)):
        for path in (path for path, each in hooked.items() if _is_for_sh_alone(each)):
            scope = next((s for s, each in installer.paths.items() if each == path), "project")
            fix = f"forge hooks install {installer.host.name} --scope {scope}"
            yield Finding("failure", f"PowerShell cannot run the hooks in {path}", fix)
            return
    for name in programs_of(commands):
        command = next(each for each in commands if programs_of([each]) == [name])
        yield _check_reach(name, command, installer, is_users=command in own)


def _is_for_sh_alone(installed: Installed) -> bool:
    return any(map(needs_sh, installed.commands))


def _check_reach(name: str, command: str, installer: Installer, *, is_users: bool) -> Finding:
    """Check that a hook's command finds the program that it names, and gets an answer.

    `is_users` says that the user or an administrator set it. Any other may have come with a clone.
    """
    host = installer.host.name
    found, reinstall = find_program(name, installer.context), f"forge hooks install {host}"
    for folder in USUAL_FOLDERS if looks_in_usual_folders(command) else ():
        found = found or find_program(f"{folder}/{name}", installer.context)
    if not found:
        fix = f"put Forge on the PATH (pipx ensurepath), and run: {reinstall}"
        return Finding("failure", f"the hooks run {name}, which cannot be found", fix)
    is_safe = (is_users or _names_forge(name)) and _is_outside(found, installer.project)
    if is_safe or (is_users and os.path.isabs(name)):
        if not (is_users and is_own(command, host)):
            command = bare_call(command, found, host)
        if fault := _try_hook(command, installer):
            fix = f"repair that or install Forge again, and run: {reinstall}"
            return Finding("failure", f"the hooks run {name}, which does not start {fault}", fix)
    return Finding("ok", f"the hooks can reach {name}")


def _try_hook(command: str, installer: Installer) -> str | None:
    """Run a hook in the host's shell, and say what went wrong. Forge's answer is silence."""
    shell = [] if isinstance(command, NoShell) else installer.setup.shell(installer.context)
    words = (
        [*shell, command] if shell else shlex.split(shells.parts(command)[0].partition(" || ")[0])
    )
    done = installer.run(words, _TRIAL, FORGE_WORKER="0")
    if not (done.returncode or done.stdout.strip()):
        return None
    said = (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2][:200]
    return (
        f"cleanly{f' in {shell[0]}' if shell else ''}: {said or f'it exits with {done.returncode}'}"
    )


def _names_forge(name: str) -> bool:
    """Return whether a name is Forge's own, alone or at the end of a plain and full path."""
    folder, program = os.path.split(name)
    is_plain = os.path.isabs(name) and ".." not in Path(name).parts and "$" not in name
    return system.program_name(program) in NAMES and (is_plain or not folder)


def _is_outside(program: str, project: Project) -> bool:
    """Return whether a program, and the link to it, lie outside the project's repositories."""
    folders = [project.root, project.main_root]
    folders += [top for root in folders for top in root.parents if os.path.lexists(top / ".git")]
    places = [Path(os.path.realpath(each)) for each in (program, os.path.dirname(program))]
    return os.path.isabs(program) and not any(
        place.is_relative_to(folder) for place in places for folder in folders
    )


def _check_version(installer: Installer) -> Finding:
    host, setup, version = installer.host, installer.setup, installer.version
    if not version:
        text = f"`{host.name} --version` gave no version, so whether it can be stopped is unknown"
        return Finding("warning", text, f"install {host.title}, or put it on the PATH")
    finding = Finding("ok", "obeys these hooks")
    if version < setup.tested_version:
        finding = Finding("warning", "is older than any version known to obey these hooks")
    level, text, fix = setup.version_fault(version) or finding
    update = "" if level == "ok" else f"update it: {setup.update}"
    return Finding(level, f"{host.title} {'.'.join(map(str, version))} {text}", fix or update)
