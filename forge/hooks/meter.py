"""Meters one live session. It reads what the session has spent since last time, and records it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from forge.budget.budgets import Budgets, OpenBudget, Request
from forge.budget.check import try_check
from forge.budget.record import Outcome, try_record
from forge.core import events
from forge.core.entries import Entry, labels, new_id
from forge.core.errors import StoreError
from forge.core.events import Event
from forge.core.plans import COVERED, Plan
from forge.core.scopes import FAN_OUT
from forge.core.verdict import Standing
from forge.hooks import plans
from forge.hooks.agents import Agents
from forge.hooks.breaker import Breaker
from forge.hooks.session import Session
from forge.hooks.tool_calls import CallTracker
from forge.hosts.base import Baseline, HookCall, Host, Reading, ToolCall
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
    agents: Agents
    entries: list[Entry]


class Metered(NamedTuple):
    """What a hook call has come to."""

    outcome: Outcome
    #: Whose spend was judged.
    request: Request
    #: Changes to these are saved with the session's state.
    agents: Agents
    #: Why a subagent may not start, if the call is for one too many.
    one_too_many: Standing | None = None


class Meter:
    """Records the spend of one session, at one hook call."""

    def __init__(self, budgets: Budgets, host: Host, session: Session, call: HookCall) -> None:
        self._budgets, self._host, self._session, self._call = budgets, host, session, call
        self._context, self._source = budgets.context, host.usage()

    @contextmanager
    def settled(self, publisher: Publisher, request: Request | None = None) -> Iterator[Metered]:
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
        breaker, calls = self._admitted(tracker, self._budgets.all)
        if breaker.is_personal:
            unpaused = [each for each in self._budgets.all if not each.is_paused()]
            breaker, calls = self._admitted(tracker, unpaused)
        if reading.plan is not None:
            state = state._replace(plan_windows=reading.plan)
        responses = [plans.billed(entry, state.plan(self._budgets)) for entry in collector.take()]
        agents = Agents(state.agents or {}, call)
        agents.take(responses)
        # A call that has already run counts, even if the response after it crosses a ceiling.
        in_order = [*responses, *calls] if call.gates_tool else [*calls, *responses]
        return _News(baseline, reading, tracker, breaker, agents, [*unhooked, *in_order])

    def _admitted(
        self, tracker: CallTracker, budgets: Sequence[OpenBudget]
    ) -> tuple[Breaker, list[Entry]]:
        """Return the breaker of some budgets, and an entry for each new call that it lets run."""
        habits, configs = self._session.state.habits or {}, [each.config for each in budgets]
        breaker = Breaker(habits, self._host, self._call, configs)
        breaker.take_results(tracker.results)
        return breaker, [
            entry._replace(labels=entry.labels | self._starts([each]))
            for each, entry in tracker.new_calls
            if breaker.admits(each, entry.id)
        ]

    def _starts(self, tool_calls: Sequence[ToolCall]) -> dict[str, str]:
        """Return the event field that marks a call which is about to start a subagent."""
        spawns = any(each.name in self._host.spawning_tools for each in tool_calls)
        return {FAN_OUT.only: "subagent"} if spawns and self._call.gates_tool else {}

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
        if budget.is_shut_out:
            return budget.local_store.session_history(self._session.name)
        # A transaction first rebuilds a lost index, which keeps later calls quick.
        with budget.local_store.transaction() as transaction:
            return transaction.session_history(self._session.name)

    def _must_wait(self, news: _News) -> bool:
        reading = news.reading
        # A new session's log is often yet to come, so Forge waits for a missing one once.
        may_come = reading.reports_usage or NO_USAGE not in self._session.state.notices
        return self._awaits_log(news) and bool(self._call.logs) and reading.complete and may_come

    def _awaits_log(self, news: _News) -> bool:
        """Return whether the response before the agent's next request has yet to be read."""
        agent, tracker = news.agents.caller, news.tracker
        if self._call.can_wait:
            return self._call.awaits_log and agent.is_in_flight
        # If the host will ask before that request, the time until then is not lost in waiting.
        return tracker.awaits_log and (bool(tracker.new_calls) or not agent.is_asked_for)

    def _change(self) -> str:
        project, last_change = self._budgets.main.project, self._session.state.change
        return find_change(project, self._context, last_change) or DEFAULT_CHANGE

    def _record(self, request: Request, news: _News, publisher: Publisher) -> Metered:
        budgets, session = self._budgets, self._session
        if news.reading.plan is not None:
            session.state = session.state._replace(plan_windows=news.reading.plan)
        if self._call.can_wait or self._call.ends_turn:
            news.agents.end_request()
        request = self._about_caller(request, news.agents)
        if not news.reading.reports_usage:
            self._context.note(NO_USAGE)
        announcements = self._announcements(request, news)
        is_waiting = any(each.undelivered() for each in budgets.all)
        if news.entries or any(announcements.values()) or is_waiting or request.ends_holds:
            outcome = try_record(
                budgets, request, news.entries, publisher, announcements=announcements
            )
            is_delayed = outcome.faults and all(each.budget.is_shut_out for each in outcome.faults)
            if is_delayed and outcome.kept_everywhere:  # A check counts the spend that waits.
                outcome = try_check(budgets, request)
        else:
            outcome = try_check(budgets, request)
        standings = [*outcome.judgement.standings, *self._run_standings(request.plan)]
        # One subagent too many is refused, and the agent that asked for it goes on.
        counts = [each for each in standings if each.limit.scope is FAN_OUT]
        judgement = outcome.judgement._replace(
            standings=tuple(each for each in standings if each not in counts),
            tripped=news.breaker.tripped,
        )
        failed = [fault.budget for fault in outcome.faults if isinstance(fault.error, StoreError)]
        reached = [each.name for each in budgets.all if not (each in failed or each.is_shut_out)]
        announced_in = sorted({*session.state.announced_in, *reached})
        state = session.state._replace(announced_in=announced_in, change=request.change)
        # The place in the log is saved only once the spend is stored, so a crash loses nothing.
        if outcome.kept_everywhere:
            admitted = judgement.status != "exceeded" and not outcome.blocking_faults
            state = state._replace(
                cursor=news.reading.cursor,
                calls=news.tracker.calls(admitted=admitted),
                habits=news.breaker.by_agent,
                agents=news.agents.by_id,
            )
        session.state = state
        too_many = next((each for each in counts if each.status == "exceeded"), None)
        return Metered(outcome._replace(judgement=judgement), request, news.agents, too_many)

    def _run_standings(self, plan: Plan) -> list[Standing]:
        """Return where the plan stands against a run's flag. The run's own surveys lack that."""
        session, zone = self._session, self._budgets.main.config.settings.timezone
        if self._call.event:
            ceilings = plans.run_ceilings(plan, self._context)
            session.state = session.state._replace(run_ceilings=ceilings)
        return plans.run_standings(plan, session.state.run_ceilings, zone)

    def _about_caller(self, request: Request, agents: Agents) -> Request:
        """Return the request with all that decides which ceilings can stop the calling agent."""
        call, state = self._call, self._session.state
        plan = state.plan(self._budgets)
        is_covered = plan.covers and (agents.caller.billing or not agents.caller.key)
        about = labels(
            agent=call.agent, model=agents.model, billing=COVERED if is_covered else None
        )
        return request._replace(
            session=self._session.name,
            about=about | self._starts(call.tool_calls),
            plan=plan,
            announced_in=state.announced_in,
            ends_holds=agents.ended_holds,
        )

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
    with Publisher(context) as publisher, meter.settled(publisher, request) as metered:
        return metered.outcome
