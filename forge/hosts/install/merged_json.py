"""The editor that merges Forge's hooks and rules into a person's settings, and takes them out."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from forge.core import system
from forge.core.commands import FOR_PEOPLE
from forge.core.errors import InputError, describe
from forge.hosts.install.commands import (
    calls_forge,
    hook_call,
    hook_command,
    is_own,
    is_own_status_line,
    status_line_command,
    stop_without_forge,
)
from forge.hosts.install.settings import Dialect, Settings, read_settings, read_text
from forge.hosts.install.setup import (
    MACHINE_SCOPES,
    Choices,
    Editor,
    FileEdit,
    Finding,
    Installed,
    Memo,
    Site,
)
from forge.hosts.install.shells import NoShell

_MATCH_ALL = (None, "", "*", ".*")
_BARE_RECORD = re.compile(r"forge(-budget)?['\"]? budget (record|check)")
#: Version 0.1 wrote its rules like this. They also refuse a command that only mentions Forge.
_WIDE_RULES = [f"Bash(*forge*{words}*)" for words in FOR_PEOPLE if " " in words]


class EarlierSettings(NamedTuple):
    """What `uninstall` must leave in a file, although `install` would have written it too."""

    rules: Sequence[str] = ()
    #: The places that Forge filled and did not make, such as "/hooks/Stop". The whole file is "".
    places: Sequence[str] = ()
    #: A byte order mark, which some hosts reject, and the text of a file that held no object.
    oddities: Sequence[str] = ()

    @classmethod
    def read(cls, memo: Path) -> "EarlierSettings":
        """Return what a memo lists. One that is missing or damaged lists nothing."""
        with suppress(OSError, ValueError, TypeError):
            return cls(*map(list, json.loads(read_text(memo))))
        return cls()


@dataclass(frozen=True)
class MergedJson(Editor):
    """Edits the settings of a host that lists its hooks in them."""

    #: Events at which an objection stops something.
    gating_events: Sequence[str]
    #: Events that only meter or inform, and must never block.
    other_events: Sequence[str]
    #: What a hook entry holds besides its command, given its event and whether that gates.
    entry_fields: Callable[[str, bool], Settings]
    dialect: Dialect = "plain"
    #: Gives the `permissions.deny` rules.
    deny_rules: Callable[[Choices], Sequence[str]] = lambda choices: ()
    #: Files of Forge's own to put beside the settings file.
    extra_files: Mapping[str, str] = field(default_factory=dict)
    status_line_key: str = ""
    #: Events whose hook is a program and its `args` on Windows, where a shell is slow to start.
    #: Only the user's and the managed file have those, since other hosts read a project's too.
    events_without_shell: Sequence[str] = ()

    def read(self, site: Site, path: Path) -> Installed:
        """Return the hooks in a file that call Forge, and those that let an agent past it."""
        try:
            settings = read_settings(path, self.dialect)
        except (InputError, OSError) as error:
            fault = Finding("warning", describe(error), "repair that file")
            with suppress(OSError):
                if b" hooks run " in read_text(path):
                    fault = fault._replace(level="failure")
            return Installed(faults=[fault])
        host, hooks = site.host.name, list(_hooks(settings))
        own = [hook for hook in hooks if calls_forge(hook.command, host)]
        hooked = {hook.event for hook in own}
        missing = {event: gates for event, gates in self._events().items() if event not in hooked}
        faults = [*_bare_hooks(hooks, host, path), *_narrowed_hooks(own, host, path)]
        return Installed([hook.command for hook in own], missing, faults, settings)

    def plan_install(self, site: Site, choices: Choices) -> list[FileEdit]:
        """Return the edits that add whichever hooks, rules and files are missing."""
        scope, path, rules = choices.scope, site.paths[choices.scope], self.deny_rules(choices)
        before = read_settings(path, self.dialect)
        after = deepcopy(before)
        self._put_hooks(after, site, choices)
        if rules:
            denied = _section(_section(after, "permissions", dict, path), "deny", list, path)
            denied[:] = [rule for rule in denied if rule not in _WIDE_RULES]
            denied += [rule for rule in rules if rule not in denied]
        if choices.status_line or self._has_status_line(after):
            options = after.get(self.status_line_key) or {}
            line = {"type": "command", "command": status_line_command(scope)}
            after[self.status_line_key] = options | line
        edits = [] if after == before else [FileEdit(path, _rendered(after, path))]
        for extra, content in self._extras(site, scope).items():
            if read_text(extra) != content.encode():
                edits.append(FileEdit(extra, content))
        if not _was_installed(site, scope, before):
            places = list(_filled(before, after)) if path.exists() else []
            earlier = EarlierSettings(
                [rule for rule in rules if rule in _denied(before)], places, _oddities(path)
            )
            content = json.dumps(earlier) if any(earlier) else ""
            edits.append(Memo(site.memo_path(scope, "kept"), content or None))
        return edits

    def plan_uninstall(self, site: Site, choices: Choices) -> list[FileEdit]:
        """Return the edits that remove Forge's hooks, rules, status line and files."""
        scope, path = choices.scope, site.paths[choices.scope]
        before, memo = read_settings(path, self.dialect), site.memo_path(scope, "kept")
        after, earlier = deepcopy(before), EarlierSettings.read(memo)
        _note_customised(before, site)
        if self._has_status_line(after):
            del after[self.status_line_key]
        if _was_installed(site, scope, before):
            for groups in _groups_by_event(after).values():
                _remove_own(groups, site.host.name)
            own = [r for r in (*self.deny_rules(choices), *_WIDE_RULES) if r not in earlier.rules]
            _denied(after)[:] = [rule for rule in _denied(after) if rule not in own]
            _drop_emptied(before, after, earlier)
        edits = [FileEdit(extra, None) for extra in self._extras(site, scope) if extra.exists()]
        if after != before:
            text = _rendered(after, path)
            is_kept = text.strip() != "{}" or path.is_symlink() or "" in earlier.places
            if earlier.oddities:
                mark, *blank = earlier.oddities
                text = mark + (blank[0] if blank and text.strip() == "{}" else text)
            edits.insert(0, FileEdit(path, text if is_kept else None))
        return [*edits, Memo(memo, None)]

    def may_set_status_line(self, site: Site, paths: Iterable[Path]) -> bool:
        """Return whether none of these files has a status line of the person's. Say so if not."""
        if not self.status_line_key:
            return super().may_set_status_line(site, paths)
        for path in paths:
            try:
                settings = read_settings(path, self.dialect)
            except (InputError, OSError):
                site.context.note(
                    f"the status line was not set, because {path} cannot be read and may have one. "
                    "Repair that file, then try again"
                )
                return False
            if settings.get(self.status_line_key) and not self._has_status_line(settings):
                site.context.note(
                    f"you already have a status line in {path}, so Forge's was not set. "
                    f"To see the budget there, have it call: {status_line_command('user')}"
                )
                return False
        return True

    def _events(self) -> dict[str, bool]:
        return dict.fromkeys(self.gating_events, True) | dict.fromkeys(self.other_events, False)

    def _put_hooks(self, settings: Settings, site: Site, choices: Choices) -> None:
        host, scope, path = site.host.name, choices.scope, site.paths[choices.scope]
        customised = _note_customised(settings, site)
        for event, gates in self._events().items():
            if event not in customised:
                stop = stop_without_forge(site, scope, event) if gates else {}
                command = hook_command(site, choices, event, stop)
                entry = {"type": "command", "command": command, **self.entry_fields(event, gates)}
                if (
                    system.IS_WINDOWS
                    and scope in MACHINE_SCOPES
                    and event in self.events_without_shell
                ):
                    entry["command"], *entry["args"] = hook_call(host, scope).words
                groups = _section(_section(settings, "hooks", dict, path), event, list, path)
                # It stays where it stood, since Codex ties its approval to the place.
                groups.insert(_remove_own(groups, host), {"hooks": [entry]})

    def _has_status_line(self, settings: Settings) -> bool:
        key = self.status_line_key
        return bool(key) and is_own_status_line(_command(settings.get(key)))

    def _extras(self, site: Site, scope: str) -> dict[Path, str]:
        """Return the content of each file of Forge's own that goes with a scope."""
        folder = site.paths[scope].parent
        # Codex reads the main worktree's hooks only if this worktree has the folder too.
        here = site.project.root / folder.name
        # Managed settings are one file, so that a fleet tool can ship them.
        folders = {"user": [folder], "managed": []}.get(scope, [folder, here])
        return {each / name: text for each in folders for name, text in self.extra_files.items()}


