"""Gathers the totals that a policy needs, so that they can be judged."""

from collections.abc import Mapping
from datetime import datetime

from forge.core import keys
from forge.core.amounts import MAX_TOTAL
from forge.core.entries import labels
from forge.core.errors import InputError, StoreError
from forge.core.scopes import CHANGE, Subject
from forge.core.spend import Spend
from forge.core.verdict import Judgement, Status, Tally, judge, status_of
from forge.policy.layers import Policy
from forge.store.base import Reader
from forge.store.tallies import read_tallies, with_room_times


class _Running:
    """A tally that is added to in place, since an import adds thousands of amounts to each."""

    def __init__(self, tally: Tally) -> None:
        self.bucket, self.grants = tally.bucket, tally.grants
        self.tokens, self.usd_nanos, self.tool_calls, self.records = tally.spend

    def spend(self) -> Spend:
        return Spend(self.tokens, self.usd_nanos, self.tool_calls, self.records)

    def add(self, spend: Spend) -> None:
        self.tokens += spend.tokens
        self.usd_nanos += spend.usd_nanos
        self.tool_calls += spend.tool_calls
        self.records += spend.records
        if max(self.tokens, self.usd_nanos, self.tool_calls, self.records) > MAX_TOTAL:
            raise InputError(
                f"this amount would take the {self.bucket.scope.name} total past {MAX_TOTAL}. "
                "Check the amount, or reset the change"
            )


class ScopeTotals:
    """Holds the spend so far in each scope. It reads the store once, then adds in memory."""

    def __init__(
        self,
        reader: Reader,
        policy: Policy,
        subject: Subject,
        now: datetime,
        *,
        knows_session: bool = False,
    ) -> None:
        """Read the totals. `knows_session` says that the store has logged the session's start."""
        self.policy, self._reader = policy, reader
        self.subject = {**subject, **labels(actor=policy.actor), "change": policy.change}
        #: A broken policy has no ceilings that can be trusted.
        self.ceilings = () if policy.problems else policy.limits
        self._limits = [limit for limit in self.ceilings if limit.scope.applies_to(self.subject)]
        scopes = list(dict.fromkeys([CHANGE, *(limit.scope for limit in self._limits)]))
        buckets = [
            scope.bucket(self.subject, now, policy.config.settings.timezone) for scope in scopes
        ]
        started = [keys.started_key(subject["session"])] if knows_session else []
        tallies, totals = read_tallies(
            reader, policy.change, buckets, [(key, key) for key in started]
        )
        if any(key not in totals.rows for key in started):
            raise StoreError(
                "the files that held this session's spend have gone. Restore them, or start a new "
                "session to begin again from what is left"
            )
        self.ledger = totals.ledger
        self._running = {tally.bucket.scope: _Running(tally) for tally in tallies}
        self._change = self._running[CHANGE]
        standings = self.judgement().standings
        #: Each ceiling with its grants, and the total that it limits.
        self._in_force = [(s.limit, self._running[s.limit.scope]) for s in standings]

    @property
    def change_total(self) -> Spend:
        """What the change has spent, including what has been added here."""
        return self._change.spend()

    def add(self, spend: Spend, spender: Mapping[str, object], spent_at: str) -> None:
        """Add spend to every total that it belongs to, going by who spent it and when."""
        for total in self._running.values():
            if total.bucket.includes(spender, spent_at):
                total.add(spend)

    def status(self) -> Status:
        """Return only the judgement's status, which every record needs."""
        worst: Status = "ok"
        for limit, total in self._in_force:
            status = status_of(limit, limit.measure.of(total))
            if status != "ok" and worst != "exceeded":
                worst = status
        return worst

    def judgement(self) -> Judgement:
        """Return where the totals now stand."""
        tallies = {
            scope: Tally(total.bucket, total.spend(), total.grants)
            for scope, total in self._running.items()
        }
        return Judgement(self.policy.change, self.change_total, judge(self._limits, tallies))

    def explained(self) -> Judgement:
        """Return the judgement, with the time at which each crossed window has room again."""
        judgement, zone = self.judgement(), self.policy.config.settings.timezone
        return judgement._replace(
            standings=with_room_times(self._reader, judgement.standings, zone)
        )
