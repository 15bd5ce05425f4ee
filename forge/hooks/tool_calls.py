"""Follows the tool calls of a live session, so that each counts exactly once.

One call can reach Forge several times: from a hook in each settings scope, from the hook after its
batch, and from the log. Two calls can also share an id. So Forge remembers which calls are open.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from forge.core import clock
from forge.core.context import Attempt
from forge.core.entries import Entry, Identity, label, labels, new_id
from forge.core.text import checksum
from forge.hosts.base import HookCall, Logged, ToolCall, tool_key
from forge.hosts.entries import entry_for
from forge.hosts.identity import may_name_others
from forge.timeouts import HOST_HOOK_SECONDS

_REMEMBERED_CALLS = 100
#: A host gives up on a hook after this long, so a later hook is about another call.
_HOOK_LIFETIME = timedelta(seconds=HOST_HOOK_SECONDS)


class Tracked(NamedTuple):
    """A tool call that has been counted."""

    agent: str | None
    key: str | None
    signature: str
    #: A checksum of its shell command, if it has one.
    command: str
    #: When the host says that it asked, and when Forge was asked.
    asked_at: str | None
    opened_at: str
    ended: bool = False
    entry_id: str = ""


class Ending(NamedTuple):
    """Says how a tracked call has ended, as far as the host tells."""

    call: Tracked
    failed: bool | None
    output: object


class Calls(NamedTuple):
    """What a session's state holds about its tool calls."""

    recent: Sequence[Tracked] = ()
    #: The keys of logged calls that no batch has claimed yet.
    mentions: Sequence[str] = ()
    #: For each agent, the time up to which its log's ended calls have been seen.
    read_until: Mapping[str, str] | None = None


class CallTracker:
    """Works out which tool calls one hook brings that are new."""

    def __init__(self, calls: Calls, host: str, call: HookCall, now: datetime) -> None:
        self._host, self._call, self._now = host, call, now
        self._recent, self._mentions = list(calls.recent), list(calls.mentions)
        self._read_before = dict(calls.read_until or {})
        # This is when the session began, unless the clock has been put back since.
        present = clock.stamp(now)
        self._read_before[""] = min(self._read_before.get("", present), present)
        self._read_until = dict(self._read_before)
        #: The calls that are new, each with the entry that counts it.
        self.new_calls: list[tuple[ToolCall, Entry]] = []
        self.results: list[Ending] = []
        #: Whether the log has yet to show the response that asked for the calls of this batch.
        self.awaits_log = False
        self._pending: Tracked | None = None
        self._entry_id = ""

    def calls(self, *, admitted: bool) -> Calls:
        """Return what to remember. `admitted` says whether the call that was asked about runs."""
        pending = [self._pending._replace(ended=not admitted)] if self._pending else []
        recent = [*self._recent, *pending][-_REMEMBERED_CALLS:]
        return Calls(recent, self._mentions[-_REMEMBERED_CALLS:], self._read_until)

    def take_logged(self, item: Logged) -> Entry | None:
        """Take a call from the log. Return an entry if it has ended and no hook has counted it."""
        key = label(item.key)
        if not item.ended:
            self._mentions.append(key)
            return None
        agent, ended_at = str(item.agent or "main"), clock.restamp(item.timestamp) or ""
        is_fresh = ended_at > self._read_before.get(agent, self._read_before[""])
        if is_fresh:
            self._read_until[agent] = max(ended_at, self._read_until.get(agent, ""))
        if self._end(self._open(key), item):
            return None
        was_reused = any(each.key == key and each.asked_at is None for each in self._recent)
        item = item._replace(shares_key=is_fresh and may_name_others(key, was_used=was_reused))
        return entry_for(item, self._host, self._call.session)._replace(needs_admission=True)

    def take_payload(self, waiting: Mapping[str, str], attempt: Attempt | None = None) -> None:
        """Take the calls that the hook names. `waiting` holds the log's calls that have not run."""
        for number, tool_call in enumerate(self._call.tool_calls):
            self._entry_id = attempt.entry_id(number) if attempt else new_id()
            if any(each.entry_id == self._entry_id for each in self._recent):
                continue  # An earlier try at this hook has counted it.
            if not self._call.gates_tool:
                self._take_ended(tool_call)
            elif tool_call.id:
                self._take_pending(tool_call, label(tool_key(tool_call.id)))
            else:
                self._take_pending_without_id(tool_call, waiting)
        if self._call.from_person:
            self._mentions = []

    def _take_pending(self, tool_call: ToolCall, key: str) -> None:
        for each in self._open(key):
            same_input = (each.agent, each.signature) == (self._call.agent, tool_call.signature)
            age = self._now - datetime.fromisoformat(each.opened_at)
            if same_input and abs(age) <= _HOOK_LIFETIME:
                return
        # A call that has yet to run is no copy of an earlier one, whatever its id.
        self._pending = self._count(tool_call, key, "new")

    def _take_pending_without_id(self, tool_call: ToolCall, waiting: Mapping[str, str]) -> None:
        taken = {each.key for each in self._recent}
        free = {label(key): each for key, each in waiting.items() if label(key) not in taken}
        exact = [key for key, signature in free.items() if signature == tool_call.signature]
        is_known = tool_call.asked_at and any(
            (each.signature, each.asked_at) == (tool_call.signature, tool_call.asked_at)
            for each in self._recent
        )
        if exact or not is_known:
            alike = [key for key, each in free.items() if each.rpartition(" ")[0] == tool_call.name]
            self._pending = self._count(tool_call, next(iter(exact or alike), None), "key")

    def _take_ended(self, tool_call: ToolCall) -> None:
        if not tool_call.id:
            alike = [e for e in self._recent if not e.ended and e.signature == tool_call.signature]
            self._end(alike, tool_call)
            return
        key = label(tool_key(tool_call.id))
        is_logged = key in self._mentions
        if is_logged:
            self._mentions.remove(key)
        own = [each for each in self._open(key) if each.agent == self._call.agent]
        own.sort(key=lambda each: each.signature != tool_call.signature)
        if not self._end(own, tool_call):
            earlier = [each.signature for each in self._recent if each.key == key]
            if tool_call.signature in earlier and not is_logged:
                return  # Another scope's hook has already reported this batch.
            # No hook asked about this call, because it was invalid.
            tracked = self._count(tool_call, key, "new" if earlier else "key")
            self._recent.append(tracked)
            self._end([tracked], tool_call)
        self.awaits_log |= self._call.awaits_log and not is_logged

    def _open(self, key: str) -> list[Tracked]:
        return [each for each in self._recent if each.key == key and not each.ended]

    def _end(self, candidates: Sequence[Tracked], ended: ToolCall | Logged) -> bool:
        """Mark the first candidate as ended, and return whether there was one."""
        for tracked in candidates[:1]:
            self._recent[self._recent.index(tracked)] = tracked._replace(ended=True)
            self.results.append(Ending(tracked, ended.failed, ended.output))
        return bool(candidates)

    def _count(self, tool_call: ToolCall, key: str | None, identity: Identity) -> Tracked:
        call = self._call
        attribution = labels(
            host=self._host, key=key, session=call.session, agent=call.agent, tool=tool_call.name
        )
        entry = Entry(
            self._entry_id, attribution, tool_calls=1, needs_admission=True, identity=identity
        )
        self.new_calls.append((tool_call, entry))
        command = checksum(tool_call.command) if tool_call.command else ""
        now = clock.stamp(self._now)
        return Tracked(
            call.agent,
            key,
            tool_call.signature,
            command,
            tool_call.asked_at,
            now,
            entry_id=entry.id,
        )
