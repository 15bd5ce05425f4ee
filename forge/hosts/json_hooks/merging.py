"""Puts Forge's hooks and rules among a person's own in parsed settings, and takes them out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from forge.core.errors import InputError
from forge.hosts.json_hooks.belongings import Belongings
from forge.hosts.json_hooks.commands import is_own
from forge.hosts.json_hooks.entries import group_entries
from forge.hosts.json_hooks.settings import Settings


def put_hook(settings: Settings, event: str, entry: Settings, host: str, path: Path) -> None:
    """Add Forge's hook, or replace it where it stands, since Codex ties approval to the place."""
    groups = _section(_section(settings, "hooks", dict, path), event, list, path)
    own = [g for g in groups if group_entries(g) and all(is_own(e, host) for e in group_entries(g))]
    _remove_own(groups, host, keep=own[0] if own else None)
    if own:
        own[0].clear()
        own[0]["hooks"] = [entry]
    else:
        groups.append({"hooks": [entry]})


def remove_hooks(settings: Settings, host: str, theirs: Belongings) -> None:
    """Remove Forge's hooks, and each section that was there only to hold them."""
    hooks = settings.get("hooks")
    if not isinstance(hooks, dict) or not hooks:
        return
    for event, groups in list(hooks.items()):
        if isinstance(groups, list) and groups:
            _remove_own(groups, host)
            _drop_if_empty(hooks, f"/hooks/{event}", event, theirs)
    _drop_if_empty(settings, "/hooks", "hooks", theirs)


def denied_rules(settings: Settings) -> list[Any]:
    """Return the `permissions.deny` list, or an empty one if the settings have none."""
    permissions = settings.get("permissions")
    denied = permissions.get("deny") if isinstance(permissions, dict) else None
    return denied if isinstance(denied, list) else []


def put_rules(
    settings: Settings, rules: Sequence[str], replaced: Sequence[str], path: Path
) -> None:
    """Add the deny rules that are missing, and remove the older ones that they replace."""
    if rules:
        denied = _section(_section(settings, "permissions", dict, path), "deny", list, path)
        denied[:] = [rule for rule in denied if rule in rules or rule not in replaced]
        denied += [rule for rule in rules if rule not in denied]


def remove_rules(settings: Settings, rules: Sequence[str], theirs: Belongings) -> None:
    """Remove deny rules, and each section that was there only to hold them."""
    denied = denied_rules(settings)
    if any(rule in rules for rule in denied):
        denied[:] = [rule for rule in denied if rule not in rules]
        _drop_if_empty(settings["permissions"], "/permissions/deny", "deny", theirs)
        _drop_if_empty(settings, "/permissions", "permissions", theirs)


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


def _drop_if_empty(parent: Settings, place: str, key: str, theirs: Belongings) -> None:
    if not parent[key] and place not in theirs.empty_sections:
        del parent[key]
