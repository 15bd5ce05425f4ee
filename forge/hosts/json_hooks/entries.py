"""Finds the hooks that a host's settings already hold, whatever shape the file is in."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from forge.core.errors import InputError
from forge.hosts import setup_of
from forge.hosts.json_hooks.commands import calls_forge, is_own
from forge.hosts.json_hooks.settings import Settings, read_settings

_MATCH_ALL = (None, "", "*", ".*")


def hook_entries(settings: Settings) -> Iterator[tuple[str, Settings]]:
    """Each hook in a settings file, with its event."""
    for event, group in _hook_groups(settings):
        for entry in group_entries(group):
            if isinstance(entry, dict):
                yield event, entry


def group_entries(group: object) -> list[Any]:
    entries = group.get("hooks") if isinstance(group, dict) else None
    return entries if isinstance(entries, list) else []


def customised_events(settings: Settings, host: str) -> list[str]:
    """Where a command of the user's own calls Forge. It is neither replaced nor removed."""
    entries = hook_entries(settings)
    return [event for event, e in entries if calls_forge(e, host) and not is_own(e, host)]


def narrowed_events(settings: Settings, host: str) -> list[str]:
    """Tool events at which Forge is called for some tools only."""
    matchers: dict[str, list[object]] = {}
    for event, group in _hook_groups(settings):
        if "Tool" in event and any(calls_forge(entry, host) for entry in group_entries(group)):
            matchers.setdefault(event, []).append(group.get("matcher"))
    return [event for event, found in matchers.items() if not any(m in _MATCH_ALL for m in found)]


def other_scopes(root: Path, host: str, own_path: Path) -> dict[str, Path]:
    """Where else the host has Forge's hooks."""
    found = {}
    for scope, path in setup_of(host).files(root).items():
        with suppress(InputError, OSError):  # another scope's broken file is not in the way
            entries = hook_entries(read_settings(path))
            if path != own_path and any(calls_forge(e, host) for _, e in entries):
                found[scope] = path
    return found


def _hook_groups(settings: Settings) -> Iterator[tuple[str, Any]]:
    hooks = settings.get("hooks")
    for event, groups in hooks.items() if isinstance(hooks, dict) else ():
        for group in groups if isinstance(groups, list) else ():
            yield event, group
