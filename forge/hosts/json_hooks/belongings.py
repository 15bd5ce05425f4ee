"""Remembers what a settings file held before Forge came, where that looks like Forge's own."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from forge import files
from forge.hosts.installer import Memo
from forge.hosts.json_hooks.settings import MAX_SETTINGS_BYTES, Settings


class Belongings(NamedTuple):
    """What `uninstall` must leave in a file, although `install` would have written it too."""

    rules: tuple[str, ...] = ()
    #: The sections that were there but empty, such as "/hooks/Stop". The whole file is "".
    empty_sections: tuple[str, ...] = ()

    @classmethod
    def read(cls, memo: Path) -> "Belongings":
        """Return what a memo lists. One that is missing or damaged lists nothing."""
        with suppress(OSError, ValueError, TypeError):
            rules, sections = json.loads(files.read_bytes(memo, MAX_SETTINGS_BYTES) or b"")
            return cls(tuple(rules), tuple(sections))
        return cls()

    def plan_saving(self, memo: Path) -> list[Memo]:
        """Return the edit that makes a memo list these, if one is needed."""
        if self == self.read(memo):
            return []
        return [Memo(memo, json.dumps(self) if any(self) else None)]


def empty_sections(settings: Settings, place: str = "") -> Iterator[str]:
    """Yield the place of each empty object or list that Forge might fill."""
    if not settings:
        yield place
    for key, value in settings.items():
        inner = f"{place}/{key}"
        if inner in ("/hooks", "/permissions") and isinstance(value, dict):
            yield from empty_sections(value, inner)
        elif value == [] and (place == "/hooks" or inner == "/permissions/deny"):
            yield inner
