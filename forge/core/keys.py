"""The keys by which a store tells what it has already counted, logged or undone."""

import re

from forge.core.events import Event
from forge.core.text import checksum

_RANDOM_PART = re.compile(r"[0-9A-Za-z]{20}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def record_key(change: str, key: str, host: str | None) -> str:
    """Return the key that tells whether spend is already counted.

    A host's id counts once in the project, and a caller's `--id` counts once in its change.
    """
    return f"log:{host}:{key}" if host else f"id:{len(change)}:{change}:{key}"


def looks_unique(host_id: str) -> bool:
    """Return whether an id has a long random part, as providers' own ids do.

    Gateways and open models often give ids such as `Bash:0`, which every session repeats.
    """
    return _RANDOM_PART.search(host_id) is not None


def time_mark(key: str, spent_at: str) -> str:
    """Return the key that tells whether a record key has counted the spend of one moment."""
    return f"at:{key}:{spent_at}"


def model_mark(key: str, model: str) -> str:
    """Return the key that tells whether a caller's `--id` was used for a model."""
    return f"model:{checksum(model)}:{key}"


def void_key(event_id: str) -> str:
    """Return the key that tells whether an event has been voided."""
    return f"void:{event_id}"


def estimate_key(model: str) -> str:
    """Return the key that tells whether a model has been priced by estimate."""
    return f"estimate:{model}"


def alert_key(alert: Event) -> str:
    """Return the key that tells whether a warning or a crossing has been logged."""
    change = alert["change"] if alert["scope"] == "change" else ""
    return "alert:{event}:{scope}:{period}:{measure}:{limit}:".format_map(alert) + change
