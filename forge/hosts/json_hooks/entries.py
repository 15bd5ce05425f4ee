"""Finds the hooks that a host's settings already hold, whatever shape the file is in."""

from collections.abc import Iterator
from typing import Any

from forge.hosts.json_hooks.commands import calls_forge, is_own
from forge.hosts.json_hooks.settings import Settings

_MATCH_ALL = (None, "", "*", ".*")


def hook_entries(settings: Settings) -> Iterator[tuple[str, Settings]]:
    """Yield each hook in a settings file, together with its event."""
    for event, group in _hook_groups(settings):
        for entry in group_entries(group):
            if isinstance(entry, dict):
                yield event, entry


def group_entries(group: object) -> list[Any]:
    """Return the hooks in one group, or none if it is not shaped like a group."""
    entries = group.get("hooks") if isinstance(group, dict) else None
    return entries if isinstance(entries, list) else []


def forge_commands(settings: Settings, host: str) -> dict[str, str]:
    """Return the command that calls Forge at each event that has one."""
    entries = hook_entries(settings)
    return {event: entry["command"] for event, entry in entries if calls_forge(entry, host)}


def customised_events(settings: Settings, host: str) -> list[str]:
    """Return the events at which a command of the user's own calls Forge."""
    entries = hook_entries(settings)
    return [event for event, e in entries if calls_forge(e, host) and not is_own(e, host)]


def narrowed_events(settings: Settings, host: str) -> list[str]:
    """Return the tool events at which Forge is called for some tools only."""
    matchers: dict[str, list[object]] = {}
    for event, group in _hook_groups(settings):
        if "Tool" in event and any(calls_forge(entry, host) for entry in group_entries(group)):
            matchers.setdefault(event, []).append(group.get("matcher"))
    return [event for event, found in matchers.items() if not any(m in _MATCH_ALL for m in found)]


def _hook_groups(settings: Settings) -> Iterator[tuple[str, Any]]:
    hooks = settings.get("hooks")
    for event, groups in hooks.items() if isinstance(hooks, dict) else ():
        for group in groups if isinstance(groups, list) else ():
            yield event, group
