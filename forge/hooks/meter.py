"""Meters one live session: reads what its logs have gained, and records it."""

import time
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from forge.budget import recording
from forge.budget.workspace import Workspace
from forge.core.entries import MAX_LABEL_BYTES, Entry
from forge.core.errors import ForgeError
from forge.core.text import clip, counted
from forge.hooks.baseline import Baseline
from forge.hooks.collecting import Collector
from forge.hosts import log_format_of
from forge.hosts.logs import Cursor, LogReader, size_of, tool_key
from forge.policy.layers import Policy
from forge.store.local import memos

#: A response reaches Claude Code's log within 0.1 s of its last tool's end.
LOG_WAIT_SECONDS = 1.0
_READ_SECONDS = 1.2
_MAX_ENTRIES = 5000
#: Rereading this much is cheaper than taking the lock to note that it held no spend.
_REREAD_BYTES = 256 * 1024
_REMEMBERED_CALLS = 100


class Meter:
    def __init__(
        self,
        workspace: Workspace,
        host: str,
        session: str,
        named_logs: Sequence[str] = (),
        *,
        replays: bool = False,
    ) -> None:
        self._workspace, self._host, self._session = workspace, host, session
        self._format = log_format_of(host)
        memo = memos.recall(workspace.folder, session) or {}
        self._memo = memo if "baseline" in memo else self._first_memo(named_logs, replays)
        self._named = list(dict.fromkeys([*self._memo.get("logs", ()), *named_logs]))
        self._baseline = Baseline(*self._memo["baseline"])
        self._collector = Collector(host, live=True)
        self._readers: dict[str, LogReader] = {}
        self._logged_calls: list[str] = list(self._memo.get("calls", ()))
        self._bytes_read = 0

    @property
    def last_change(self) -> str | None:
        change: str | None = self._memo.get("change")
        return change

    def policy(self, change: str) -> Policy:
        policy = self._workspace.policy(change)
        return policy.requiring_project_file() if self._memo.get("had_policy") else policy

    def read(self, awaited_calls: Collection[str] = ()) -> None:
        """Read every log; then, for a short while, again until they mention `awaited_calls`."""
        started, awaited = time.monotonic(), {tool_key(call_id) for call_id in awaited_calls}
        while True:
            for path in self._logs(self._named):
                self._read_log(path, started + _READ_SECONDS)
            if (
                awaited.issubset(self._logged_calls)
                or time.monotonic() - started > LOG_WAIT_SECONDS
            ):
                return
            time.sleep(0.01)

    def waiting_keys(self, signature: str) -> tuple[str, ...]:
        """The logged calls that a hook with no id could be for, the likeliest first."""
        readers = map(self._reader, self._logs(self._named))
        waiting = {k: each for reader in readers for k, each in reader.waiting_calls().items()}
        name = signature.rpartition(" ")[0]
        alike = [key for key, each in waiting.items() if each.rpartition(" ")[0] == name]
        alike.sort(key=lambda key: waiting[key] != signature)
        return tuple(clip(key, MAX_LABEL_BYTES) for key in alike)

    def settle(
        self, policy: Policy, tool_calls: Sequence[Entry] = (), *, ran: bool = False
    ) -> recording.Outcome:
        """Record what was read, and judge. `ran` says that `tool_calls` are in the past."""
        workspace, logged = self._workspace, self._collector.take()
        entries = [*tool_calls, *logged] if ran else [*logged, *tool_calls]
        announced = self._memo.get("announced", False)
        if not entries and announced and not workspace.backlog():
            if self._memo_is_stale(policy.change):
                self._remember(policy.change, announced)
            return recording.check(workspace, policy, self._session)
        start = {"session": self._session, "host": self._host, **self._baseline._asdict()}
        try:
            outcome = recording.record(
                workspace,
                policy,
                entries,
                self._session,
                session_start=None if announced else start,
            )
        except ForgeError as error:
            if error.spend_kept:
                self._remember(policy.change, announced)
            raise
        self._remember(policy.change, True)
        return outcome

    def has_told(self, mark: str) -> bool:
        return mark in self._memo.get("told", ())

    def untold(self, marks: Sequence[str]) -> list[str]:
        """Those of `marks` that no hook of this session has claimed before."""
        fresh = [mark for mark in marks if not self.has_told(mark)]
        if fresh:
            # If the claim cannot be saved, telling twice beats losing a verdict already reached.
            with suppress(ForgeError, OSError), self._editing() as memo:
                fresh = [mark for mark in fresh if mark not in memo.get("told", ())]
                self._memo["told"] = memo["told"] = [*memo.get("told", ()), *fresh]
        return fresh

    def _editing(self) -> AbstractContextManager[memos.Memo]:
        return memos.editing(self._workspace.folder, self._session, self._workspace.notes)

    def _first_memo(self, named_logs: Sequence[str], replays: bool) -> memos.Memo:
        folder, notes = self._workspace.folder, self._workspace.notes
        started, last_change = memos.history(folder, self._session, notes)
        baseline = (
            Baseline.of(started) if started else Baseline.now(self._logs(named_logs), replays)
        )
        with self._editing() as memo:
            if "baseline" not in memo:  # or a parallel hook was first
                memo.update(baseline=baseline, announced=bool(started), change=last_change)
                memo["had_policy"] = self._workspace.config.has_settings
        return memo

    def _logs(self, named_logs: Sequence[str]) -> list[Path]:
        named = [Path(name) for name in named_logs]
        related = [path for log in named for path in self._format.related(log, self._session)]
        return list(dict.fromkeys([*named, *related]))

    def _reader(self, path: Path) -> LogReader:
        stored = self._memo.get("cursors", {}).get(str(path))
        return self._readers.get(str(path)) or LogReader(self._format, path, Cursor(*stored or ()))

    def _read_log(self, path: Path, deadline: float) -> None:
        reader = self._reader(path)
        if size_of(path) in (None, reader.offset):
            return
        self._readers[str(path)] = reader
        earlier_bytes, start = self._baseline.earlier_bytes(path), reader.offset

        def pause() -> bool:
            if behind := time.monotonic() > deadline or len(self._collector) >= _MAX_ENTRIES:
                self._workspace.note(f"{path} is long, so the next hook will read the rest")
            return behind

        for offset, item in reader.read(pause=pause):
            if not item.response:
                self._logged_calls.append(item.key)
            is_own = offset >= earlier_bytes and not self._baseline.predates(item)
            if is_own and (item.response or item.ended):
                self._collector.add(item, self._session)
        self._bytes_read += abs(reader.offset - start)
        if damaged := reader.damaged_lines:
            self._workspace.note(
                f"{path} has {counted(len(damaged), 'damaged line')}, from line {damaged[0]}; "
                "any spend there is not counted"
            )

    def _memo_is_stale(self, change: str) -> bool:
        return (
            self._bytes_read > _REREAD_BYTES
            or change != self.last_change
            or self._named != self._memo.get("logs", [])
            or any(reader.damaged_lines for reader in self._readers.values())
        )

    def _remember(self, change: str, announced: bool) -> None:
        """Only once the spend is stored. Should this fail, keys make the rereading harmless."""
        cursors = {name: reader.cursor() for name, reader in self._readers.items()}
        with suppress(ForgeError, OSError), self._editing() as memo:
            memo.setdefault("baseline", self._baseline)
            memo["cursors"] = memo.get("cursors", {}) | cursors
            memo["logs"] = list(dict.fromkeys([*memo.get("logs", ()), *self._named]))
            memo["calls"] = self._logged_calls[-_REMEMBERED_CALLS:]
            had_policy = self._memo.get("had_policy") or self._workspace.config.has_settings
            memo.update(change=change, announced=announced, had_policy=had_policy)
