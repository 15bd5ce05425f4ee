"""Passes stored events on to those who consume them: stderr and the webhook."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from forge.core.context import Context
from forge.core.events import ALERTS, Line


class Outlet:
    """Collects lines as they are stored, and publishes them when its `with` block ends.

    Open it before taking any lock, so that a slow receiver holds up no other writer.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._lines: list[Line] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._mirror_to_stderr()
        alerts = [line.event for line in self._lines if line.event["event"] in ALERTS]
        url = self._context.env.get("FORGE_WEBHOOK_URL", "").strip()
        if alerts and url:
            from forge.timeline.webhook import post_alerts

            post_alerts(url, alerts, self._context)

    def add(self, lines: Iterable[Line]) -> None:
        """Take lines that a store now holds."""
        self._lines += lines

    def _mirror_to_stderr(self) -> None:
        stderr = self._context.stderr
        if stderr and self._context.env.get("FORGE_LOG", "").lower() == "stderr":
            with suppress(OSError):
                stderr.write("".join(f"{line.text}\n" for line in self._lines))
