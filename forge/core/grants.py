"""Grants, by which a person raises a ceiling for a while without editing the policy."""

import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from forge.core.entries import label
from forge.core.events import Event
from forge.core.keys import Span
from forge.core.scopes import CHANGE, Bucket
from forge.core.spend import Spend

#: The keys of all grants to changes.
CHANGE_GRANTS: Span = ("grant:change:", "grant:change;")


class Grant(NamedTuple):
    """One raise of one ceiling. A store keeps all of this in the name of a row."""

    granted_at: str
    id: str
    #: The name of the bucket that it was given for.
    period: str
    measure: str
    #: The ceiling that the policy set at the time.
    base_limit: int
    #: How much higher it made the ceiling.
    raised_by: int


def grant_key(event: Event) -> str:
    """Return the row that a `budget.grant` event adds, or that a `budget.revoke` takes away."""
    grant = Grant(
        event.get("granted_at") or event["timestamp"],
        event.get("voids") or event["id"],
        event["period"][:100],
        event["measure"],
        event["base_limit"],
        event["raised_by"],
    )
    scope = f"{event['scope']} {event.get('window', '')}".strip()
    return _prefix(scope, event.get("granted_to", "")) + json.dumps(grant)


def grant_span(bucket: Bucket) -> Span:
    """Return the rows of the grants that were given since a bucket's period began."""
    prefix = _prefix(bucket.scope.label, bucket.owner)
    return f'{prefix}["{bucket.period.start if bucket.period else ""}', f'{prefix}["~'


def grants_for(bucket: Bucket, rows: Mapping[str, Spend]) -> tuple[Grant, ...]:
    """Return the grants among some rows that are in force for a bucket, oldest first."""
    if not rows:
        return ()
    (first, last), prefix = grant_span(bucket), _prefix(bucket.scope.label, bucket.owner)
    names = sorted(name for name, row in rows.items() if first <= name <= last and row.records > 0)
    grants = (Grant(*json.loads(name.removeprefix(prefix))) for name in names)
    return tuple(
        each for each in grants if bucket.scope is not CHANGE or each.period == bucket.name
    )


def raised_ceiling(ceiling: int, measure: str, grants: Iterable[Grant]) -> int:
    """Return a policy's ceiling with the grants on one measure applied.

    A ceiling that someone lowered after a grant is their later word, so that grant is left out.
    """
    raised = 0
    for grant in grants:
        if grant.measure == measure and grant.base_limit <= ceiling:
            raised = max(raised, grant.base_limit) + grant.raised_by
    return max(ceiling, raised)


@lru_cache(maxsize=64)
def _prefix(scope: str, owner: str) -> str:
    return f"grant:{scope}:{len(label(owner))}:{label(owner)}:"
