"""Passes stored events on to stderr, and starts whatever must wait until no lock is held."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

from forge.core.context import Context
from forge.core.events import Line


class Publisher:
    """Collects lines as they are stored, and publishes them when its `with` block ends.

    Open it before taking any lock, so that publishing holds up no other writer.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._lines: list[Line] = []
        #: What to call at the end.
        self.afterwards: list[Callable[[], None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        stderr = self._context.stderr
        if stderr and self._context.env.get("FORGE_LOG", "").lower() == "stderr":
            with suppress(OSError):
                stderr.write("".join(f"{line.text}\n" for line in self._lines))
        for step in self.afterwards:
            step()

    def add(self, lines: Sequence[Line]) -> None:
        """Take lines that a store now holds."""
        self._lines += lines
