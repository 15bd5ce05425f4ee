"""Adds Forge's hooks and rules to a host's JSON settings, or takes them out, and keeps the rest."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

from forge import files
from forge.core.context import Context
from forge.core.errors import InputError
from forge.hosts.base import Host
from forge.hosts.installer import FileEdit, Finding, Installer
from forge.hosts.json_hooks import status_line
from forge.hosts.json_hooks.belongings import Belongings, empty_sections
from forge.hosts.json_hooks.commands import hook_command, is_own, is_strict
from forge.hosts.json_hooks.diagnosis import diagnose
from forge.hosts.json_hooks.entries import (
    customised_events,
    forge_commands,
    hook_entries,
)
from forge.hosts.json_hooks.merging import (
    denied_rules,
    put_hook,
    put_rules,
    remove_hooks,
    remove_rules,
)
from forge.hosts.json_hooks.reach import gaps, known_files
from forge.hosts.json_hooks.settings import MAX_SETTINGS_BYTES, Settings, Setup, read_text
from forge.project.roots import Project


class JsonHooks(Installer):
    """The installer for every host that lists its hooks in a JSON settings file."""

    def __init__(self, host: Host, project: Project, context: Context, setup: Setup) -> None:
        super().__init__(host, project, context)
        self._setup = setup

    def plan_install(self, scope: str, policy_dir: str, *, strict: bool) -> list[FileEdit]:
        """Return the edits that add whichever hooks, rules and files are missing."""
        return self._plan_install(scope, policy_dir, strict=strict, with_status_line=False)

    def plan_install_with_status_line(
        self, scope: str, policy_dir: str, *, strict: bool
    ) -> list[FileEdit]:
        """Return the same edits, with Forge's status line unless the person has their own."""
        setup = self._setup
        if not setup.status_line_key:
            return super().plan_install_with_status_line(scope, policy_dir, strict=strict)
        is_free = status_line.is_free(known_files(self, setup), setup, self.context)
        return self._plan_install(scope, policy_dir, strict=strict, with_status_line=is_free)

    def plan_uninstall(self, scope: str, policy_dir: str) -> list[FileEdit]:
        """Return the edits that remove Forge's hooks, rules, status line and files."""
        setup, path, memo = self._setup, self.paths[scope], self.memo_path(scope, "kept")
        before, theirs = setup.read(path), Belongings.read(memo)
        self._note_customised(before)
        after = deepcopy(before)
        if status_line.has_own(after, setup):
            del after[setup.status_line_key]
        edits = [FileEdit(extra, None) for extra in self._extras(scope) if extra.exists()]
        if self._was_installed(scope, before):
            rules = [*setup.deny_rules(scope, policy_dir), *setup.released_rules(scope, policy_dir)]
            remove_hooks(after, self.host.name, theirs)
            remove_rules(after, [rule for rule in rules if rule not in theirs.rules], theirs)
            edits += Belongings().plan_saving(memo)
        if after == before:
            return edits
        text = _rendered(after, path)
        is_kept = text.strip() != "{}" or path.is_symlink() or "" in theirs.empty_sections
        return [FileEdit(path, text if is_kept else None), *edits]

    def installed_scopes(self) -> list[str]:
        """Return the scopes whose settings can be read and call Forge."""
        return [scope for scope, path in self.paths.items() if self._calls_forge(path)]

    def is_connected(self) -> bool:
        """Return whether any scope calls Forge, here or elsewhere in the repository."""
        return any(map(self._calls_forge, known_files(self, self._setup)))

    def next_steps(self, scope: str) -> Sequence[str]:
        """Return what the person must know or do after installing."""
        return [*self._setup.next_steps, *gaps(self, self._setup, scope)]

    def diagnose(self) -> Iterable[Finding]:
        """Check the settings of every scope."""
        return diagnose(self, self._setup)

    def _plan_install(
        self, scope: str, policy_dir: str, *, strict: bool, with_status_line: bool
    ) -> list[FileEdit]:
        setup, path = self._setup, self.paths[scope]
        before = setup.read(path)
        after = deepcopy(before)
        self._put_hooks(after, scope, strict=strict)
        released = setup.released_rules(scope, policy_dir)
        put_rules(after, setup.deny_rules(scope, policy_dir), released, path)
        if with_status_line or status_line.has_own(after, setup):
            status_line.put(after, setup, scope)
        edits = [] if after == before else [FileEdit(path, _rendered(after, path))]
        for extra, content in self._extras(scope).items():
            if files.read_bytes(extra, MAX_SETTINGS_BYTES) != content.encode():
                edits.append(FileEdit(extra, content))
        theirs = self._belongings(before, scope, policy_dir)
        return [*edits, *theirs.plan_saving(self.memo_path(scope, "kept"))]

    def _put_hooks(self, settings: Settings, scope: str, *, strict: bool) -> None:
        setup, name, path = self._setup, self.host.name, self.paths[scope]
        was_strict = any(is_strict(entry, name) for _, entry in hook_entries(settings))
        if scope == "project" and was_strict and not strict:
            self.context.note("the hooks stay strict. To change that, uninstall them first")
            strict = True
        customised = self._note_customised(settings)
        events = (*setup.gating_events, *setup.other_events)
        for event in [event for event in events if event not in customised]:
            gates = event in setup.gating_events
            command = hook_command(
                name, scope, gates=gates, strict=strict, warns=event == events[0]
            )
            entry = {"type": "command", "command": command, **setup.entry_fields(event, gates)}
            put_hook(settings, event, entry, name, path)

    def _belongings(self, settings: Settings, scope: str, policy_dir: str) -> Belongings:
        """Return what is the person's own in settings that are about to be installed into."""
        rules, denied = self._setup.deny_rules(scope, policy_dir), denied_rules(settings)
        present = [rule for rule in rules if rule in denied]
        if not self._was_installed(scope, settings):
            sections = empty_sections(settings) if self.paths[scope].exists() else ()
            return Belongings(tuple(present), tuple(sections))
        released = self._setup.released_rules(scope, policy_dir)
        if any(rule in denied and rule not in rules for rule in released):
            return Belongings(tuple(rule for rule in present if rule not in released))
        return Belongings.read(self.memo_path(scope, "kept"))

    def _was_installed(self, scope: str, settings: Settings) -> bool:
        has_hooks = any(is_own(entry, self.host.name) for _, entry in hook_entries(settings))
        return has_hooks or os.path.exists(self.memo_path(scope))

    def _extras(self, scope: str) -> dict[Path, str]:
        """Return the content of each file of Forge's own that goes with a scope."""
        folder = self.paths[scope].parent
        folders = [folder]
        if scope != "user":
            # Codex reads the main worktree's hooks only if this worktree has the folder too.
            folders.append(self.project.root / folder.name)
        extras = self._setup.extra_files.items()
        return {each / name: content for each in folders for name, content in extras}

    def _calls_forge(self, path: Path) -> bool:
        with suppress(InputError, OSError):
            return bool(forge_commands(self._setup.read(path), self.host.name))
        return False

    def _note_customised(self, settings: Settings) -> list[str]:
        events = customised_events(settings, self.host.name)
        if events:
            listed = ", ".join(events)
            self.context.note(f"your own command calls Forge at {listed}, and is left as it is")
        return events


def _rendered(settings: Settings, path: Path) -> str:
    from forge.hosts.json_hooks.editing import edited

    return edited(read_text(path), settings).decode()
