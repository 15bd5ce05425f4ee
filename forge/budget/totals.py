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
        self._tallies = tallies
        #: Each tally's spend with what has been added here. The change's own comes first.
        self._spends = [tally.spend for tally in tallies]
        #: Each ceiling with its grants, and the place of its spend in that list.
        self._in_force = [
            (standing.limit, scopes.index(standing.limit.scope))
            for standing in self.judgement().standings
        ]

    @property
    def change_total(self) -> Spend:
        """What the change has spent, including what has been added here."""
        return self._spends[0]

    def add(self, spend: Spend, spender: Mapping[str, object], spent_at: str) -> None:
        """Add spend to every total that it belongs to, going by who spent it and when."""
        for place, tally in enumerate(self._tallies):
            if tally.bucket.includes(spender, spent_at):
                total = self._spends[place].plus(spend)
                if max(total) > MAX_TOTAL:
                    raise InputError(
                        f"this amount would take the {tally.bucket.scope.name} total past "
                        f"{MAX_TOTAL}. Check the amount, or reset the change"
                    )
                self._spends[place] = total

    def status(self) -> Status:
        """Return only the judgement's status, which every record needs."""
        worst: Status = "ok"
        for limit, place in self._in_force:
            status = status_of(limit, limit.measure.of(self._spends[place]))
            if status != "ok" and worst != "exceeded":
                worst = status
        return worst

    def judgement(self) -> Judgement:
        """Return where the totals now stand."""
        tallies = {
            tally.bucket.scope: Tally(tally.bucket, spend, tally.grants)
            for tally, spend in zip(self._tallies, self._spends, strict=True)
        }
        return Judgement(self.policy.change, self.change_total, judge(self._limits, tallies))

    def explained(self) -> Judgement:
        """Return the judgement, with the time at which each crossed window has room again."""
        judgement, zone = self.judgement(), self.policy.config.settings.timezone
        return judgement._replace(
            standings=with_room_times(self._reader, judgement.standings, zone)
        )
