"""Says which alerts wait in a store, and whose turn it is to deliver them.

An alert's event has the mark `waits`, and an `alert.delivered` event follows each delivery, so a
rebuilt index knows both. Whoever delivers to an address has a hold of nothing, which keeps racing
writers away and lapses if its owner dies. An address is known here only by its number.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from forge.core import clock, events
from forge.core.entries import new_id
from forge.core.events import Event
from forge.core.spend import Spend, StoredHold
from forge.store.base import Reader, Transaction
from forge.store.tables import ALERTS, Select
from forge.timeline.reading import parse_event

#: After this long an alert is no news, and is no longer sent.
KEPT = timedelta(days=7)
#: One message takes far less than this.
TURN_SECONDS = 45

#: Why no one else may send to an address. It is in use, has failed, or has asked for a pause.
State = Literal["sending", "failed", "asked"]


class Addresses(NamedTuple):
    """Where one budget's alerts go. The addresses are secrets, so only `source` is ever shown."""

    urls: tuple[str, ...]
    source: str
    #: A repository can set a variable, so that may name no other kind of service.
    only_web: bool = False

    def numbers(self) -> list[str]:
        """Return the number of each address."""
        return [str(number) for number in range(1, len(self.urls) + 1)]

    def name(self, number: str) -> str:
        """Return what to call one address."""
        return self.source if self.only_web else f"address {number} under {self.source}"


class Waiting(NamedTuple):
    """An alert that some address lacks."""

    alert: Event
    #: The numbers of the addresses that have it.
    reached: Sequence[str] = ()

    def receipt(self, number: str, addresses: Addresses) -> Event:
        """Return the event which says that one more address has the alert."""
        alert, reached = self.alert, sorted({*self.reached, number})
        return events.draft(events.DELIVERED, alert["change"]) | {
            "delivers": alert["id"],
            "raised_at": alert["timestamp"],
            "reached": " ".join(reached),
            "waits": not {*addresses.numbers()} <= {*reached},
        }


def waiting(reader: Reader, now: datetime) -> list[Waiting]:
    """Return the alerts that wait, oldest first."""
    (rows,) = reader.select(Select(ALERTS, between=("raised_at", clock.stamp(now - KEPT), "~")))
    return [
        Waiting(alert, (reached or "").split())
        for _, (text, reached) in sorted(rows.items())
        if text and (alert := parse_event(text.encode()))
    ]


def turn(number: str, state: State, until: datetime, cause: str = "") -> StoredHold:
    """Return a hold that keeps others from sending to an address."""
    about = {"address": number, "state": state, "cause": cause}
    return StoredHold(new_id(), clock.stamp(until), Spend(), about)


def take_turns(
    transaction: Transaction,
    addresses: Addresses,
    now: datetime,
    *,
    has_new: bool = False,
    insists: bool = False,
) -> tuple[list[StoredHold], list[StoredHold]]:
    """Return the turns taken at each address that lacks an alert, and the holds that forbid one.

    One who `insists` does not wait after a failure, unless the receiver has asked for that.
    """
    alerts = waiting(transaction, now)
    lacking = [n for n in addresses.numbers() if has_new or any(n not in x.reached for x in alerts)]
    if not lacking:
        return [], []
    holds = transaction.planned_holds()
    own = [each for each in holds if each.spender.get("address") in lacking]
    blocking = [each for each in own if not (insists and each.spender.get("state") == "failed")]
    busy, until = {x.spender["address"] for x in blocking}, now + timedelta(seconds=TURN_SECONDS)
    taken = [turn(number, "sending", until) for number in lacking if number not in busy]
    if taken:
        transaction.set_holds([*(x for x in holds if x in blocking or x not in own), *taken])
    return taken, blocking
