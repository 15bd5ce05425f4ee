"""Gathers the totals that a policy needs, so that they can be judged."""

from collections.abc import Mapping
from datetime import datetime

from forge.core import keys
from forge.core.amounts import MAX_TOTAL
from forge.core.entries import labels
from forge.core.errors import InputError, StoreError
from forge.core.scopes import CHANGE, Subject
from forge.core.spend import Spend
from forge.core.verdict import Judgement, Tally, judge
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
        scopes = dict.fromkeys([CHANGE, *(limit.scope for limit in self._limits)])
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
        self._tallies = {tally.bucket.scope: tally for tally in tallies}

    @property
    def change_total(self) -> Spend:
        """What the change has spent, including what has been added here."""
        return self._tallies[CHANGE].spend

    def add(self, spend: Spend, spender: Mapping[str, object], spent_at: str) -> None:
        """Add spend to every total that it belongs to, going by who spent it and when."""
        for scope, tally in self._tallies.items():
            if tally.bucket.includes(spender, spent_at):
                total = tally.spend.plus(spend)
                if max(total) > MAX_TOTAL:
                    raise InputError(
                        f"this amount would take the {scope.name} total past {MAX_TOTAL}. "
                        "Check the amount, or reset the change"
                    )
                self._tallies[scope] = Tally(tally.bucket, total, tally.grants)

    def judgement(self) -> Judgement:
        """Return where the totals now stand."""
        return Judgement(self.policy.change, self.change_total, judge(self._limits, self._tallies))

    def explained(self) -> Judgement:
        """Return the judgement, with the time at which each crossed window has room again."""
        judgement, zone = self.judgement(), self.policy.config.settings.timezone
        return judgement._replace(
            standings=with_room_times(self._reader, judgement.standings, zone)
        )
