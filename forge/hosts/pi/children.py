"""Tells whether the usage that an extension reports is that of the pi processes which it started.

Nothing in a report names them, but its figures are the sum of theirs.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from forge.core.responses import Usage, total_usage

#: Only this many of a session's latest children are compared with a report.
MAX_CHILDREN = 64

_Child = TypeVar("_Child")


def adding_up_to(reported: Usage, totals: Mapping[_Child, Sequence[int]]) -> list[_Child]:
    """Return the children, one after another, that have together used just what is reported."""
    children = list(totals)
    for start in reversed(range(len(children))):
        used = Usage()
        for end in range(start, len(children)):
            used = total_usage((used, Usage(*totals[children[end]])))
            if used[:4] == reported[:4]:  # A report need not say how long its cache writes last.
                return children[start : end + 1]
    return []


def logs_of_children(log: Path, asked_at: str, reported_at: str) -> list[Path]:
    """Return the logs in a session's own folder, and those begun beside it during a tool call."""
    since, until = (each[:19].replace(":", "-") for each in (asked_at, reported_at))
    # A log's name begins with its time.
    later = (each for each in log.parent.glob("*.jsonl") if each.name > log.name)
    beside = [each for each in later if since <= each.name[:19] <= until]
    inside = sorted(log.with_suffix("").rglob("*.jsonl"), key=lambda each: each.stat().st_mtime)
    return [*inside, *sorted(beside)][-MAX_CHILDREN:]
