"""Every store implements this interface. Budget decisions use only these methods."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from forge.core.errors import StoreError
from forge.core.events import Event, EventFilter, Line
from forge.core.holds import Hold
from forge.core.keys import Span
from forge.core.spend import Counted, Ledger, Spend
from forge.store.rollups import RollupQuery, RollupRow

#: A place in a timeline, as the name of a file and an offset in it. None is its beginning.
Place = tuple[str, int] | None


class Totals(NamedTuple):
    """A change's ledger, and the sums that were read at the same moment."""

    ledger: Ledger
    #: The sum over each span that was asked for.
    spans: list[Spend]
    #: Each row within the spans that were to be listed.
    rows: dict[str, Spend]


class AllLedgers(NamedTuple):
    """The ledgers of all changes."""

    readable: dict[str, Ledger]
    #: For each change whose ledger file is all that there is, and is damaged: what is wrong.
    damaged: dict[str, str]


class RolledUp(NamedTuple):
    """The rows of a roll-up, and the events that are not in them. Together they count each once."""

    rows: list[RollupRow]
    later: Iterator[Event]


class UnconfirmedError(StoreError):
    """The commit was sent and its answer never came, so the events may or may not be stored."""

    events: Sequence[Event] = ()


class KeyReader(Protocol):
    """Tells what has already been counted."""

    def seen(self, keys: Collection[str]) -> dict[str, Counted]:
        """Return what is recorded under those of `keys` that have been used."""


class Reader(KeyReader, Protocol):
    """Reads what a decision needs."""

    def totals(
        self, change: str, spans: Sequence[Span] = (), listed: Sequence[Span] = ()
    ) -> Totals:
        """Return a change's ledger, the sum over each span and the listed rows, all at once."""

    def sums(self, spans: Sequence[Span]) -> dict[str, Spend]:
        """Return what is recorded under each name within `spans`."""

    def stored_ids(self, ids: Collection[str], since: Place) -> set[str]:
        """Return which of these events are stored. None of them can lie before `since`."""

    def holds(self) -> list[Hold]:
        """Return the holds that have not lapsed."""


class Transaction(Reader, Protocol):
    """Reads and appends while no one else can write."""

    def append(self, lines: Sequence[Line], already_stored: Sequence[Line] = ()) -> None:
        """Store events durably. Call it once in a transaction, also when there are none.

        `already_stored` are the events of an unconfirmed commit that proved to have succeeded.
        """

    def set_holds(self, holds: Sequence[Hold]) -> None:
        """Have `append` replace all holds with these, once the events are stored."""


class Feed(Protocol):
    """Keeps a place among a store's events."""

    def read(self) -> Iterator[Event]:
        """Yield the events that no earlier call has yielded, also if that call failed."""


class Store(Reader, Protocol):
    """Holds one budget. Reading it takes no lock and changes no file."""

    def transaction(self) -> AbstractContextManager[Transaction]:
        """Give exclusive access to the budget, after a bounded wait."""

    def events(self, wanted: EventFilter, containing: str = "") -> Iterator[Event]:
        """Yield the selected events in the order in which they were stored.

        Lines without the text `containing` are passed over unparsed, which is much faster.
        """

    def rolled_up(self, query: RollupQuery, wanted: EventFilter) -> RolledUp:
        """Return the rows of a roll-up, and those of the wanted events that it lacks."""

    def feed(self, wanted: EventFilter) -> Feed:
        """Return a feed of the selected events, which begins with the oldest."""

    def ledgers(self) -> AllLedgers:
        """Return the ledger of every change."""

    def latest_session(self, change: str | None) -> str | None:
        """Return the session that last spent on a change, or on any change with None."""
