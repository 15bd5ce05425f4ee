"""Adds Forge's hooks and rules to a host's JSON settings, or takes them out, and keeps the rest."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from forge import files
from forge.core.context import Context
from forge.core.errors import InputError
from forge.hosts.base import Host
from forge.hosts.installer import FileEdit, Finding, Installer
from forge.hosts.json_hooks.commands import calls_forge, hook_command, is_own, is_strict
from forge.hosts.json_hooks.diagnosis import diagnose
from forge.hosts.json_hooks.entries import customised_events, group_entries, hook_entries
from forge.hosts.json_hooks.settings import MAX_SETTINGS_BYTES, Settings, Setup, read_settings
from forge.project.roots import Project


class JsonHooks(Installer):
    """The installer for every host that lists its hooks in a JSON settings file."""

    def __init__(self, host: Host, project: Project, context: Context, setup: Setup) -> None:
        super().__init__(host, project, context)
        self._setup = setup

    def plan_install(self, scope: str, policy_dir: str, *, strict: bool) -> list[FileEdit]:
        """Return the edits that add whichever hooks, rules and files are missing."""
        setup, name, path = self._setup, self.host.name, self.paths[scope]
        before = read_settings(path)
        was_strict = any(is_strict(entry, name) for _, entry in hook_entries(before))
        if scope == "project" and was_strict and not strict:
            self.context.note("the hooks stay strict. To change that, uninstall them first")
            strict = True
        customised = self._note_customised(before)
        after = deepcopy(before)
        hooks = _section(after, "hooks", dict, path)
        events = (*setup.gating_events, *setup.other_events)
        for event in [event for event in events if event not in customised]:
            gates = event in setup.gating_events
            command = hook_command(
                name, scope, gates=gates, strict=strict, warns=event == events[0]
            )
            entry = {"type": "command", "command": command, **setup.entry_fields(event, gates)}
            _put_own(_section(hooks, event, list, path), entry, name)
        if rules := setup.deny_rules(scope, policy_dir):
            denied = _section(_section(after, "permissions", dict, path), "deny", list, path)
            denied += [rule for rule in rules if rule not in denied]
        edits = [] if after == before else [FileEdit(path, _rendered(after, path))]
        for extra, content in setup.extra_files.items():
            if files.read_bytes(path.parent / extra, MAX_SETTINGS_BYTES) != content.encode():
                edits.append(FileEdit(path.parent / extra, content))
        for other in [] if setup.identifies_calls else self.installed_scopes():
            if other != scope:
                undo = f"forge hooks uninstall {name} --scope {other}"
                self.context.note(f"with hooks in two scopes, each call counts twice. Run: {undo}")
        return edits

    def plan_uninstall(self, scope: str, policy_dir: str) -> list[FileEdit]:
        """Return the edits that remove Forge's hooks, rules and files."""
        name, path = self.host.name, self.paths[scope]
        before = read_settings(path)
        self._note_customised(before)
        if not any(is_own(entry, name) for _, entry in hook_entries(before)):
            return []
        after = deepcopy(before)
        for event, groups in list(after["hooks"].items()):
            if isinstance(groups, list) and groups:
                _remove_own(groups, name)
                _drop_if_empty(after["hooks"], event)
        _drop_if_empty(after, "hooks")
        permissions, rules = after.get("permissions"), self._setup.deny_rules(scope, policy_dir)
        if rules and isinstance(permissions, dict) and isinstance(permissions.get("deny"), list):
            permissions["deny"] = [rule for rule in permissions["deny"] if rule not in rules]
            _drop_if_empty(permissions, "deny")
            _drop_if_empty(after, "permissions")
        kept = after or path.is_symlink()
        extras = [path.parent / extra for extra in self._setup.extra_files]
        return [
            FileEdit(path, _rendered(after, path) if kept else None),
            *(FileEdit(extra, None) for extra in extras if extra.exists()),
        ]

    def installed_scopes(self) -> list[str]:
        """Return the scopes whose settings can be read and call Forge."""
        scopes = []
        for scope, path in self.paths.items():
            with suppress(InputError, OSError):
                entries = hook_entries(read_settings(path))
                if any(calls_forge(entry, self.host.name) for _, entry in entries):
                    scopes.append(scope)
        return scopes

    def next_steps(self, scope: str) -> Sequence[str]:
        """Return what the person must know or do after installing."""
        return self._setup.next_steps(scope)

    def diagnose(self) -> Iterable[Finding]:
        """Check the settings of every scope."""
        return diagnose(self, self._setup)

    def _note_customised(self, settings: Settings) -> list[str]:
        events = customised_events(settings, self.host.name)
        if events:
            listed = ", ".join(events)
            self.context.note(f"your own command calls Forge at {listed}, and is left as it is")
        return events


def _put_own(groups: list[Any], entry: Settings, host: str) -> None:
    """Replace Forge's hook where it stands, because Codex ties its approval to the position."""
    own = [g for g in groups if group_entries(g) and all(is_own(e, host) for e in group_entries(g))]
    _remove_own(groups, host, keep=own[0] if own else None)
    if own:
        own[0].clear()
        own[0]["hooks"] = [entry]
    else:
        groups.append({"hooks": [entry]})


def _remove_own(groups: list[Any], host: str, keep: object = None) -> None:
    for group in [g for g in groups if g is not keep]:
        others = [entry for entry in group_entries(group) if not is_own(entry, host)]
        if len(others) < len(group_entries(group)):
            group["hooks"] = others
            if not others:
                groups[:] = [g for g in groups if g is not group]


def _section(parent: Settings, key: str, kind: type, path: Path) -> Any:
    section = parent.setdefault(key, kind())
    if not isinstance(section, kind):
        shape = "an object" if kind is dict else "a list"
        raise InputError(f'"{key}" in {path} should be {shape}. Correct it, then try again')
    return section


def _drop_if_empty(parent: Settings, key: str) -> None:
    if not parent[key]:
        del parent[key]


def _rendered(settings: Settings, path: Path) -> str:
    """Return settings as text, with the file's own indentation and line endings."""
    original = files.read_bytes(path, MAX_SETTINGS_BYTES) or b""
    indented = re.search(rb'\n([ \t]+)"', original)
    text = json.dumps(settings, indent=indented[1].decode() if indented else 2, ensure_ascii=False)
    text = text.encode("utf-8", "backslashreplace").decode() + "\n"
    return text.replace("\n", "\r\n") if b"\r\n" in original else text
