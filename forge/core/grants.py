"""Grants, by which a person raises a ceiling for a while without editing the policy."""

from collections.abc import Iterable
from typing import NamedTuple


class Grant(NamedTuple):
    """One raise of one ceiling."""

    #: The label of the ceiling's scope, such as "rolling 1h".
    scope: str
    #: The change, the session or the actor. It is empty where everyone's spend counts.
    owner: str
    granted_at: str
    id: str
    #: The name of the bucket that it was given for.
    period: str
    measure: str
    #: The ceiling that the policy set at the time.
    base_limit: int
    #: How much higher it made the ceiling.
    raised_by: int


def raised_ceiling(ceiling: int, measure: str, grants: Iterable[Grant]) -> int:
    """Return a policy's ceiling with the grants on one measure applied.

    A ceiling that someone lowered after a grant is their later word, so that grant is left out.
    """
    raised = 0
    for grant in grants:
        if grant.measure == measure and grant.base_limit <= ceiling:
            raised = max(raised, grant.base_limit) + grant.raised_by
    return max(ceiling, raised)
