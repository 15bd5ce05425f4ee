"""Gathers the totals that a policy needs, so that they can be judged."""

from collections.abc import Mapping
from datetime import datetime

from forge.core.amounts import MAX_TOTAL
from forge.core.errors import InputError
from forge.core.scopes import CHANGE, Subject
from forge.core.spend import Spend, total_spend
from forge.core.verdict import Judgement, Standing, Tally, judge
from forge.policy.layers import Policy
from forge.store.base import Reader


class ScopeTotals:
    """Holds the spend so far in each scope. It reads the store once, then adds in memory."""

    def __init__(self, reader: Reader, policy: Policy, subject: Subject, now: datetime) -> None:
        self.policy = policy
        self.subject = subject = {**subject, "change": policy.change}
        #: A broken policy has no ceilings that can be trusted.
        self.ceilings = () if policy.problems else policy.limits
        self._limits = [limit for limit in self.ceilings if limit.scope.applies_to(subject)]
        scopes = dict.fromkeys([CHANGE, *(limit.scope for limit in self._limits)])
        buckets = [scope.bucket(subject, now, policy.config.settings.timezone) for scope in scopes]
        spans = list(dict.fromkeys(span for bucket in buckets for span in bucket.spans()))
        self.ledger, sums = reader.totals(policy.change, spans)
        sum_over = dict(zip(spans, sums, strict=True))
        self._tallies = {}
        for bucket in buckets:
            stored = total_spend(sum_over[span] for span in bucket.spans())
            spend = self.ledger.spend if bucket.scope is CHANGE else stored
            self._tallies[bucket.scope] = Tally(bucket, spend)

    @property
    def change_total(self) -> Spend:
        """What the change has spent, including what has been added here."""
        return self._tallies[CHANGE].spend

    def add(self, spend: Spend, spender: Mapping[str, object], spent_at: str) -> None:
        """Add spend to every total that it belongs to, going by who spent it and when."""
        for scope, (bucket, before) in self._tallies.items():
            if bucket.includes(spender, spent_at):
                total = before.plus(spend)
                if max(total) > MAX_TOTAL:
                    raise InputError(
                        f"this amount would take the {scope.name} total past {MAX_TOTAL}. "
                        "Check the amount, or reset the change"
                    )
                self._tallies[scope] = Tally(bucket, total)

    def judgement(self) -> Judgement:
        """Return where the totals now stand."""
        return Judgement(self.policy.change, self.change_total, judge(self._limits, self._tallies))

    def period_name(self, standing: Standing) -> str:
        """Return the name that tells one crossing of a ceiling from the next."""
        bucket = standing.bucket
        if bucket.scope is CHANGE:
            return str(self.ledger.resets)
        return bucket.period.name if bucket.period else bucket.owner
