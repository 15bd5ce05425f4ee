"""Meters one live session. It reads what the session has spent since last time, and records it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from forge.budget.budgets import Budgets, OpenBudget, Request
from forge.budget.check import try_check
from forge.budget.record import Outcome, try_record
from forge.core import events
from forge.core.entries import Entry, new_id
from forge.core.errors import StoreError
from forge.core.events import Event
from forge.hooks.breaker import Breaker
from forge.hooks.session import Session
from forge.hooks.tool_calls import CallTracker
from forge.hosts.base import Baseline, HookCall, Host, Reading
from forge.hosts.entries import Collector
from forge.project.changes import DEFAULT_CHANGE, find_change
from forge.store.base import SessionHistory
from forge.timeline.publishing import Publisher
from forge.timeouts import wait_until

#: A response reaches Claude Code's log within 0.1 s of the end of its last tool.
LOG_WAIT_SECONDS = 1.0
_LOG_POLL_SECONDS = 0.01
#: A breaker's trip takes this among a call's event ids. Its tool calls count up from 0.
_TRIP_NUMBER = 0xFFFF
NO_USAGE = (
    "this session keeps no log that Forge can read, so its tokens and dollars are not counted. "
    "Only tool calls are"
)


class _News(NamedTuple):
    """What one hook call has found out."""

    baseline: Baseline
    reading: Reading
    tracker: CallTracker
    breaker: Breaker
    entries: list[Entry]


class Meter:
    """Records the spend of one session, at one hook call."""

    def __init__(self, budgets: Budgets, host: Host, session: Session, call: HookCall) -> None:
        self._budgets, self._host, self._session, self._call = budgets, host, session, call
        self._context, self._source = budgets.context, host.usage()

    @contextmanager
    def settled(self, publisher: Publisher, request: Request | None = None) -> Iterator[Outcome]:
        """Record what is new, and give the block the outcome while the session is still locked."""
        with ExitStack() as lock:

            def complete_news() -> _News | None:
                lock.enter_context(self._session.locked(self._budgets.main))
                if not self._must_wait(news := self._read()):
                    return news
                lock.close()  # The session's other hooks go on while this one waits for the log.
                return None

            news = wait_until(complete_news, LOG_WAIT_SECONDS, _LOG_POLL_SECONDS)
            if not news:
                lock.enter_context(self._session.locked(self._budgets.main))
                news = self._read()
            yield self._record(request or Request(self._change()), news, publisher)

    def _read(self) -> _News:
        baseline, call = self._baseline(), self._call
        state = self._session.state
        reading = self._source.read(call, baseline, state.cursor or {}, self._context)
        tracker = CallTracker(state.calls, self._host.name, call, self._context.now())
        collector, unhooked = Collector(self._host.name), []
        for item in reading.items:
            if item.response:
                collector.add(item, self._session.name)
            elif entry := tracker.take_logged(item):
                unhooked.append(entry)
        tracker.take_payload(reading.waiting_calls, self._context.attempt)
        configs = [each.config for each in self._budgets.all]
        breaker = Breaker(state.habits or {}, self._host, call, configs)
        breaker.take_results(tracker.results)
        calls = [entry for each, entry in tracker.new_calls if breaker.admits(each, entry.id)]
        # A call that has already run counts, even if the response after it crosses a ceiling.
        responses = collector.take()
        in_order = [*responses, *calls] if call.gates_tool else [*calls, *responses]
        return _News(baseline, reading, tracker, breaker, [*unhooked, *in_order])

    def _baseline(self) -> Baseline:
        """Return the session's baseline. Take it from a timeline, or set it, if there is none."""
        session = self._session
        if session.state.baseline:
            return session.state.baseline
        started, last_change = self._history()
        if started:
            baseline = Baseline.from_event(started)
        else:
            baseline = self._source.baseline(self._call, self._context)
        session.state = session.state._replace(baseline=baseline, change=last_change)
        return baseline

    def _history(self) -> SessionHistory:
        """Return what the first budget that knows the session says about it."""
        *others, last = self._budgets.all
        for budget in others:
            # A project's broken store must not keep the personal budget from counting.
            with suppress(StoreError, OSError):
                history = self._history_in(budget)
                if history.started:
                    return history
        return self._history_in(last)

    def _history_in(self, budget: OpenBudget) -> SessionHistory:
        # A transaction first rebuilds a lost index, which keeps later calls quick.
        with budget.local_store.transaction() as transaction:
            return transaction.session_history(self._session.name)

    def _must_wait(self, news: _News) -> bool:
        reading = news.reading
        # A new session's log is often yet to come, so Forge waits for a missing one once.
        may_come = reading.reports_usage or NO_USAGE not in self._session.state.notices
        return news.tracker.awaits_log and bool(self._call.logs) and reading.complete and may_come

    def _change(self) -> str:
        project, last_change = self._budgets.main.project, self._session.state.change
        return find_change(project, self._context, last_change) or DEFAULT_CHANGE

    def _record(self, request: Request, news: _News, publisher: Publisher) -> Outcome:
        budgets, session = self._budgets, self._session
        request = request._replace(session=session.name, announced_in=session.state.announced_in)
        if not news.reading.reports_usage:
            self._context.note(NO_USAGE)
        announcements = self._announcements(request, news)
        is_waiting = any(each.undelivered() for each in budgets.all)
        if news.entries or any(announcements.values()) or is_waiting:
            outcome = try_record(
                budgets, request, news.entries, publisher, announcements=announcements
            )
        else:
            outcome = try_check(budgets, request)
        judgement = outcome.judgement._replace(tripped=news.breaker.tripped)
        failed = [fault.budget for fault in outcome.faults if isinstance(fault.error, StoreError)]
        reached = [each.name for each in budgets.all if each not in failed]
        announced_in = sorted({*session.state.announced_in, *reached})
        state = session.state._replace(announced_in=announced_in, change=request.change)
        # The place in the log is saved only once the spend is stored, so a crash loses nothing.
        if outcome.kept_everywhere:
            admitted = judgement.status != "exceeded" and not outcome.blocking_faults
            calls = news.tracker.calls(admitted=admitted)
            state = state._replace(
                cursor=news.reading.cursor, calls=calls, habits=news.breaker.by_agent
            )
        session.state = state
        return outcome._replace(judgement=judgement)

    def _announcements(self, request: Request, news: _News) -> dict[str, list[Event]]:
        """Return the events besides spend that this call has to log, by the name of each budget."""
        source = {"session": self._session.name, "host": self._host.name}
        drafts: dict[str, list[Event]] = {each.name: [] for each in self._budgets.all}
        if drafts.keys() - request.announced_in:
            start = events.draft(events.SESSION_STARTED, request.change) | source
            drafts = {name: [start | news.baseline._asdict()] for name in drafts}
        if news.breaker.event_fields:
            attempt, trip = self._context.attempt, events.draft(events.TRIPPED, request.change)
            trip["id"] = attempt.entry_id(_TRIP_NUMBER) if attempt else new_id()
            # A personal alert must not reach the address that a project's alerts go to.
            for name in ["personal"] if news.breaker.is_personal else drafts:
                drafts[name].append(trip | source | news.breaker.event_fields)
        return drafts


def survey(budgets: Budgets, host: Host, request: Request) -> Outcome:
    """Meter the session of a request between its hooks, to catch spend that fires none."""
    name, context = request.session or "", budgets.context
    call = HookCall(event="", session=name, cwd=None, logs=(), agent=None, payload={})
    meter = Meter(budgets, host, Session(context, host.name, name), call)
    with Publisher(context) as publisher, meter.settled(publisher, request) as outcome:
        return outcome
