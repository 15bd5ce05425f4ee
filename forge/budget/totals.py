"""Gathers the totals that a policy needs, so that they can be judged."""

from collections.abc import Mapping
from datetime import datetime

from forge.core.amounts import MAX_TOTAL
from forge.core.clock import stamp
from forge.core.entries import labels
from forge.core.errors import InputError, StoreError
from forge.core.plans import NO_PLAN, Plan
from forge.core.scopes import CHANGE, Subject
from forge.core.spend import Spend
from forge.core.verdict import STATUSES, Judgement, Status, judge, status_of
from forge.policy.layers import Policy, plan_limits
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
        plan: Plan = NO_PLAN,
        knows_session: bool = False,
    ) -> None:
        """Read the totals. `knows_session` says that the store has logged the session's start."""
        self.policy, self._reader, config = policy, reader, policy.config
        self.subject = {**subject, **labels(actor=policy.actor), "change": policy.change}
        #: A broken policy has no ceilings that can be trusted.
        self.ceilings = () if policy.problems else policy.limits
        limits = [limit for limit in self.ceilings if limit.applies_to(self.subject)]
        scopes = dict.fromkeys([CHANGE, *(limit.scope for limit in limits)])
        buckets = [scope.bucket(self.subject, now, config.settings.timezone) for scope in scopes]
        windows = {} if policy.problems else plan_limits(config, plan)
        stored = reader.totals(
            policy.change, [*buckets, *windows], subject["session"] if knows_session else None
        )
        if knows_session and not stored.knows_session:
            raise StoreError(
                "the files that held this session's spend have gone. Restore them, or start a new "
                "session to begin again from what is left"
            )
        self.ledger = stored.ledger
        self._paused_until = stored.paused_until if stored.paused_until > stamp(now) else None
        self._limits = [] if self._paused_until else [*limits, *windows.values()]
        self._tallies = {tally.bucket.scope: tally for tally in stored.tallies}
        #: Each ceiling with its grants.
        self._in_force = [each.limit for each in self.judgement().standings]

    @property
    def change_total(self) -> Spend:
        """What the change has spent, including what has been added here."""
        return self._tallies[CHANGE].spend

    def add(self, spend: Spend, spender: Mapping[str, object], spent_at: str) -> None:
        """Add spend to every total that it belongs to, going by who spent it and when."""
        for scope, before in self._tallies.items():
            if before.bucket.includes(spender, spent_at):
                self._tallies[scope] = total = before.plus(spend, spender)
                if max(total.spend) > MAX_TOTAL:
                    raise InputError(
                        f"this amount would take the {scope.name} total past {MAX_TOTAL}. "
                        "Check the amount, or reset the change"
                    )

    def status(self) -> Status:
        """Return only the judgement's status, which every record needs."""
        statuses = (
            status_of(limit, limit.spent_in(self._tallies[limit.scope])) for limit in self._in_force
        )
        return max(statuses, key=STATUSES.index, default="ok")

    def judgement(self) -> Judgement:
        """Return where the totals now stand."""
        standings = judge(self._limits, self._tallies)
        return Judgement(self.policy.change, self.change_total, standings, None, self._paused_until)

    def explained(self) -> Judgement:
        """Return the judgement, with the time at which each crossed window has room again."""
        judgement, zone = self.judgement(), self.policy.config.settings.timezone
        return judgement._replace(
            standings=with_room_times(self._reader, judgement.standings, zone)
        )
