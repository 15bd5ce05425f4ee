"""Lets readers treat an SDK's object and its JSON form alike."""

from collections.abc import Iterator, Mapping
from enum import Enum
from typing import Any

from forge.core.responses import Shares
from forge.usage.counts import count

Body = Mapping[str, Any]


class Unreadable(ValueError):
    """Says why an object cannot be priced, and what to pass instead."""


class Fields(Mapping[str, Any]):
    """Shows a mapping, a dataclass or a pydantic model as a mapping without its None values.

    Nested values are converted only when they are read, because a response can be large.
    """

    def __init__(self, source: object) -> None:
        """Show the fields of `source`, including those that its class does not declare."""
        if isinstance(source, Mapping):
            fields = dict(source)
        else:
            fields = {}
            for holder in ("__dict__", "__pydantic_extra__", "__pydantic_private__"):
                fields.update(getattr(source, holder, None) or {})
        self._fields = {name: value for name, value in fields.items() if value is not None}

    def __getitem__(self, name: str) -> Any:
        return _plain(self._fields[name])

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return repr(self._fields)


def part(body: Body, *path: str) -> Body:
    """Return the mapping at the end of a path of field names, or an empty one if there is none."""
    for name in path:
        child = body.get(name)
        body = child if isinstance(child, Mapping) else {}
    return body


def items(body: Body, name: str) -> list[Body]:
    """Return the mappings in a list field, or no mappings if the field is not a list."""
    values = body.get(name)
    if not isinstance(values, list):
        return []
    return [value for value in values if isinstance(value, Mapping)]


def first_count(body: Body, *paths: str) -> int:
    """Return the first count above zero at these dotted paths, which are names for one figure."""
    for path in paths:
        *parents, name = path.split(".")
        found = count(part(body, *parents), name)
        if found:
            return found
    return 0


def media_shares(counts: Mapping[str, int]) -> Shares:
    """Return the counts that are above zero, in the form of `Response.media`."""
    return tuple((name, tokens) for name, tokens in counts.items() if tokens)


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping) or hasattr(value, "__dict__"):
        return Fields(value)
    return value
