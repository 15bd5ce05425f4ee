"""Adds Forge's hooks and guards to a host's settings, or takes them out, and keeps the rest."""

import json
import os
import re
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from forge import files
from forge.core.errors import InputError
from forge.hosts import setup_of
from forge.hosts.json_hooks.commands import hook_command, is_own, is_strict
from forge.hosts.json_hooks.entries import customised_events, group_entries, hook_entries
from forge.hosts.json_hooks.settings import MAX_SETTINGS_BYTES, Settings, read_settings
from forge.project import Project, git


class FileEdit(NamedTuple):
    path: Path
    #: None deletes the file.
    content: str | None


class Target(NamedTuple):
    host: str
    scope: str
    path: Path
    policy_dir: str


def find_target(project: Project, host: str, scope: str | None, policy_dir: str) -> Target:
    setup = setup_of(host)
    paths = setup.files(project.root)
    if scope and scope not in paths:
        raise InputError(
            f"{setup.title} has no {scope} settings: give --scope {' or '.join(paths)}"
        )
    scope = scope or next(iter(paths))
    return Target(host, scope, paths[scope], policy_dir.strip("/"))


def plan_install(target: Target, notes: list[str], *, strict: bool) -> list[FileEdit]:
    """The edits that are still needed."""
    setup, before = setup_of(target.host), read_settings(target.path)
    if target.scope == "project" and not strict:
        strict = any(is_strict(entry, target.host) for _, entry in hook_entries(before))
        notes += ["the hooks stay strict; to change that, uninstall them first"] * strict
    customised = customised_events(before, target.host)
    after = deepcopy(before)
    hooks = _section(after, "hooks", dict, target.path)
    events = (*setup.gating_events, *setup.other_events)
    for event in [event for event in events if event not in customised]:
        gates = event in setup.gating_events
        command = hook_command(
            target.host, target.scope, gates=gates, strict=strict, warns=event == events[0]
        )
        entry = {"type": "command", "command": command, **setup.entry_fields(event, gates)}
        groups = _section(hooks, event, list, target.path)
        # In place where possible: Codex ties its approval of every hook to that hook's position.
        own = [
            g
            for g in groups
            if group_entries(g) and all(is_own(e, target.host) for e in group_entries(g))
        ]
        _remove_own(groups, target.host, keep=own[0] if own else None)
        if own:
            own[0].clear()
            own[0]["hooks"] = [entry]
        else:
            groups.append({"hooks": [entry]})
    if rules := setup.deny_rules(target.scope, target.policy_dir):
        denied = _section(
            _section(after, "permissions", dict, target.path), "deny", list, target.path
        )
        denied += [rule for rule in rules if rule not in denied]
    edits = [] if after == before else [FileEdit(target.path, _rendered(after, target.path))]
    for name, content in setup.extra_files.items():
        if files.read_bytes(target.path.parent / name, MAX_SETTINGS_BYTES) != content.encode():
            edits.append(FileEdit(target.path.parent / name, content))
    return edits


def plan_uninstall(target: Target) -> list[FileEdit]:
    setup, before = setup_of(target.host), read_settings(target.path)
    if not any(is_own(entry, target.host) for _, entry in hook_entries(before)):
        return []
    after = deepcopy(before)
    for event, groups in list(after["hooks"].items()):
        if isinstance(groups, list) and groups:
            _remove_own(groups, target.host)
            _drop_if_empty(after["hooks"], event)
    _drop_if_empty(after, "hooks")
    permissions = after.get("permissions")
    rules = setup.deny_rules(target.scope, target.policy_dir)
    if rules and isinstance(permissions, dict) and isinstance(permissions.get("deny"), list):
        permissions["deny"] = [rule for rule in permissions["deny"] if rule not in rules]
        _drop_if_empty(permissions, "deny")
        _drop_if_empty(after, "permissions")
    kept = after or target.path.is_symlink()
    extras = [target.path.parent / name for name in setup.extra_files]
    return [
        FileEdit(target.path, _rendered(after, target.path) if kept else None),
        *(FileEdit(path, None) for path in extras if path.exists()),
    ]


def apply(edits: Sequence[FileEdit]) -> None:
    for path, content in edits:
        if content is None:
            path.unlink()
        else:
            files.replace_users_file(path, content)


def keep_out_of_git(project: Project, path: Path) -> None:
    """A personal file names this machine's copy of Forge, so it must not reach teammates."""
    worktree = project.worktree
    if worktree and not git(project.root, "check-ignore", "--no-index", str(path)):
        exclude = worktree.common_dir / "info/exclude"
        exclude.parent.mkdir(exist_ok=True)
        with open(exclude, "ab") as file:
            file.write(os.fsencode(f"\n/{path.relative_to(worktree.top).as_posix()}\n"))


def _remove_own(groups: list[Any], host: str, keep: object = None) -> None:
    for group in [g for g in groups if g is not keep]:
        others = [entry for entry in group_entries(group) if not is_own(entry, host)]
        if len(others) < len(group_entries(group)):
            group["hooks"] = others
            if not others:
                groups[:] = [g for g in groups if g is not group]


def _section(parent: Settings, key: str, kind: type, path: Path) -> Any:
    if not isinstance(section := parent.setdefault(key, kind()), kind):
        shape = "an object" if kind is dict else "a list"
        raise InputError(f'"{key}" in {path} should be {shape}. Correct it, then try again')
    return section


def _drop_if_empty(parent: Settings, key: str) -> None:
    if not parent[key]:
        del parent[key]


def _rendered(settings: Settings, path: Path) -> str:
    """With the file's own indentation and line endings."""
    original = files.read_bytes(path, MAX_SETTINGS_BYTES) or b""
    indented = re.search(rb'\n([ \t]+)"', original)
    text = json.dumps(settings, indent=indented[1].decode() if indented else 2, ensure_ascii=False)
    text = text.encode("utf-8", "backslashreplace").decode() + "\n"
    return text.replace("\n", "\r\n") if b"\r\n" in original else text
