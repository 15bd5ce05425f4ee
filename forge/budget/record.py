"""Records spend in every budget that applies."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, Self

from forge.budget import run_link
from forge.budget.budgets import Budgets, OpenBudget, Request, Writer
from forge.budget.decision import Decision, decide, record_together
from forge.budget.outbox import UnsettledSpend, deliver
from forge.budget.renames import follow_renames
from forge.core.entries import Entry
from forge.core.errors import ForgeError, PolicyError, StoreError, storage_faults
from forge.core.events import Event
from forge.core.spend import Spend
from forge.core.verdict import Judgement
from forge.policy.config import refuse
from forge.project.changes import is_branch
from forge.timeline.publishing import Publisher

_ONLY_IN_THE_PROJECT = (
    "The spend was kept in the project's budget, but your personal one will not count it. "
    "Do not record it again."
)


class Fault(NamedTuple):
    """Says why one budget could not be checked."""

    budget: OpenBudget
    error: ForgeError


class Outcome(NamedTuple):
    """Holds the verdict of the budgets that could be checked, and the faults of the others."""

    judgement: Judgement
    faults: Sequence[Fault] = ()
    #: The events that were stored in the main budget.
    events: Sequence[Event] = ()
    #: Whether every budget has the spend, or will get it from an outbox.
    kept_everywhere: bool = True

    @property
    def blocking_faults(self) -> list[Fault]:
        """The faults for which `on_error` says that an agent must stop."""
        return [fault for fault in self.faults if not fault.budget.allows_on_error]

    def or_raise(self) -> Self:
        """Return this outcome, or raise the first fault if there is one."""
        if self.faults:
            raise self.faults[0].error
        return self


def record(
    budgets: Budgets, request: Request, entries: Sequence[Entry], *, repeatable: bool = False
) -> Outcome:
    """Store the spend, even if it crosses a ceiling, and return where the budgets now stand.

    After a failure, the error's `spend_kept` says whether the spend is stored all the same.
    """
    with Publisher(budgets.context) as publisher:
        return try_record(budgets, request, entries, publisher, repeatable=repeatable).or_raise()


def try_record(
    budgets: Budgets,
    request: Request,
    entries: Sequence[Entry],
    publisher: Publisher,
    *,
    announcements: Mapping[str, Sequence[Event]] | None = None,
    repeatable: bool = False,
) -> Outcome:
    """Store the spend in every budget that can take it, and report the faults of the others.

    `announcements` are further events to log in each budget. `repeatable` says that the caller will
    report the same spend again after a failure, so that none of it needs to wait in an outbox.
    """
    main, attempt = budgets.main, budgets.context.attempt
    actor = {"actor": request.actor or main.actor}
    entries = [e if "actor" in e.labels else e._replace(labels=actor | e.labels) for e in entries]
    request = _with_model(request, entries)._replace(
        id_prefix=main.id_prefix, may_be_stored=bool(attempt and attempt.is_repeat)
    )
    writes = [BudgetWrite(budget, request, publisher) for budget in budgets.all]
    for write in reversed(writes):  # The personal outbox may pass writes on to the project's.
        write.prepare(entries)
    with ExitStack() as locks:
        for write in writes:
            write.open(locks, entries, (announcements or {}).get(write.budget.name, ()))
        decisions = [write.decision for write in writes if write.decision]
        admitted = record_together(decisions, _to_count(writes, entries))
        keepers = budgets.storing_spend()
        unsettled, to_keep = UnsettledSpend(keepers, request), [] if repeatable else admitted
        has_news = any(each.drafts for each in decisions) or any(each.error for each in writes)
        if keepers.all[1:] and to_keep and has_news and (decisions or main.shared_url):
            with writes[-1].noting_failure():
                unsettled.note_ahead(to_keep)
        for write in reversed(writes):
            write.commit()
            if main.shared_url:  # A slow server must not hold up the user's other projects.
                write.unlock()
        failures = {w.budget: w.error for w in writes if w.error and w.budget in keepers.all}
        lacking = unsettled.settle(_to_count(writes, to_keep), failures)
    return _outcome(writes, request, list(failures) if repeatable else lacking)


class BudgetWrite:
    """One budget's part in a write. Once its store has failed, every further step is skipped."""

    def __init__(self, budget: OpenBudget, request: Request, publisher: Publisher) -> None:
        self.budget, self.policy = budget, request.policy(budget)
        self.error: StoreError | None = None
        self.decision: Decision | None = None
        self.judgement: Judgement | None = None
        self.stored: list[Event] = []
        self._request, self._publisher = request, publisher
        self._writer: Writer | None = None
        self._lock = ExitStack()

    def prepare(self, entries: Sequence[Entry]) -> None:
        """Do what must come before the lock, which is to look up prices and to catch up."""
        with self.noting_failure():
            self.budget.prepare_prices(entries)
            catch_up(self.budget, self._request, self._publisher)

    def open(self, locks: ExitStack, entries: Sequence[Entry], news: Sequence[Event]) -> None:
        """Lock the store and read what the decision needs. `locks` releases the lock."""
        if self.error:
            return
        budget, request = self.budget, self._request
        locks.enter_context(self._lock)
        with self.noting_failure():
            self._writer = writer = self._lock.enter_context(budget.writing(self._publisher))
            self.decision = decide(budget, writer.transaction, request, entries, writer.now)
            if is_branch(budget.project, request.change, budget.context):
                self.decision.record_fields["branch"] = True
            for draft in news:
                self.decision.announce(draft)

    def commit(self) -> None:
        """Judge the result, and store the events."""
        if not (self.decision and self._writer):
            return
        with self.noting_failure():
            judgement, transaction = self.decision.conclude(), self._writer.transaction
            if ended := self._request.ends_holds:
                transaction.set_holds([h for h in transaction.holds() if h.id not in ended])
            self.stored, self.judgement = self._writer.append(self.decision.drafts), judgement

    def unlock(self) -> None:
        """Release the lock before the rest of the write is done."""
        self._lock.close()

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        """Remember a storage fault in the block, instead of raising it."""
        try:
            with storage_faults():
                yield
        except StoreError as error:
            self.error, self.decision = self.error or error, None


