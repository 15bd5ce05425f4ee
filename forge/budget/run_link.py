"""The file through which hooks and records tell `forge budget run` what they have judged.

`run` cannot otherwise know their sessions, or ceilings that were given to them alone.
"""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from forge.core.context import Context
from forge.core.verdict import Judgement
from forge.tail import Tail

VARIABLE = "FORGE_RUN_FILE"
_MAX_REPORT_BYTES = 16 * 1024 * 1024


class Report(NamedTuple):
    """What a hook or a record inside a run tells that run."""

    root: str | None
    change: str | None
    session: str | None
    #: Each crossed ceiling from a flag or a variable: its key, amount and source.
    ceilings: Sequence[tuple[str, int, str]] = ()
    #: Only a hook names its host.
    host: str | None = None
    stopped: bool = False
    #: Why the budget could not be checked, if the agent was stopped for that.
    fault: str | None = None
    notes: Sequence[str] = ()
    #: Why the breaker stopped the agent, if it did.
    tripped: str | None = None
    #: The actor, if the caller named one.
    actor: str | None = None


def report_of(root: os.PathLike[str], judgement: Judgement, session: str | None) -> Report:
    """Return the report that describes a judgement."""
    crossed = [each.limit for each in judgement.having("exceeded")]
    given = [
        (limit.measure.key, limit.amount, limit.source)
        for limit in crossed
        if limit.layer in ("flag", "environment")
    ]
    return Report(os.fspath(root), judgement.change, session, given, tripped=judgement.tripped)


def send(report: Report, context: Context) -> None:
    """Pass a report to the run that this call is inside, if there is one."""
    if path := context.env.get(VARIABLE):
        with suppress(OSError):  # A hook may outlive its run.
            descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
            os.write(descriptor, f"{json.dumps(report)}\n".encode())
            os.close(descriptor)


class Inbox:
    """The run's end of the file."""

    def __init__(self, path: str) -> None:
        self.path, self._tail = path, Tail(Path(path))

    def new_reports(self) -> list[Report]:
        """Return the reports that have arrived since the last call."""
        reports = []
        with suppress(OSError):
            for _, _, line in self._tail.read(_MAX_REPORT_BYTES):
                with suppress(ValueError, TypeError):
                    reports.append(Report(*json.loads(line)))
        return reports
