"""Checks whether the hooks in a host's JSON settings are complete, reachable and trusted."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from forge import files
from forge.core.errors import InputError, describe
from forge.hosts.installer import Finding, Installer
from forge.hosts.json_hooks.commands import has_quicker_form, program_of
from forge.hosts.json_hooks.entries import forge_commands, hook_entries, narrowed_events
from forge.hosts.json_hooks.reach import gaps, known_files, loaded_files
from forge.hosts.json_hooks.settings import MAX_SETTINGS_BYTES, Settings, Setup
from forge.hosts.programs import check_reach, check_version

_BARE_RECORD = re.compile(r"forge(-budget)?['\"]? budget (record|check)")


def diagnose(installer: Installer, setup: Setup) -> Iterator[Finding]:
    """Yield what is right and what is wrong with a host's settings, in every scope."""
    host = installer.host.name
    settings, findings = _readable_settings(installer, setup)
    yield from findings
    yield from _bare_hooks(host, settings)
    hooked = [path for path, values in settings.items() if forge_commands(values, host)]
    loaded = {path: settings[path] for path in loaded_files(installer, setup) if path in settings}
    if any(path in loaded for path in hooked):
        try:
            yield from _examine(installer, setup, loaded)
        except (InputError, OSError) as error:
            yield Finding("failure", describe(error), "repair that file")
    elif hooked:
        yield _not_loaded(installer, hooked[0])


def _not_loaded(installer: Installer, path: Path) -> Finding:
    host, folder, root = installer.host, installer.context.cwd(), installer.project.root
    text = f"{host.title} loads no hook when it starts in {folder}, because it does not read {path}"
    fix = f"forge hooks install {host.name} --scope user"
    if not path.is_relative_to(root):
        fix += f" (or, for this checkout alone: forge hooks install {host.name})"
    elif folder != root:
        fix += f" (or start {host.name} only in {root})"
    return Finding("failure", text, fix)


def _readable_settings(
    installer: Installer, setup: Setup
) -> tuple[dict[Path, Settings], list[Finding]]:
    settings, findings = {}, []
    for path in known_files(installer, setup):
        try:
            settings[path] = setup.read(path)
        except (InputError, OSError) as error:
            holds_hooks = False
            with suppress(OSError):
                holds_hooks = b" hooks run " in (files.read_bytes(path, MAX_SETTINGS_BYTES) or b"")
            text, fix = describe(error), "repair that file"
            findings.append(Finding("failure" if holds_hooks else "warning", text, fix))
    return settings, findings


def _bare_hooks(host: str, settings: Mapping[Path, Settings]) -> Iterator[Finding]:
    for path, values in settings.items():
        for event, entry in hook_entries(values):
            if bare := _BARE_RECORD.search(str(entry.get("command"))):
                text = (
                    f"the {event} hook in {path} runs `budget {bare[2]}`, which cannot stop {host}"
                )
                yield Finding("failure", text, f"delete it, and run: forge hooks install {host}")


def _examine(
    installer: Installer, setup: Setup, settings: Mapping[Path, Settings]
) -> Iterator[Finding]:
    host = installer.host.name
    reinstall = f"forge hooks install {host}"
    commands = {path: forge_commands(values, host) for path, values in settings.items()}
    installed = {path: own for path, own in commands.items() if own}
    places = ", ".join(map(str, installed))
    hooked = {event for own in installed.values() for event in own}
    missing = [e for e in (*setup.gating_events, *setup.other_events) if e not in hooked]
    if missing:
        text, gates = f"{places} has no hook for {', '.join(missing)}", setup.gating_events
        yield Finding("failure" if set(missing) & set(gates) else "warning", text, reinstall)
    else:
        yield Finding("ok", f"hooks are installed in {places}")
    user_file = installer.paths["user"]
    if user_file not in installed:
        scopes = [scope for scope, path in installer.paths.items() if path in installed]
        for scope in scopes[:1]:
            yield Finding("ok", " ".join(gaps(installer, setup, scope)))
    for path, values in settings.items():
        for event in narrowed_events(values, host):
            text = f"the {event} hook in {path} has a matcher, so some calls get past it"
            yield Finding("failure", text, f"delete that matcher, or run: {reinstall}")
    users = _programs({path: installed[path] for path in installed.keys() & {user_file}})
    for program in _programs(installed):
        yield check_reach(program, installer, is_users=program in users)
    yield from _slow_hooks(installer, installed)
    yield from setup.inspect(installer, settings)
    yield check_version(installer.host, setup.version_limits, installer.context)


def _slow_hooks(
    installer: Installer, installed: Mapping[Path, Mapping[str, str]]
) -> Iterator[Finding]:
    host = installer.host.name
    for scope, path in installer.paths.items():
        commands = installed.get(path, {}).values() if scope != "project" else ()
        if any(has_quicker_form(command, host) for command in commands):
            text = f"the hooks in {path} work, but there is a faster form of them"
            yield Finding("warning", text, f"forge hooks install {host} --scope {scope}")


def _programs(installed: Mapping[Path, Mapping[str, str]]) -> list[str]:
    programs = set()
    for own in installed.values():
        for command in own.values():
            with suppress(ValueError):  # The user may have written the command.
                programs.add(program_of(command))
    return sorted(programs)
