"""Decides which events follow from new spend.

Recording, delivery, `check` and dry runs all begin with `decide`. A decision only reads, and knows
no particular store. Its caller holds the transaction.
"""

from collections.abc import Sequence
from datetime import datetime

from forge.budget.budgets import OpenBudget, Request
from forge.budget.duplicates import Duplicates, PriceFunction, additions
from forge.budget.totals import ScopeTotals
from forge.core import clock, events
from forge.core.entries import Entry, label, labels, part_id
from forge.core.events import Event
from forge.core.spend import Spend
from forge.core.text import shown
from forge.core.verdict import STATUSES, Judgement, Standing
from forge.policy.values import table_name
from forge.store.base import Reader, is_correction

_FORGOTTEN = (
    "spend from {month} and before was left out, because a timeline file that may have counted it "
    "has been deleted. To count it anyway, delete .closed in the timeline's folder"
)
_NOT_RETAINED = "spend from before {day} was left out, because the server no longer has its records"


class Decision:
    """Works out the events that one write adds to a budget, and collects them in `drafts`."""

    def __init__(
        self, reader: Reader, totals: ScopeTotals, now: datetime, key_prefix: str = ""
    ) -> None:
        """Begin from the store's totals. `key_prefix` keeps each project's `--id`s apart."""
        self.totals, self._policy = totals, totals.policy
        self.drafts = events.adoption(self._policy.change, totals.ledger)
        #: What to tell the person once the drafts are stored.
        self.notes: list[str] = []
        #: The ids of the events that an earlier try at this write has stored.
        self.stored_ids: set[str] = set()
        #: The ids of the entries that are a caller's retry of spend that the store has.
        self.retries: set[str] = set()
        self._reader, self._timestamp, self._key_prefix = reader, clock.stamp(now), key_prefix
        #: An entry has these unless it names others. Only its own labels give its agent and model.
        self._owners = {name: totals.subject.get(name) for name in ("change", "session", "actor")}
        self._before = totals.judgement().standings
        #: The fields that every record of this write has, such as the ceilings in force.
        self.record_fields: Event = {}
        for limit in totals.ceilings:
            self.record_fields |= limit.event_fields()

    def announce(self, draft: Event) -> None:
        """Add an event that is not spend, unless it is already logged."""
        if draft["event"] == events.SESSION_STARTED:
            is_known = bool(self._reader.session_history(draft["session"]).started)
        else:
            is_known = bool(self._reader.stored_ids([draft["id"]]))
        if not is_known:
            self.drafts.append(labels(actor=self.totals.subject.get("actor")) | draft)

    def look_up(self, entries: Sequence[Entry], price: PriceFunction) -> None:
        """Find out which of the entries the store has already counted. Call this before `add`."""
        own = [self._with_prefix(entry) for entry in entries]
        self._duplicates = Duplicates(self._reader, self._policy.change, own)
        self._price = price
        # Only a month that has ended can have been deleted, so live spend never has to ask.
        is_old = any((e.spent_at or "~") < self._timestamp[:7] for e in entries)
        self._forgotten_before = self._reader.forgotten_before() if is_old else ""

    def add(self, entry: Entry) -> bool:
        """Draft the records for one entry, and return whether its key was new to the store."""
        if entry.id in self.stored_ids:
            return False
        if "host" in entry.labels and (entry.spent_at or "~") < self._forgotten_before:
            note = _FORGOTTEN if self._forgotten_before.endswith("~") else _NOT_RETAINED
            self.notes.append(
                note.format(month=self._forgotten_before[:7], day=self._forgotten_before)
            )
            return False
        entry = self._duplicates.with_own_key(self._with_prefix(entry))
        earlier = self._duplicates.earlier(entry)
        if earlier and "host" not in entry.labels:
            self._duplicates.refuse_unless_retry(entry, earlier)
            key = shown(entry.labels["key"])
            self.notes.append(f"id {key} is already recorded, so it was not counted again")
            self.retries.add(entry.id)
            return False
        logged_at = entry.spent_at or self._timestamp
        # Spend that a log dates in the future counts now, or it would escape today's ceiling.
        spent_at = min(logged_at, self._timestamp)
        cache_reads = self._policy.config.settings.count_cache_reads
        parts = additions(entry, earlier, spent_at, self._price, cache_reads=cache_reads)
        for number, (counted, details) in enumerate(parts):
            if earlier and min(self.totals.change_total.plus(counted.spend)) < 0:
                continue  # It corrects spend that a reset has cleared, or another change had.
            details["id"] = part_id(entry.id, number)
            if logged_at != spent_at:
                details["logged_at"] = logged_at
            if self._add_record(entry, counted.spend, spent_at, details):
                self._duplicates.add(entry, counted)
        return earlier is None

    def conclude(self) -> Judgement:
        """Add an event for each ceiling that is newly crossed or neared, and return the verdict."""
        self._note_new_estimates()
        judgement, candidates = self.totals.explained(), []
        for before, now in zip(self._before, judgement.standings, strict=True):
            if now.status != "ok":
                worsened = STATUSES.index(now.status) > STATUSES.index(before.status)
                candidates.append((self._alert(now), worsened))
        # A ceiling lowered below the total, or a crash, leaves a crossing with no event yet.
        raised = self._reader.seen([events.alert_key(a) for a, worse in candidates if not worse])
        self.drafts += [alert for alert, _ in candidates if events.alert_key(alert) not in raised]
        return judgement

    def _with_prefix(self, entry: Entry) -> Entry:
        if not self._key_prefix or "key" not in entry.labels or "host" in entry.labels:
            return entry
        key = label(f"{self._key_prefix}:{entry.labels['key']}")
        return entry._replace(labels=entry.labels | {"key": key})

    def _add_record(self, entry: Entry, spend: Spend, spent_at: str, details: Event) -> bool:
        """Draft one record, unless it takes back spend that the store will not give up."""
        totals = self.totals
        draft = {
            **events.draft(events.RECORD, self._policy.change),
            **spend.amount_fields(),
            **events.total_fields(totals.change_total.plus(spend), totals.ledger.resets),
            "spent_at": spent_at,
            "status": "unjudged",
            **self.record_fields,
            **entry.labels,
            **details,
        }
        if not (record := self._reader.as_correction(draft) if is_correction(draft) else draft):
            return False
        totals.add(spend, {**self._owners, **record}, record["spent_at"])
        if not self._policy.problems:
            record["status"] = totals.status()
        self.drafts.append(record)
        return True

    def _note_new_estimates(self) -> None:
        estimates = {e["model"]: e["price_source"] for e in self.drafts if e.get("price_estimated")}
        known = self._reader.seen([events.estimate_key(model) for model in estimates])
        config = self._policy.config
        for model, source in estimates.items():
            if events.estimate_key(model) not in known:
                self.notes.append(
                    f"the price of {shown(model)} is an estimate ({source}). To set it, give "
                    "input, output, cache_read and cache_write, in dollars per million tokens, "
                    f"under [{table_name('prices', model)}] in "
                    f"{config.prices_from or config.document.name}. "
                    "For a local model that costs nothing, set input and output to 0"
                )

    def _alert(self, standing: Standing) -> Event:
        kind = events.EXCEEDED if standing.status == "exceeded" else events.WARNING
        subject, actor = self.totals.subject, self.drafts[-1].get("actor") if self.drafts else None
        return alert_about(kind, self._policy.change, standing) | labels(
            actor=actor or subject.get("actor"),
            session=subject.get("session"),
            agent=subject.get("agent"),
            project=self.record_fields.get("project"),
        )


