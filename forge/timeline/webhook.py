"""Posts alerts to `FORGE_WEBHOOK_URL`. The URL is a secret, so no note holds it."""

import html
import json
import threading
import time
from base64 import b64encode
from collections.abc import Sequence

from forge.core.context import Context
from forge.core.events import EXCEEDED, GRANT, TRIPPED, WARNING, Event
from forge.core.text import printable

_HEADINGS = {
    WARNING: "Budget warning",
    EXCEEDED: "BUDGET EXCEEDED",
    GRANT: "Budget grant",
    TRIPPED: "BREAKER TRIPPED",
}
DEADLINE_SECONDS = 2.0
#: A hook that is short of time still gives its alert this long.
_LEAST_SECONDS = 0.4


def post_alerts(url: str, alerts: Sequence[Event], context: Context) -> None:
    """Post each alert to the webhook, within a deadline. A failure only adds a note."""
    seconds = max(_LEAST_SECONDS, context.seconds_left(DEADLINE_SECONDS))
    deadline = time.monotonic() + seconds
    outcomes: list[str | None] = []

    def send(alert: Event) -> None:
        outcomes.append(_post(url, alert, seconds))

    # Threads are used because a socket timeout bounds neither name lookup nor a slow answer.
    senders = [threading.Thread(target=send, args=[alert], daemon=True) for alert in alerts]
    for sender in senders:
        sender.start()
    for sender in senders:
        sender.join(deadline - time.monotonic())
    late = "no answer in time" if len(outcomes) < len(alerts) else None
    if failure := next(filter(None, outcomes), late):
        context.note(f"an alert was not posted ({failure}). Check FORGE_WEBHOOK_URL")


def _post(url: str, alert: Event, seconds: float) -> str | None:
    """Post one alert, and return why that failed, if it did."""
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