def catch_up(budget: OpenBudget, request: Request, publisher: Publisher) -> None:
    """Store what must come before any new event: waiting spend, and that of a renamed branch."""
    deliver(budget, publisher, request)
    follow_renames(budget, request.change, publisher)


def combined(change: str, judgements: Sequence[Judgement]) -> Judgement:
    """Return one judgement with the first budget's ledger, and the ceilings of all."""
    standings = tuple(standing for each in judgements for standing in each.standings)
    paused_until = next(filter(None, (each.paused_until for each in judgements)), None)
    spend = judgements[0].spend if judgements else Spend()
    return Judgement(change, spend, standings, paused_until=paused_until)


def _with_model(request: Request, entries: Sequence[Entry]) -> Request:
    """A caller that reports a model's spend is judged as one that uses that model."""
    for entry in entries[:1]:
        model = entry.response.model if entry.response else entry.labels.get("model")
        if model and "host" not in entry.labels:
            return request._replace(about={**request.about, "model": model})
    return request


def _to_count(writes: Sequence[BudgetWrite], entries: Sequence[Entry]) -> Sequence[Entry]:
    """When a budget cannot be checked, count a pending call only if `on_error` lets it run."""
    unchecked = [w for w in writes if (w.error and not w.budget.is_shut_out) or w.policy.problems]
    if not all(write.budget.allows_on_error for write in unchecked):
        return [entry for entry in entries if not entry.needs_admission]
    return entries


def _outcome(
    writes: Sequence[BudgetWrite], request: Request, lacking: Sequence[OpenBudget]
) -> Outcome:
    main, faults = writes[0], []
    for note in main.decision.notes if main.decision else ():
        main.budget.context.note(note)
    for write in writes:
        try:
            if write.error:
                raise write.error
            refuse(write.policy.problems)
        except (PolicyError, StoreError) as error:
            error.spend_kept = main.budget not in lacking
            if error.spend_kept and write.budget in lacking:
                error.add_note(_ONLY_IN_THE_PROJECT)
            faults.append(Fault(write.budget, error))
    judgement = combined(request.change, [each.judgement for each in writes if each.judgement])
    if judgement.status == "exceeded":
        report = run_link.report_of(main.budget.project.root, judgement, request.session)
        run_link.send(report._replace(actor=request.actor), main.budget.context)
    return Outcome(judgement, faults, main.stored, not lacking)
