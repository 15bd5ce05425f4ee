"""Turns events into lines. Importing structlog is slow, so only a writer imports this."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from structlog.processors import JSONRenderer

from forge.core.events import Event

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode
# A processor of our own, not a logger: the caller's structlog configuration stays untouched.
_renderer = JSONRenderer(serializer=lambda event, **_: _encode(event))


def render(events: Sequence[Event]) -> list[str]:
    return [str(_renderer(None, event["level"], event)) for event in events]


def echo(lines: Sequence[str]) -> None:
    """Mirror stored events to stderr, if `FORGE_LOG` asks for it."""
    if lines and os.environ.get("FORGE_LOG", "").lower() == "stderr" and sys.stderr:
        with suppress(OSError):
            sys.stderr.write("\n".join(lines) + "\n")
