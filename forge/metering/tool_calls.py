"""Sees to it that a tool call counts once, though both a reply and the program may report it."""

import threading
from collections.abc import Hashable
from weakref import WeakValueDictionary

from forge.core.entries import Entry

_MOST_REMEMBERED = 10_000


class ToolCallCredit:
    """The tool calls that wrapped clients have counted, and that the program has not reported."""

    def __init__(self) -> None:
        self._calls = 0
        #: How many of them each `id` has taken, so that its retry has the same amounts.
        self._taken: dict[str, int] = {}
        self._lock = threading.Lock()

    def add(self, calls: int) -> None:
        """Note that a reply has asked for some tool calls."""
        with self._lock:
            self._calls += calls

    def beyond(self, calls: int) -> int:
        """Return how many of the calls that the program is about to make are not yet counted."""
        return max(0, calls - self._calls)

    def deduct(self, entry: Entry) -> Entry:
        """Return the program's report without the calls that are already counted."""
        key = entry.labels.get("key", "")
        with self._lock:
            taken = min(entry.tool_calls, self._taken.get(key, self._calls))
            if key not in self._taken:
                self._calls -= taken
            if key and entry.tool_calls:
                self._taken.setdefault(key, taken)
            if len(self._taken) > _MOST_REMEMBERED:
                del self._taken[next(iter(self._taken))]
        return entry._replace(tool_calls=entry.tool_calls - taken)


_credits: WeakValueDictionary[Hashable, ToolCallCredit] = WeakValueDictionary()


def credit_of(*spender: Hashable) -> ToolCallCredit:
    """Return the credit that all of one spender's `Budget` objects share."""
    return _credits.setdefault(spender, ToolCallCredit())