def alert_about(kind: str, change: str, standing: Standing) -> Event:
    """Return an event that says where a total stands against one ceiling."""
    limit = standing.limit
    return events.draft(kind, change) | {
        "scope": limit.scope.name,
        "period": standing.bucket.name,
        "measure": limit.measure.name,
        "spent": standing.spent,
        "limit": limit.amount,
        "source": limit.source,
        "message": str(standing),
        **labels(window=limit.scope.window),
    }


def read_totals(budget: OpenBudget, reader: Reader, request: Request, now: datetime) -> ScopeTotals:
    """Return the totals that a budget's policy needs for a request."""
    knows_session = not budget.shared_url and budget.name in request.announced_in
    policy = request.policy(budget)
    return ScopeTotals(
        reader, policy, request.subject(), now, plan=request.plan, knows_session=knows_session
    )


def decide(
    budget: OpenBudget,
    reader: Reader,
    request: Request,
    entries: Sequence[Entry],
    now: datetime,
    totals: ScopeTotals | None = None,
) -> Decision:
    """Read all that it takes to add some entries to a budget. `record_together` then adds them."""
    is_personal = budget.config.kind == "personal"
    prefix = request.id_prefix if is_personal else None
    totals = totals or read_totals(budget, reader, request, now)
    decision = Decision(reader, totals, now, prefix or "")
    if is_personal and request.project_name:
        decision.record_fields["project"] = request.project_name
    if is_personal:
        root = request.project_root if request.project_name else budget.project.main_root
        decision.record_fields |= labels(root=root and label(root))
    if request.may_be_stored or any(entry.identity == "total" for entry in entries):
        decision.stored_ids = reader.stored_ids([entry.id for entry in entries])
    decision.look_up(entries, budget.price)
    return decision


def record_together(decisions: Sequence[Decision], entries: Sequence[Entry]) -> list[Entry]:
    """Add entries to several budgets, and return those that were let in.

    A tool call that waits for admission is left out of all of them once any is crossed.
    """
    admitted = []
    for entry in entries:
        if entry.needs_admission and any(d.totals.status() == "exceeded" for d in decisions):
            continue
        own = entry
        # The project knows best whether a caller's id is new. It may have moved, or begun afresh.
        for decision in decisions:
            if decision.add(own) and "host" not in entry.labels:
                own = entry._replace(identity="new")
            elif entry.id in decision.retries:
                break
        else:
            admitted.append(entry)
    return admitted
