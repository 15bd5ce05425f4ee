"""Turns what a host logged into entries, one for each response or tool call."""

from forge.core import clock
from forge.core.entries import Entry, label, new_id
from forge.hosts.usage import Logged


class Collector:
    """Gathers logged items, and merges the rows that describe the same response."""

    def __init__(self, host: str, *, live: bool = False) -> None:
        """Start empty. The calls of a `live` session stop counting once it is over budget."""
        self._host, self._live = host, live
        self._entries: dict[object, Entry] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, item: Logged, session: object) -> None:
        """Add an item that belongs to a session."""
        key, response = str(item.key), item.response
        if earlier := self._entries.get(key):
            # Rows repeat a response, and a later one may know more of its usage.
            if response and earlier.response and response.usage != earlier.response.usage:
                fuller = max(earlier.response, response, key=lambda each: each.usage.tokens())
                usage = response.usage.at_least(earlier.response.usage)
                fuller = fuller._replace(model=earlier.response.model, usage=usage)
                self._entries[key] = earlier._replace(response=fuller)
            return
        if response and not any(response.usage):
            return
        spent_at = clock.restamp(item.timestamp)
        labels = {"host": self._host, "key": label(key)}
        if session:
            labels["session"] = label(session)
        if item.agent:
            labels["agent"] = str(item.agent)
        if response:
            response = response._replace(model=label(response.model))
            self._entries[key] = Entry(
                new_id(), labels, usd_nanos=None, response=response, spent_at=spent_at
            )
        else:
            labels["tool"] = str(item.tool)
            self._entries[key] = Entry(
                new_id(), labels, tool_calls=1, spent_at=spent_at, needs_admission=self._live
            )

    def take(self) -> list[Entry]:
        """Return the entries gathered so far, and start empty again."""
        entries, self._entries = list(self._entries.values()), {}
        return entries
