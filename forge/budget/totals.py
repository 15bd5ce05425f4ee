"""The totals that a policy judges: the change's, the session's, the day's and the month's."""

from collections.abc import Collection
from datetime import datetime

from forge.core import keys
from forge.core.amounts import MAX_TOTAL, MEASURES
from forge.core.errors import InputError
from forge.core.events import Event, spend_of
from forge.core.periods import PERIOD_SCOPES, period_at
from forge.core.spend import Spend
from forge.core.verdict import Judgement, Standing, judge
from forge.policy.layers import Policy
from forge.store.base import Reader


class Books:
    """Read once from the store, and kept current as spend is added."""

    def __init__(self, reader: Reader, policy: Policy, session: str | None, now: datetime) -> None:
        self.policy, self.session = policy, session
        self.limits = () if policy.problems else policy.limits
        scopes, zone = {limit.scope for limit in self.limits}, policy.config.settings.timezone
        self.periods = {s: period_at(s, now, zone) for s in PERIOD_SCOPES if s in scopes}
        spans = {s: keys.slots_between(p.start, p.end) for s, p in self.periods.items()}
        if session and "session" in scopes:
            spans["session"] = (keys.session_key(session),) * 2
        self.ledger, sums = reader.totals(policy.change, list(spans.values()))
        self.totals = {"change": self.ledger.spend, **dict(zip(spans, sums, strict=True))}
        self._judged = [
            (limit, MEASURES.index(limit.measure))
            for limit in self.limits
            if limit.scope in self.totals
        ]

    def add_event(self, event: Event) -> None:
        """A record of any change or session."""
        own = {"change": self.policy.change, "session": self.session}
        outside = [scope for scope, name in own.items() if event.get(scope) != name]
        self.add(spend_of(event), event["spent_at"], outside)

    def add(self, spend: Spend, spent_at: str, outside: Collection[str] = ()) -> None:
        for scope, total in self.totals.items():
            period = self.periods.get(scope)
            if scope not in outside and (period is None or period.start <= spent_at < period.end):
                self.totals[scope] = total = total.plus(spend)
                if max(total) > MAX_TOTAL:
                    raise InputError(
                        f"this amount would take the {scope} total past {MAX_TOTAL}. "
                        "Check the amount, or reset the change"
                    )

    def status(self) -> str:
        status = "ok"
        for limit, measure in self._judged:
            if (own := limit.status_at(self.totals[limit.scope][measure])) == "exceeded":
                return own
            status = status if own == "ok" else own
        return status

    def judgement(self) -> Judgement:
        standings = judge(self.limits, self.totals, self.periods)
        return Judgement(self.policy.change, self.totals["change"], standings)

    def period_name(self, standing: Standing) -> str:
        """What tells one crossing of a ceiling from the next."""
        if standing.period:
            return standing.period.name
        return str(self.session if standing.limit.scope == "session" else self.ledger.resets)
