"""The doctor's look at each host: are the hooks installed, reachable, trusted and able to stop?"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from forge import files
from forge.core.errors import InputError, describe
from forge.hosts import HOSTS, setup_of
from forge.hosts.json_hooks.commands import calls_forge, program_of
from forge.hosts.json_hooks.entries import hook_entries, narrowed_events
from forge.hosts.json_hooks.settings import MAX_SETTINGS_BYTES, Finding, Settings, read_settings
from forge.project import Project

_BARE_RECORD = re.compile(r"forge(-budget)?['\"]? budget (record|check)")


def examine_hosts(project: Project) -> Iterator[tuple[str, Finding]]:
    connected, unconnected = False, []
    for host in HOSTS:
        settings, findings = _readable_settings(project, host)
        findings += _bare_hooks(host, settings)
        if any(_own_commands(host, values) for values in settings.values()):
            connected = True
            try:
                findings += _examine(project, host, settings)
            except (InputError, OSError) as error:
                findings.append(Finding("failure", describe(error), "repair that file"))
        elif shutil.which(host):
            unconnected.append(host)
        for finding in findings:
            yield host, finding
    for host in unconnected:
        text = f"{setup_of(host).title} is on this machine, and has no hooks of Forge's"
        yield host, Finding("warning", text, f"forge hooks install {host}")
    if not connected:
        first, *others = unconnected or HOSTS
        fix = f"forge hooks install {first}" + (f" (or {', or '.join(others)})" if others else "")
        yield "hooks", Finding("failure", "no host is connected, so nothing stops an agent", fix)


def _readable_settings(project: Project, host: str) -> tuple[dict[Path, Settings], list[Finding]]:
    settings, findings = {}, []
    for path in setup_of(host).files(project.root).values():
        try:
            settings[path] = read_settings(path)
        except (InputError, OSError) as error:
            level = "warning"
            with suppress(OSError):
                if b" hooks run " in (files.read_bytes(path, MAX_SETTINGS_BYTES) or b""):
                    level = "failure"
            findings.append(Finding(level, describe(error), "repair that file"))
    return settings, findings


def _own_commands(host: str, settings: Settings) -> dict[str, str]:
    return {
        event: entry["command"]
        for event, entry in hook_entries(settings)
        if calls_forge(entry, host)
    }


def _bare_hooks(host: str, settings: Mapping[Path, Settings]) -> Iterator[Finding]:
    for path, values in settings.items():
        for event, entry in hook_entries(values):
            if bare := _BARE_RECORD.search(str(entry.get("command"))):
                text = (
                    f"the {event} hook in {path} runs `budget {bare[2]}`, which cannot stop {host}"
                )
                yield Finding("failure", text, f"delete it, and run: forge hooks install {host}")


def _examine(project: Project, host: str, settings: Mapping[Path, Settings]) -> Iterator[Finding]:
    setup, reinstall = setup_of(host), f"forge hooks install {host}"
    installed = {
        path: own for path, values in settings.items() if (own := _own_commands(host, values))
    }
    places = ", ".join(map(str, installed))
    hooked = {event for own in installed.values() for event in own}
    if missing := [e for e in (*setup.gating_events, *setup.other_events) if e not in hooked]:
        level = "failure" if set(missing) & set(setup.gating_events) else "warning"
        yield Finding(level, f"{places} has no hook for {', '.join(missing)}", reinstall)
    else:
        yield Finding("ok", f"hooks are installed in {places}")
    if len(installed) > 1 and not setup.identifies_calls:
        text = "hooks are installed in two scopes, so each tool call counts twice"
        yield Finding("failure", text, f"forge hooks uninstall {host} --scope project")
    for path, values in settings.items():
        for event in narrowed_events(values, host):
            text = f"the {event} hook in {path} has a matcher, so some calls get past it"
            yield Finding("failure", text, f"delete that matcher, or run: {reinstall}")
    for program in _programs(installed):
        yield _reach(project, program, reinstall)
    yield from setup.inspect(project.root, settings)
    yield _version(host)


def _programs(installed: Mapping[Path, Mapping[str, str]]) -> list[str]:
    programs = set()
    for own in installed.values():
        for command in own.values():
            with suppress(ValueError):  # a command of the user's own making
                programs.add(program_of(command))
    return sorted(programs)


def _reach(project: Project, name: str, reinstall: str) -> Finding:
    if not (found := shutil.which(os.path.expanduser(os.path.expandvars(name)))):
        fix = f"put Forge on the PATH (pipx ensurepath), and run: {reinstall}"
        return Finding("failure", f"the hooks run {name}, which cannot be found", fix)
    # What a cloned repository names within itself is not run on its say-so.
    trusted = not Path(os.path.abspath(found)).is_relative_to(project.root)
    if trusted and not _printed_version(found):
        fix = f"install Forge again, and run: {reinstall}"
        return Finding("failure", f"the hooks run {name}, which does not start", fix)
    return Finding("ok", f"the hooks can reach {name}")


def _printed_version(program: str) -> str | None:
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run([program, "--version"], capture_output=True, input=b"", timeout=20)
        if found := re.search(rb"\d+\.\d+\.\d+", done.stdout):
            return found[0].decode()
    return None


def _version(host: str) -> Finding:
    setup = setup_of(host)
    if not (version := _printed_version(host)):
        text = f"`{host} --version` gave no version, so whether it can be stopped is unknown"
        return Finding("warning", text, f"install {setup.title}, or put it on the PATH")
    for least, finding in setup.version_limits:
        if [*map(int, version.split("."))] < [*map(int, least.split("."))]:
            return finding._replace(text=f"{setup.title} {version} {finding.text}")
    return Finding("ok", f"{setup.title} {version} obeys these hooks")
