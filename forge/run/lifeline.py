"""Ends a command's process group if Forge is killed, and so cannot end it.

This file also runs as a program of its own, so it imports only the standard library.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

_POLITE_SECONDS = 1.0


class Lifeline:
    """A small process that waits on a pipe, which the system closes when Forge dies."""

    def __init__(self) -> None:
        reader, self._writer = os.pipe()
        try:
            # In a session of its own, it outlives a signal that kills Forge's whole job.
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", __file__],
                stdin=reader,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        finally:
            os.close(reader)

    def attach(self, group: int) -> None:
        """Name the process group that must not outlive Forge."""
        os.write(self._writer, str(group).encode())

    def release(self) -> None:
        """End the waiting process, and leave the group alone."""
        self._process.kill()
        self._process.wait()
        os.close(self._writer)


def _end_group(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGTERM)
        os.killpg(group, signal.SIGCONT)
        deadline = time.monotonic() + _POLITE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.02)
            os.killpg(group, 0)
        os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    attached = sys.stdin.read()
    if attached:
        _end_group(int(attached))
