"""The file through which hooks and records tell `forge budget run` what they have judged.

`run` cannot otherwise know their sessions, or ceilings that were given to them alone.
"""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from forge.core.verdict import Judgement

VARIABLE = "FORGE_RUN_FILE"


class Report(NamedTuple):
    root: str | None
    change: str | None
    session: str | None
    #: Each crossed ceiling from a flag or a variable: its key, amount and source.
    ceilings: Sequence[tuple[str, int, str]] = ()
    #: The rest is from hooks only.
    host: str | None = None
    stopped: bool = False
    #: Why there was no verdict, if the agent was stopped for that.
    fault: str | None = None
    notes: Sequence[str] = ()


def report_of(root: os.PathLike[str], judgement: Judgement, session: str | None) -> Report:
    crossed = [each.limit for each in judgement.having("exceeded")]
    given = [(x.key, x.amount, x.source) for x in crossed if x.layer in ("flag", "environment")]
    return Report(os.fspath(root), judgement.change, session, given)


def send(report: Report) -> None:
    if path := os.environ.get(VARIABLE):
        with suppress(OSError):  # a hook may outlive its run
            descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
            os.write(descriptor, f"{json.dumps(report)}\n".encode())
            os.close(descriptor)


class Inbox:
    def __init__(self, path: str) -> None:
        self.path, self._offset = path, 0

    def new_reports(self) -> list[Report]:
        reports = []
        with suppress(OSError), open(self.path, "rb") as file:
            file.seek(self._offset)
            for line in file:
                if line.endswith(b"\n"):
                    self._offset += len(line)
                    with suppress(ValueError, TypeError):
                        reports.append(Report(*json.loads(line)))
        return reports
