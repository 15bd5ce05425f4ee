"""Sends one message to one address. An address is a secret, so no failure repeats it."""

import html
import json
import threading
from base64 import b64encode
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple
from urllib import error, parse, request

from forge.core import events
from forge.core.events import Event
from forge.core.text import printable

SECONDS = 10.0
TEST = "alert.test"
#: The gravest comes first.
_HEADINGS = {
    events.EXCEEDED: "BUDGET EXCEEDED",
    events.TRIPPED: "BREAKER TRIPPED",
    events.REFUSED: "Request refused",
    events.WARNING: "Budget warning",
    events.GRANT: "Budget grant",
    TEST: "Test alert",
}
_LONGEST_RETRY_SECONDS = 24 * 3600


class Failure(NamedTuple):
    """Says why a message did not arrive."""

    cause: str
    #: How many seconds the receiver has asked to be left alone.
    retry_after: float = 0


def send(address: str, alerts: Sequence[Event], *, only_web: bool) -> Failure | None:
    """Send some alerts as one message, and return why that failed, if it did."""
    alerts = sorted(alerts, key=lambda x: ([*_HEADINGS].index(x["event"]), x["message"]))
    is_web = address.lower().startswith(("http://", "https://"))
    if only_web and not is_web:
        return Failure("it is not an http or https URL")
    outcome: Future[Failure | None] = Future()

    def attempt() -> None:
        try:
            outcome.set_result((_post if is_web else _notify)(address, alerts))
        except Exception as failure:
            cause = failure.reason if isinstance(failure, error.URLError) else failure
            outcome.set_result(Failure(type(cause).__name__))

    # It takes a thread, because a socket's timeout bounds neither name lookup nor a slow answer.
    threading.Thread(target=attempt, daemon=True).start()
    try:
        return outcome.result(SECONDS)
    except TimeoutError:
        return Failure("no answer in time")


def _text(alerts: Sequence[Event]) -> str:
    lines = (
        f"{_HEADINGS[alert['event']]} in {alert['project']}, change {alert['change']}: "
        f"{alert['message']}{' (' + alert['reason'] + ')' if alert.get('reason') else ''}"
        for alert in alerts
    )
    # A space of no width keeps a chat from seeing a mention or a link.
    return "\n".join(map(printable, lines)).replace("@", "@\u200b").replace("](", "]\u200b(")


def _post(url: str, alerts: Sequence[Event]) -> Failure | None:
    # Escaped as Slack asks, so that a branch named <!channel> pings nobody.
    text = html.escape(_text(alerts), quote=False)
    body = {"text": text, "mrkdwn": False, "forge": alerts[0], "forge_events": alerts}
    opener = request.OpenerDirector()  # It follows no redirect, which would drop the body.
    for handler in (request.ProxyHandler, request.HTTPHandler, request.HTTPSHandler):
        opener.add_handler(handler())
    parts, headers = parse.urlsplit(url), {"Content-Type": "application/json"}
    login, _, host = parts.netloc.rpartition("@")
    if login:
        headers["Authorization"] = f"Basic {b64encode(parse.unquote_to_bytes(login)).decode()}"
    url = parts._replace(netloc=host).geturl()
    message = request.Request(url, json.dumps(body).encode(), headers)
    with opener.open(message, timeout=SECONDS) as answer:
        if 200 <= answer.status < 300:
            return None
        return Failure(f"HTTP {answer.status}", _seconds(answer.headers.get("Retry-After", "")))


def _seconds(retry_after: str) -> float:
    """The header holds a number of seconds, or a date."""
    seconds = 0.0
    with suppress(ValueError, TypeError, OverflowError):
        seconds = (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    with suppress(ValueError):
        seconds = float(retry_after)
    return min(seconds, _LONGEST_RETRY_SECONDS) if seconds > 0 else 0


def _notify(address: str, alerts: Sequence[Event]) -> Failure | None:
    try:
        import apprise
    except ImportError:
        return Failure(
            "it needs the extra forge-budget[alerts], or: pipx inject forge-budget apprise"
        )
    service = apprise.Apprise()
    if not service.add(address):
        return Failure("Apprise cannot use it")
    # Apprise turns <!channel> back into a mention, also after it has been escaped.
    text = _text(alerts).translate({ord("<"): 0x2039, ord(">"): 0x203A, ord("&"): "&\u200b"})
    is_sent = service.notify(text, title="Forge", body_format=apprise.NotifyFormat.TEXT)
    return None if is_sent else Failure("its service did not take the message")