class _HookEntry(NamedTuple):
    """One hook in a settings file, whoever wrote it."""

    event: str
    matcher: object
    command: str


def _hooks(settings: Settings) -> Iterator[_HookEntry]:
    """Yield each hook in some settings, whatever shape they are in."""
    for event, groups in _groups_by_event(settings).items():
        for group in groups:
            for entry in _inside(group, "hooks", list):
                yield _HookEntry(event, group.get("matcher"), _command(entry))


def _bare_hooks(hooks: Sequence[_HookEntry], host: str, path: Path) -> Iterator[Finding]:
    for event, _, command in hooks:
        if bare := _BARE_RECORD.search(command):
            text = f"the {event} hook in {path} runs `budget {bare[2]}`, which cannot stop {host}"
            yield Finding("failure", text, f"delete it, and run: forge hooks install {host}")


def _narrowed_hooks(own: Sequence[_HookEntry], host: str, path: Path) -> Iterator[Finding]:
    wide = {hook.event for hook in own if hook.matcher in _MATCH_ALL}
    for event in sorted({hook.event for hook in own if "Tool" in hook.event} - wide):
        text = f"the {event} hook in {path} has a matcher, so some calls get past it"
        yield Finding("failure", text, f"delete that matcher, or run: forge hooks install {host}")


