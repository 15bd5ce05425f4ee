"""Runs a command under the budget, and ends it when the budget is crossed."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from forge.budget import run_link
from forge.budget.budgets import Budgets, OpenBudget, Request
from forge.budget.check import try_check
from forge.budget.opening import keep_spend_aside, open_budgets
from forge.budget.record import Outcome, record
from forge.core.context import Context
from forge.core.errors import ForgeError, StoreError, describe
from forge.core.plans import USED_UP, account_of
from forge.core.scopes import BY_SESSION, Span
from forge.core.spend import MEASURE_BY_KEY
from forge.core.text import counted
from forge.core.verdict import STATUSES, Judgement, Standing
from forge.hooks import plans
from forge.hooks.meter import NO_USAGE, survey
from forge.hooks.session import Session, SessionState
from forge.hosts import HOSTS, host_named
from forge.hosts.launching import likely_cause
from forge.importing.sessions import Stretch, count
from forge.policy.layers import RUN_FLAGS, Overrides
from forge.policy.values import format_ceiling
from forge.project.roots import Project
from forge.run.child import Child, supervised
from forge.run.daemons import without_daemons
from forge.run.silence import Silence, refuse_unhooked
from forge.timeouts import wait_until

_POLL_SECONDS = 0.02
#: A survey this often catches other machines' spend, and logs that fire no hook.
_SURVEY_SECONDS = 1.0
#: `--wait` looks this often for room.
WAIT_POLL_SECONDS = 2.0
#: This lets the process that crossed the ceiling give its answer before it is ended.
_GRACE_SECONDS = 0.3
#: With `on_error = "block"`, how long a command may run while the budget cannot be checked.
BLIND_SECONDS = 30.0
#: Variables that begin with these are also handed to hosts that hide most variables from hooks.
_HANDED_ON = ("FORGE_MAX_", "FORGE_POLICY_REF", "FORGE_ACTOR", "XDG_CONFIG_HOME", "XDG_STATE_HOME")
_FINAL_RETRY_SECONDS = (0.5, 1.0, 2.0)


class Result(NamedTuple):
    """Says how a run ended."""

    judgement: Judgement
    #: The command's exit status; None if it was never started.
    status: int | None


class _Watched(NamedTuple):
    """What a process within the run has been judged as. With a host, its logs are metered too."""

    change: str
    session: str | None
    host: str | None
    ceilings: Overrides
    actor: str | None = None


class Run:
    """Watches the budget for as long as one command runs."""

    def __init__(
        self,
        project: Project,
        change: str,
        overrides: Overrides,
        context: Context,
        tell: Callable[[str], None],
    ) -> None:
        self._project, self._change, self._overrides = project, change, overrides
        self._context, self._print = context, tell
        self._told: set[str] = set()
        self._watched: dict[object, _Watched] = {}
        self._hook_stopped = False
        self._fault: str | None = None
        self._tripped: str | None = None
        self._crossed: Judgement | None = None
        # A run keeps its project and its last good policy as a session does, but only in memory.
        self._session = Session(context)
        self._session.state = SessionState(str(project.root), in_project=True, change=change)
        self._had_spend = False
        #: The sessions for which a hook has found no log, each with its host.
        self._without_log: dict[str, str] = {}

    def run(self, command: Sequence[str], *, wait: bool = False) -> Result:
        """Run the command, unless the budget is already crossed. `wait` first waits for room."""
        refuse_unhooked(command, self._project, self._context)
        keep_spend_aside(self._project, self._context)
        judgement = None
        try:
            if wait:
                self._wait_for_room(command)
            judgement = self._judge(write=True)
            if judgement.status == "exceeded":
                return Result(judgement, None)
            own = Request(self._change, self._overrides)
            if not any(own.policy(budget).limits for budget in self._budgets().all):
                self._tell("no ceiling is in force; give a --max-* flag, or run: forge init")
        except StoreError as error:
            if self._blocks_on_error():
                raise
            self._tell(f'starting without checking the budget, since on_error is "allow": {error}')
        silence = Silence(command, self._project, self._context)
        with tempfile.TemporaryDirectory(prefix="forge-run-") as folder:
            inbox = run_link.Inbox(os.path.join(folder, "hooks.jsonl"))
            open(inbox.path, "xb").close()
            start = without_daemons(command, self._environment(inbox), Path(folder), self._context)
            with supervised(*start) as child:
                self._watch(child, inbox, silence)
            self._take_reports(inbox)
        self._refuse_silent_spend(silence)
        final = self._final_judgement()
        if not self._reporting_hosts():
            self._note_silence(silence, recorded=not judgement or judgement.spend != final.spend)
        return Result(final, child.status())

    def _wait_for_room(self, command: Sequence[str]) -> None:
        """Wait while every crossed ceiling has an end. A grant or a new policy may come sooner."""
        while crossed := [*self._judge().having("exceeded"), *self._full_plans(command)]:
            if endless := [each for each in crossed if not each.bucket.period]:
                self._tell(f"--wait does not wait, because time cannot help with {endless[0]}")
                return
            last = max(
                crossed, key=lambda each: each.bucket.period.end if each.bucket.period else ""
            )
            self._tell(f"waiting for the {last.title()} ceiling, until {last.bucket.until()}")
            time.sleep(WAIT_POLL_SECONDS)

    def _full_plans(self, command: Sequence[str]) -> Iterator[Standing]:
        """Yield the windows with no room, as the last hooks of the command's host saw them."""
        budgets, words = self._budgets(), {os.path.basename(word) for word in command}
        accounts = [account_of(host, budgets.main.actor) for host in words & {*HOSTS} or HOSTS]
        widest, context = budgets.all[-1], budgets.context
        for plan in widest.store.plans(context.timestamp()):
            if plan.account in accounts:
                own = plans.run_ceilings(plan, context)
                ceilings = {
                    x.name: min(own.get(x.name, USED_UP), USED_UP - 1) for x in plan.windows
                }
                standings = [
                    *try_check(budgets, Request(self._change, plan=plan)).judgement.standings,
                    *plans.run_standings(plan, ceilings, widest.config.settings.timezone),
                ]
                yield from (each for each in standings if each.status == "exceeded")

    def _reporting_hosts(self) -> set[str]:
        return {watched.host for watched in self._watched.values() if watched.host}

    def _refuse_silent_spend(self, silence: Silence) -> None:
        """Count what a host has spent with no hook, and raise the error that says so."""
        if not (spenders := silence.spenders(self._reporting_hosts())):
            return
        error = StoreError(
            f"{host_named(spenders[0].host).title} spent while no hook reported, so no ceiling "
            f"held. Most likely {likely_cause(spenders[0].host)}. To check, run: forge doctor"
        )
        try:
            stretches = [Stretch(session, silence.since) for session in spenders]
            count(stretches, self._budgets(), Request(self._change, self._overrides))
            self._tell("the spend that no hook saw has been counted from the logs")
        except (ForgeError, OSError) as failure:
            self._tell(f"the spend that no hook saw could not be counted: {describe(failure)}")
        raise error

    def _note_silence(self, silence: Silence, *, recorded: bool) -> None:
        if silence.hosts:
            self._tell(
                f"no hook of {min(silence.hosts)} reported, and its logs show no spend here. "
                "If it did any work, run: forge doctor"
            )
        elif not recorded:
            self._tell("no hook reported and nothing was recorded. If an agent ran: forge doctor")

    def _watch(self, child: Child, inbox: run_link.Inbox, silence: Silence) -> None:
        surveyed = judged = time.monotonic()
        timeline = self._budgets().main.folder.path / "timeline"
        signature = _sizes_in(timeline)
        while child.status() is None:
            time.sleep(_POLL_SECONDS)
            now, reported = time.monotonic(), self._take_reports(inbox)
            if self._fault:
                return
            is_due = now - surveyed >= _SURVEY_SECONDS
            if is_due and silence.finds_spend(child.family, self._reporting_hosts()):
                self._fault = "an agent spent while no hook reported"
                return
            previous, signature = signature, _sizes_in(timeline)
            if not (is_due or reported or signature != previous):
                continue
            try:
                judgement = self._judge(meter=is_due)
            except (ForgeError, OSError) as error:
                self._tell(f"the budget cannot be checked at present: {describe(error)}")
                if now - judged > BLIND_SECONDS and self._blocks_on_error():
                    self._fault = describe(error)
                    return
            else:
                judged = now
                if judgement.status == "exceeded":
                    self._crossed = judgement
                    self._allow_last_words(child, inbox)
                    child.end()
            surveyed = time.monotonic() if is_due else surveyed

    def _allow_last_words(self, child: Child, inbox: run_link.Inbox) -> None:
        def has_answered() -> bool:
            self._take_reports(inbox)
            return self._hook_stopped or child.status() is not None

        wait_until(has_answered, _GRACE_SECONDS)
        hosts = [host_named(each.host) for each in self._watched.values() if each.host]
        stopping = max((host.stopping_seconds for host in hosts), default=0)
        wait_until(lambda: child.status() is not None, stopping)

    def _final_judgement(self) -> Judgement:
        for pause in (*_FINAL_RETRY_SECONDS, None):
            try:
                judgement = self._judge(write=True, meter=True)
                break
            except StoreError as error:
                budget = self._budgets().main
                if pause is not None and budget.shared_url:
                    time.sleep(pause)
                    continue
                if writes := len(budget.undelivered()):
                    waiting = f"{counted(writes, 'write')} in {budget.outbox.path}"
                    error.add_note(f"Spend is still undelivered: {waiting}.")
                raise
        if judgement.status == "exceeded":
            return judgement
        if self._crossed:  # A reset or midnight came after the crossing.
            return self._crossed
        if self._fault:
            raise StoreError(
                f"the command was stopped because the budget could not be checked: {self._fault}"
            )
        return judgement

    def _judge(self, *, write: bool = False, meter: bool = False) -> Judgement:
        """Return the worst judgement of the change and of all that is watched."""
        budgets, judgements = self._budgets(), []
        self._refuse_lost_store(budgets.main)
        for change, session, host, ceilings, actor in self._watched.values():
            request = Request(change, {**self._overrides, **ceilings}, session, actor)
            if meter and host and session:
                judgements.append(_verdict(survey(budgets, host_named(host), request)))
                self._check_for_tokens(budgets, request)
            else:
                judgements.append(_verdict(try_check(budgets, request)))
        own = Request(self._change, self._overrides)
        outcome = record(budgets, own, []) if write else try_check(budgets, own)
        judgements.append(_verdict(outcome)._replace(tripped=self._tripped))
        for note in budgets.context.notes:
            self._tell(note)
        return max(judgements[::-1], key=lambda judgement: STATUSES.index(judgement.status))

    def _check_for_tokens(self, budgets: Budgets, request: Request) -> None:
        """Note a fault if a ceiling needs the tokens of a session that keeps no log of them."""
        if not (host := self._without_log.get(request.session or "")):
            return
        measures = {limit.measure.name for b in budgets.all for limit in request.policy(b).limits}
        sums = budgets.main.local_store.sums(Span(BY_SESSION, owner=request.session))
        if measures - {"tool_calls"} and not any(each.spend.tokens for each in sums):
            self._fault = (
                f"{host_named(host).title} keeps no log of this session, so no ceiling on tokens "
                "or dollars can hold. Leave out the flag or the variable that switches its log off"
            )

    def _refuse_lost_store(self, budget: OpenBudget) -> None:
        has_spend = bool(budget.folder.readable().timeline.names())
        if self._had_spend and not has_spend and not budget.shared_url:
            raise StoreError(
                f"the spend in {budget.folder.path} has gone during the run. Restore it"
            )
        self._had_spend |= has_spend

    def _take_reports(self, inbox: run_link.Inbox) -> bool:
        reports = inbox.new_reports()
        for report in reports:
            if report.root not in (None, str(self._project.root)):
                continue
            self._start_watching(report)
            self._hook_stopped |= report.stopped
            self._tripped = self._tripped or report.tripped
            self._fault = self._fault or report.fault
            if NO_USAGE in report.notes and report.session and report.host in HOSTS:
                self._without_log[report.session] = report.host
            for note in report.notes:
                self._tell(note)
        return bool(reports)

    def _start_watching(self, report: run_link.Report) -> None:
        host, session = report.host if report.host in HOSTS else None, report.session
        # A host's session is on one change at a time, and that one gets what its logs gain.
        key = host, session, None if host else report.change, report.actor
        known = self._watched.get(key) or _Watched(self._change, session, host, {}, report.actor)
        crossed = {name: (amount, source) for name, amount, source in report.ceilings}
        self._watched[key] = known._replace(
            change=report.change or known.change, ceilings={**known.ceilings, **crossed}
        )

    def _environment(self, inbox: run_link.Inbox) -> dict[str, str]:
        """Return the command's environment, with all that its hooks need to judge as the run does.

        Ceilings from files are not handed down, so that `policy set` works during a run.
        """
        env = self._context.env
        handed = {name: value for name, value in env.items() if name.startswith(_HANDED_ON)}
        flags = {key: format_ceiling(key, amount) for key, (amount, _) in self._overrides.items()}
        handed |= {MEASURE_BY_KEY[key].variable: value for key, value in flags.items()}
        handed |= {
            RUN_FLAGS: " ".join(f"{key}={value}" for key, value in flags.items()),
            "FORGE_CHANGE": os.fsdecode(self._change.encode()),
            "FORGE_ROOT": str(self._project.root),
            run_link.VARIABLE: inbox.path,
        }
        prefixes = {"", *(host_named(host).kept_prefix for host in HOSTS)}
        return dict(env) | {p + name: value for p in prefixes for name, value in handed.items()}

    def _budgets(self) -> Budgets:
        budgets = open_budgets(*self._session.place(self._context.with_own_notes()))
        self._session.settle_in(budgets.main)
        return budgets

    def _blocks_on_error(self) -> bool:
        return not all(budget.allows_on_error for budget in self._budgets().all)

    def _tell(self, note: str) -> None:
        if note not in self._told:
            self._told.add(note)
            self._print(note)


def _sizes_in(folder: Path) -> list[tuple[str, int]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [(entry.name, entry.stat().st_size) for entry in entries]
    return []


def _verdict(outcome: Outcome) -> Judgement:
    """Return an outcome's judgement. A ceiling that is crossed counts for more than a fault."""
    is_crossed = outcome.judgement.status == "exceeded"
    return outcome.judgement if is_crossed else outcome.or_raise().judgement
