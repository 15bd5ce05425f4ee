"""Passes stored events on to those who consume them: stderr and the webhook."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, Self

from forge.core.context import Context
from forge.core.events import ALERTS, Event, Line


class Addresses(NamedTuple):
    """Where one budget's alerts go. The addresses are secrets, so only `source` is ever shown."""

    urls: tuple[str, ...]
    source: str


class Outlet:
    """Collects lines as they are stored, and publishes them when its `with` block ends.

    Open it before taking any lock, so that a slow receiver holds up no other writer.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._lines: list[Line] = []
        self._alerts: list[tuple[Event, Addresses]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._mirror_to_stderr()
        if self._alerts:
            from forge.timeline.webhook import post_alerts

            posts = [(url, alert, to.source) for alert, to in self._alerts for url in to.urls]
            post_alerts(posts, self._context)

    def add(self, lines: Sequence[Line], addresses: Addresses) -> None:
        """Take lines that a store now holds, and the addresses for the alerts among them."""
        self._lines += lines
        if addresses.urls:
            self._alerts += [(event, addresses) for event, _ in lines if event["event"] in ALERTS]

    def _mirror_to_stderr(self) -> None:
        stderr = self._context.stderr
        if stderr and self._context.env.get("FORGE_LOG", "").lower() == "stderr":
            with suppress(OSError):
                stderr.write("".join(f"{line.text}\n" for line in self._lines))
