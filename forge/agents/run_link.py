"""The file through which hooks tell `forge budget run` about their sessions.

`run` cannot otherwise know a session, and so could not see a `[session]` ceiling stop it.
"""

import json
import os
from contextlib import suppress
from typing import NamedTuple

VARIABLE = "FORGE_RUN_FILE"


class Report(NamedTuple):
    host: str
    session: str | None
    stopped: bool
    #: Why there was no verdict, if the agent was stopped for that.
    fault: str | None
    notes: list[str]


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
