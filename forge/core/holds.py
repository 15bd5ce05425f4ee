"""Holds, which set part of a budget aside for a request that is under way."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from forge.core.spend import Spend


class Hold(NamedTuple):
    """An amount that is set aside. It is not spend, and only other holds have to fit beside it."""

    id: str
    #: When it lapses, so that a process which has died frees it.
    expires_at: str
    amount: Spend
    #: The event fields that say whose it is, such as the change and the session.
    spender: Mapping[str, str]


def holds_to_json(holds: Iterable[Hold]) -> str:
    """Return holds as the embedded store keeps them."""
    return json.dumps([hold._asdict() | {"amount": hold.amount._asdict()} for hold in holds])


def holds_from_json(text: str | bytes | None, now: str) -> list[Hold]:
    """Return the stored holds that have not lapsed. Holds are short-lived, so damage frees them."""
    try:
        holds = [_hold(each) for each in json.loads(text or "")]
        return [hold for hold in holds if hold.expires_at > now]
    except (ValueError, TypeError, LookupError, OverflowError):
        return []


def _hold(fields: Mapping[str, Any]) -> Hold:
    """Ignore fields that a later version has added, so that its holds still count."""
    amount = Spend(*(max(0, int(fields["amount"][name])) for name in Spend._fields))
    return Hold(fields["id"], fields["expires_at"], amount, dict(fields["spender"]))
