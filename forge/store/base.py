"""What every store offers. The decision runs inside `transaction()` and knows no more."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from forge.core.errors import StoreError
from forge.core.events import Event, EventFilter
from forge.core.keys import Span
from forge.core.spend import Counted, Ledger, Spend


class Totals(NamedTuple):
    ledger: Ledger
    #: The sum over each span that was asked for.
    spans: list[Spend]


class AllLedgers(NamedTuple):
    readable: dict[str, Ledger]
    #: For each change whose ledger file is all that there is, and is damaged: what is wrong.
    damaged: dict[str, str]


class UnconfirmedError(StoreError):
    """The commit was sent and its answer never came, so the events may or may not be stored."""

    events: Sequence[Event] = ()


class Reader(Protocol):
    def totals(self, change: str, spans: Sequence[Span] = ()) -> Totals:
        """The figures of one moment."""

    def seen(self, keys: Collection[str]) -> dict[str, Counted]:
        """What is recorded under those of `keys` that have been used."""


class Transaction(Reader, Protocol):
    def append(self, events: Sequence[Event], already_stored: Sequence[Event] = ()) -> None:
        """Store `events` durably; once per transaction, and also when there are none.

        `already_stored` are events of an unconfirmed commit that proved to have succeeded.
        """


class Store(Reader, Protocol):
    """Reading takes no lock and changes no file."""

    def transaction(self) -> AbstractContextManager[Transaction]:
        """Exclusive access to the project's budget, after a bounded wait."""

    def events(self, wanted: EventFilter) -> Iterator[Event]:
        """Events in the order in which they were stored."""

    def ledgers(self) -> AllLedgers: ...

    def sums(self, spans: Sequence[Span]) -> dict[str, Spend]:
        """What is recorded under each name within `spans`."""