def _note_customised(settings: Settings, site: Site) -> list[str]:
    """Return the events at which a command of the person's own calls Forge, and say so."""
    host = site.host.name
    calling = (hook for hook in _hooks(settings) if calls_forge(hook.command, host))
    events = [hook.event for hook in calling if not is_own(hook.command, host)]
    if events:
        listed = ", ".join(events)
        site.context.note(f"your own command calls Forge at {listed}, and is left as it is")
    return events


def _was_installed(site: Site, scope: str, settings: Settings) -> bool:
    has_hooks = any(is_own(hook.command, site.host.name) for hook in _hooks(settings))
    return has_hooks or site.remembers(scope)


def _remove_own(groups: list[Any], host: str) -> int:
    """Remove Forge's hooks. Return where the first group of only those stood, or the end."""
    kept: list[Any] = []
    freed = []
    for group in groups:
        entries = _inside(group, "hooks", list)
        others = [entry for entry in entries if not is_own(_command(entry), host)]
        if entries and not others:
            freed.append(len(kept))
        else:
            entries[:] = others
            kept.append(group)
    groups[:] = kept
    return min(freed, default=len(kept))


def _oddities(path: Path) -> list[str]:
    """Return what `EarlierSettings.oddities` holds for a file."""
    text = path.read_bytes().decode() if path.exists() else "{}"
    rest = text.removeprefix("\ufeff")
    mark = text.removesuffix(rest)
    return [mark, rest] if not rest.strip() else [mark] * bool(mark)


def _filled(before: Any, after: Any, place: str = "") -> Iterator[str]:
    """Yield the place of each object or list that was empty, and no longer is."""
    if before != after and not before:
        yield place
    elif before != after and isinstance(before, dict):
        for key in before.keys() & after.keys():
            yield from _filled(before[key], after[key], f"{place}/{key}")


def _drop_emptied(before: Any, after: Settings, earlier: EarlierSettings, place: str = "") -> None:
    """Remove each object or list that was there only to hold what Forge has taken out."""
    for key in [key for key in after if after[key] != before[key]]:
        if isinstance(after[key], dict):
            _drop_emptied(before[key], after[key], earlier, f"{place}/{key}")
        if not after[key] and f"{place}/{key}" not in earlier.places:
            del after[key]


def _groups_by_event(settings: Settings) -> dict[str, list[Any]]:
    hooks = _inside(settings, "hooks", dict)
    return {event: _inside(hooks, event, list) for event in hooks}


def _denied(settings: Settings) -> Any:
    return _inside(settings.get("permissions"), "deny", list)


def _command(entry: object) -> str:
    command, arguments = str(_inside(entry, "command", str)), _inside(entry, "args", list)
    return NoShell.of([command, *arguments]) if arguments else command


def _inside(parent: object, key: str, kind: type) -> Any:
    """Return a value of some kind, or an empty one if the settings have anything else there."""
    value = parent.get(key) if isinstance(parent, dict) else None
    return value if isinstance(value, kind) else kind()


def _section(parent: Settings, key: str, kind: type, path: Path) -> Any:
    """Return a section to write in, which is made if it is missing."""
    section = parent.setdefault(key, kind())
    if not isinstance(section, kind):
        shape = "an object" if kind is dict else "a list"
        raise InputError(f'"{key}" in {path} should be {shape}. Correct it, then try again')
    return section


def _rendered(settings: Settings, path: Path) -> str:
    from forge.hosts.install.json_editing import edited  # Only an edit needs the parser.

    return edited(read_text(path), settings).decode()
