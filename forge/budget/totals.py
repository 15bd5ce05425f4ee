"""Gathers the totals that a policy needs, so that they can be judged."""

from collections.abc import Mapping
from datetime import datetime

from forge.core.amounts import MAX_TOTAL
from forge.core.entries import labels
from forge.core.errors import InputError, StoreError
from forge.core.scopes import CHANGE, Subject
from forge.core.spend import Spend
from forge.core.verdict import STATUSES, Judgement, Status, judge, status_of
from forge.policy.layers import Policy
from forge.store.base import Reader
from forge.store.windows import with_room_times


class ScopeTotals:
    """Holds the spend so far in each bucket. It reads the store once, then adds in memory."""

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
        zone = policy.config.settings.timezone
        buckets = [scope.bucket(self.subject, now, zone) for scope in scopes]
        stored = reader.totals(
            policy.change, buckets, subject["session"] if knows_session else None
        )
        if knows_session and not stored.knows_session:
            raise StoreError(
                "the files that held this session's spend have gone. Restore them, or start a new "
                "session to begin again from what is left"
            )
        self.ledger, self._tallies = stored.ledger, stored.tallies
        self._spent = {tally.bucket: tally.spend for tally in stored.tallies}
        #: Each ceiling with its grants, and the bucket that it limits.
        self._in_force = [(each.limit, each.bucket) for each in self.judgement().standings]

    @property
    def change_total(self) -> Spend:
        """What the change has spent, including what has been added here."""
        return self._spent[self._tallies[0].bucket]

    def add(self, spend: Spend, spender: Mapping[str, object], spent_at: str) -> None:
        """Add spend to every total that it belongs to, going by who spent it and when."""
        for bucket, before in self._spent.items():
            if bucket.includes(spender, spent_at):
                self._spent[bucket] = total = before.plus(spend)
                if max(total) > MAX_TOTAL:
                    raise InputError(
                        f"this amount would take the {bucket.scope.name} total past {MAX_TOTAL}. "
                        "Check the amount, or reset the change"
                    )

    def status(self) -> Status:
        """Return only the judgement's status, which every record needs."""
        statuses = (
            status_of(limit, limit.measure.of(self._spent[bucket]))
            for limit, bucket in self._in_force
        )
        return max(statuses, key=STATUSES.index, default="ok")

    def judgement(self) -> Judgement:
        """Return where the totals now stand."""
        tallies = {
            tally.bucket.scope: tally._replace(spend=self._spent[tally.bucket])
            for tally in self._tallies
        }
        return Judgement(self.policy.change, self.change_total, judge(self._limits, tallies))

    def explained(self) -> Judgement:
        """Return the judgement, with the time at which each crossed window has room again."""
        judgement, zone = self.judgement(), self.policy.config.settings.timezone
        return judgement._replace(
            standings=with_room_times(self._reader, judgement.standings, zone)
        )
