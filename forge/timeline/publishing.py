"""Passes stored events on to stderr, and alerts to their addresses, which no note ever shows."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, Self

from forge.core.context import Context
from forge.core.events import ALERTS, EXCEEDED, GRANT, TRIPPED, WARNING, Event, Line
from forge.core.text import printable


class Addresses(NamedTuple):
    """Where one budget's alerts go. The addresses are secrets, so only `source` is ever shown."""

    urls: tuple[str, ...]
    source: str


class Publisher:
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
            posts = [(url, alert, to.source) for alert, to in self._alerts for url in to.urls]
            _post_alerts(posts, self._context)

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


_HEADINGS = {
    WARNING: "Budget warning",
    EXCEEDED: "BUDGET EXCEEDED",
    GRANT: "Budget grant",
    TRIPPED: "BREAKER TRIPPED",
}
DEADLINE_SECONDS = 2.0
#: A hook that is short of time still gives its alert this long.
_LEAST_SECONDS = 0.4


def _post_alerts(posts: Sequence[tuple[str, Event, str]], context: Context) -> None:
    """Post alerts, each with its address and that address's source. A failure only adds a note."""
    import threading

    seconds = max(_LEAST_SECONDS, context.seconds_left(DEADLINE_SECONDS))
    deadline = time.monotonic() + seconds
    failures: list[str | None] = ["no answer in time"] * len(posts)

    def send(number: int) -> None:
        url, alert, _ = posts[number]
        failures[number] = _post(url, alert, seconds)

    # Threads are used because a socket timeout bounds neither name lookup nor a slow answer.
    senders = [threading.Thread(target=send, args=[n], daemon=True) for n in range(len(posts))]
    for sender in senders:
        sender.start()
    for sender in senders:
        sender.join(deadline - time.monotonic())
    for (_, _, source), failure in zip(posts, list(failures), strict=True):
        if failure:
            context.note(f"an alert was not posted ({failure}). Check {source}")


def _post(url: str, alert: Event, seconds: float) -> str | None:
    """Post one alert, and return why that failed, if it did."""
    import html
    from base64 import b64encode
    from urllib import error, parse, request

    heading = _HEADINGS[alert["event"]]
    text = f"{heading} in {alert['project']}, change {alert['change']}: {alert['message']}"
    # Escaped as Slack asks, so that a branch named <!channel> pings nobody.
    body = {"text": html.escape(printable(text), quote=False), "mrkdwn": False, "forge": alert}
    opener = request.OpenerDirector()  # It follows no redirect, which would drop the body.
    for handler in (request.ProxyHandler, request.HTTPHandler, request.HTTPSHandler):
        opener.add_handler(handler())
    try:
        parts, headers = parse.urlsplit(url), {"Content-Type": "application/json"}
        login, _, host = parts.netloc.rpartition("@")
        if login:
            headers["Authorization"] = f"Basic {b64encode(parse.unquote_to_bytes(login)).decode()}"
        url = parts._replace(netloc=host).geturl()
        message = request.Request(url, json.dumps(body).encode(), headers)
        if message.type not in ("http", "https"):
            return "it is not an http or https URL"
        with opener.open(message, timeout=seconds) as answer:
            return None if 200 <= answer.status < 300 else f"HTTP {answer.status}"
    except Exception as failure:
        cause = failure.reason if isinstance(failure, error.URLError) else failure
        return type(cause).__name__
