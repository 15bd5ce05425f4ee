"""Turns what a host logged into entries, one for each response or tool call."""

from functools import lru_cache

from forge.core import clock
from forge.core.entries import MAX_LABEL_BYTES, Entry, new_id
from forge.core.text import clip
from forge.hosts.logs import Logged


class Collector:
    def __init__(self, host: str, *, live: bool = False) -> None:
        """A `live` session's calls stop counting once it is over budget."""
        self._host, self._live = host, live
        self._entries: dict[object, Entry] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, item: Logged, session: object) -> None:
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
        labels = {"host": self._host, "key": clip(key, MAX_LABEL_BYTES)}
        if session:
            labels["session"] = _label(str(session))
        if item.agent:
            labels["agent"] = _label(str(item.agent))
        if response:
            if (model := _label(str(response.model))) != response.model:
                response = response._replace(model=model)
            self._entries[key] = Entry(new_id(), labels, 0, None, 0, response, spent_at)
        else:
            labels["tool"] = _label(str(item.tool))
            self._entries[key] = Entry(new_id(), labels, 0, 0, 1, None, spent_at, self._live)

    def take(self) -> list[Entry]:
        entries, self._entries = list(self._entries.values()), {}
        return entries


@lru_cache(maxsize=256)
def _label(text: str) -> str:
    return clip(text, MAX_LABEL_BYTES)
