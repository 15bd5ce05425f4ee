"""What runs in the worker: the same commands, with the client's input and output."""

import gc
import io
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module

from forge.core.context import Attempt, Context, Notes
from forge.core.errors import describe
from forge.hosts import HOSTS, host_named
from forge.worker import address, control
from forge.worker.channel import DEADLINE, EXIT, OUTPUT, Channel, WorkerRequest
from forge.worker.server import Installation, WorkerServer

#: Loading these once, before any handler is forked, is the purpose of the worker.
_PRELOADED = (
    "forge.cli.hooks_run",
    "forge.cli.budget_record",
    "forge.cli.budget_check",
    "forge.cli.statusline",
    "forge.guard",
    "forge.guard.shell",
    "forge.pricing.pricer",
    "forge.timeline.writing",
)
_CONFIRMATION_SECONDS = 2


class Caller:
    """Gives a command its client's arguments, context and input, and sends the output back."""

    def __init__(self, request: WorkerRequest, channel: Channel) -> None:
        self._channel, self._buffers = channel, (io.BytesIO(), io.BytesIO())
        self.stdout, stderr = (
            io.TextIOWrapper(buffer, encoding, write_through=True)
            for buffer, encoding in zip(self._buffers, request.encodings, strict=True)
        )
        attempt = Attempt(request.call_id, announce_deadline=self._announce_deadline)
        env = dict(os.environ)
        self.argv, self.stdin = request.argv, io.TextIOWrapper(io.BytesIO(request.stdin))
        self.context = Context(env, request.folder, stderr, Notes(), request.deadline, attempt)

    def await_reader(self) -> None:
        """Wait until the client has printed the output so far."""
        self._channel.give_up_at = time.monotonic() + _CONFIRMATION_SECONDS
        with suppress(OSError):
            self._channel.send((OUTPUT, *self._take_output()))
            self._channel.receive()

    def exit(self, status: int) -> None:
        """Send the exit code, and the rest of the output."""
        self._channel.send((EXIT, status, *self._take_output()))

    def _announce_deadline(self, deadline: float) -> None:
        with suppress(OSError):  # A client that has gone will not make the call again.
            self._channel.send((DEADLINE, deadline))

    def _take_output(self) -> list[bytes]:
        output = [buffer.getvalue() for buffer in self._buffers]
        for buffer in self._buffers:
            buffer.seek(0)
            buffer.truncate()
        return output


def serve(idle_seconds: float, execute: Callable[[Caller], int]) -> int:
    """Be the worker. `execute` runs one caller's command, and returns its exit code.

    The worker's starter gives it the lock as stdin, and reads a failure from stderr.
    """

    def answer(request: WorkerRequest, channel: Channel) -> None:
        caller = Caller(request, channel)
        caller.exit(execute(caller))

    try:
        installation, rights = Installation(), address.own_confinement() or ""
        for module in _PRELOADED:
            import_module(module)
        with suppress(Exception):  # The driver is optional, and a call that needs it says so.
            import_module("forge.store.postgres.store")
        for host in HOSTS:
            host_named(host).usage()
        gc.freeze()
        control.remove_leftovers()
        server = WorkerServer(address.address_for(rights), os.dup(0), rights, installation, answer)
    except Exception as error:
        print(describe(error), file=sys.stderr)
        return 3
    os.ftruncate(2, 0)  # A warning from a library is no failure.
    with open(os.devnull, "r+b") as nothing:
        for descriptor in (0, 2):
            os.dup2(nothing.fileno(), descriptor)
    os.chdir("/")
    server.run(idle_seconds)
    return 0
