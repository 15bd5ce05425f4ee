"""Turns what a host logged into entries, one for each response or tool call."""

from collections.abc import Mapping

from forge.core import clock
from forge.core.entries import Entry, Identity, label, new_id
from forge.core.responses import Response
from forge.core.spend import updated_usage
from forge.hosts.base import Logged


class Collector:
    """Gathers logged items, and merges the rows that describe the same response."""

    def __init__(self, host: str, actor: str | None = None) -> None:
        self._host, self._actor = host, actor
        self._entries: dict[tuple[str, object], Entry] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, item: Logged, session: object, place: Mapping[str, str] | None = None) -> None:
        """Add an item that belongs to a session. `place` has labels that name its project."""
        if item.response and not any(item.response.usage):
            return
        name = str(item.key), str(item.timestamp) if item.shares_key or item.may_share_key else None
        earlier = self._entries.get(name)
        if earlier is None:
            self._entries[name] = entry = entry_for(item, self._host, session)
            if self._actor:
                entry.labels["actor"] = self._actor
            entry.labels.update({name: label(text) for name, text in (place or {}).items()})
        elif earlier.response and item.response:
            merged = _merged(earlier.response, item.response, final=item.final)
            is_final = earlier.is_final or item.final
            self._entries[name] = earlier._replace(response=merged, is_final=is_final)

    def take(self) -> list[Entry]:
        """Return the entries gathered so far, and start empty again."""
        entries, self._entries = list(self._entries.values()), {}
        return entries


def entry_for(item: Logged, host: str, session: object) -> Entry:
    """Return the entry that counts one logged item."""
    labels = {"host": host, "key": label(item.key)}
    if session:
        labels["session"] = label(session)
    if item.agent:
        labels["agent"] = str(item.agent)
    spent_at = clock.restamp(item.timestamp)
    identity: Identity = "key"
    if spent_at and (item.shares_key or item.may_share_key):
        identity = "time" if item.shares_key else "origin"
    response = item.response
    if not response:
        labels["tool"] = str(item.tool)
        return Entry(new_id(), labels, tool_calls=1, spent_at=spent_at, identity=identity)
    if (model := label(response.model)) != response.model:
        response = response._replace(model=model)
    return Entry(
        new_id(),
        labels,
        usd_nanos=None,
        response=response,
        spent_at=spent_at,
        identity=identity,
        is_final=item.final,
    )


def _merged(earlier: Response, later: Response, *, final: bool) -> Response:
    usage = updated_usage(earlier.usage, later.usage, final=final)
    fuller = (
        later if usage == later.usage or later.usage.tokens() > earlier.usage.tokens() else earlier
    )
    return fuller._replace(model=earlier.model, usage=usage)
