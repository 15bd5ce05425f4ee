"""Meters one live session. It reads what the session has spent since last time, and records it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from forge.budget import recording
from forge.budget.recording import Outcome
from forge.budget.workspace import Workspace, prepare_to_write
from forge.core.entries import Entry
from forge.core.errors import ForgeError
from forge.hooks.collecting import Collector
from forge.hooks.session import Session
from forge.hooks.tracking import CallTracker
from forge.hosts.base import Host
from forge.hosts.calls import HookCall
from forge.hosts.usage import Baseline, Reading
from forge.policy.layers import Overrides, Policy
from forge.project.changes import DEFAULT_CHANGE, find_change
from forge.store.local.sessions import session_history

#: A response reaches Claude Code's log within 0.1 s of the end of its last tool.
LOG_WAIT_SECONDS = 1.0
_LOG_POLL_SECONDS = 0.01
_NO_USAGE = (
    "this session keeps no log that Forge can read, so its tokens and dollars are not counted. "
    "Only tool calls are"
)


class Meter:
    """Records the spend of one session, at one hook call."""

    def __init__(self, workspace: Workspace, host: Host, session: Session, call: HookCall) -> None:
        self._workspace, self._host, self._session, self._call = workspace, host, session, call
        self._source = host.usage()

    @contextmanager
    def settled(
        self, change: str | None = None, overrides: Overrides | None = None
    ) -> Iterator[Outcome]:
        """Record what is new, and give the block the outcome while the session is still locked."""
        workspace, give_up_at = self._workspace, time.monotonic() + LOG_WAIT_SECONDS
        if self._call.tool_calls:
            prepare_to_write()
        while True:
            with self._session.locked(workspace.project.root, workspace.folder):
                baseline, cursor = self._baseline(), self._session.state.cursor or {}
                reading = self._source.read(self._call, baseline, cursor, workspace.context)
                tracker = CallTracker(
                    self._session.state.calls, self._host.name, self._call, workspace.context.now()
                )
                entries = self._entries(reading, tracker)
                if (
                    not (tracker.awaits_log and self._log_may_come(reading))
                    or time.monotonic() > give_up_at
                ):
                    policy = workspace.policy(change or self._change(), overrides)
                    yield self._record(policy, baseline, reading, entries, tracker)
                    return
            time.sleep(_LOG_POLL_SECONDS)

    def _baseline(self) -> Baseline:
        """Return the session's baseline. Take it from the timeline, or set it, if there is none."""
        workspace, state = self._workspace, self._session.state
        baseline = state.baseline
        if baseline is None:
            started, last_change = session_history(workspace.folder, self._session.name)
            if started:
                baseline = Baseline.from_event(started)
            else:
                baseline = self._source.baseline(self._call, workspace.context)
            state = state._replace(baseline=baseline, announced=bool(started), change=last_change)
        had_policy = state.had_policy or workspace.config.has_settings
        self._session.state = state._replace(had_policy=had_policy)
        return baseline

    def _log_may_come(self, reading: Reading) -> bool:
        # A new session's log is often yet to come, so Forge waits for a missing one once.
        told = _NO_USAGE in self._session.state.notices
        return bool(self._call.logs) and reading.complete and (reading.reports_usage or not told)

    def _change(self) -> str:
        workspace, last_change = self._workspace, self._session.state.change
        return find_change(workspace.project, workspace.context, last_change) or DEFAULT_CHANGE

    def _record(
        self,
        policy: Policy,
        baseline: Baseline,
        reading: Reading,
        entries: list[Entry],
        tracker: CallTracker,
    ) -> Outcome:
        workspace, session = self._workspace, self._session
        if not reading.reports_usage:
            workspace.context.note(_NO_USAGE)
        if not entries and session.state.announced and not workspace.undelivered():
            session.state = session.state._replace(
                change=policy.change, cursor=reading.cursor, calls=tracker.calls(admitted=True)
            )
            return recording.check(workspace, policy, session.name)
        # The place in the log is saved only once the spend is stored, so a crash loses nothing.
        stored = session.state._replace(
            change=policy.change, cursor=reading.cursor, calls=tracker.calls(admitted=True)
        )
        start = {"session": session.name, "host": self._host.name, **baseline._asdict()}
        try:
            outcome = recording.record(
                workspace,
                policy,
                entries,
                session.name,
                session_start=None if stored.announced else start,
            )
        except ForgeError as error:
            if error.spend_kept:
                session.state = stored
            raise
        session.state = stored._replace(
            announced=True, calls=tracker.calls(admitted=outcome.judgement.status != "exceeded")
        )
        return outcome

    def _entries(self, reading: Reading, tracker: CallTracker) -> list[Entry]:
        collector, unhooked = Collector(self._host.name), []
        for item in reading.items:
            if item.response:
                collector.add(item, self._session.name)
            elif entry := tracker.take_logged(item):
                unhooked.append(entry)
        tracker.take_payload(reading.waiting_calls)
        calls = [entry for _, entry in tracker.new_calls]
        # A call that has already run counts, even if the response after it crosses a ceiling.
        if self._call.gates_tool:
            return [*unhooked, *collector.take(), *calls]
        return [*unhooked, *calls, *collector.take()]


def survey(
    workspace: Workspace, host: Host, name: str, change: str, overrides: Overrides
) -> Outcome:
    """Meter a session between its hooks, to catch spend that fires none."""
    call = HookCall(event="", session=name, cwd=None, logs=(), agent=None, payload={})
    meter = Meter(workspace, host, Session(host.name, name, workspace.context), call)
    with meter.settled(change, overrides) as outcome:
        return outcome
