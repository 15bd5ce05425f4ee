"""Passes a call to the worker, and keeps what is needed to make it again if that fails."""

import _socket
import sys
import time

from forge import timeouts
from forge.worker import address
from forge.worker.address import environment, os
from forge.worker.channel import DEADLINE, EXIT, OUTPUT, Channel, WorkerRequest

#: This is a hook's own limit, which the client cannot afford to import.
MAX_HOOK_BYTES = 64 * 1024 * 1024
#: A prompt may leave stdin open and send nothing, so a status is waited for only this long.
_STATUS_WAIT_SECONDS = 0.1
MAX_STATUS_BYTES = 1024 * 1024


class Call:
    """One run of the command line. If the worker does not finish it, this says how far it came."""

    def __init__(self, argv: list[str]) -> None:
        self.argv, self.id = argv, (time.time(), int.from_bytes(os.urandom(7)))
        #: The input, once it has been read.
        self.stdin: bytes | None = None
        self.deadline: float | None = None
        #: Whether the worker has been given the call, and so may have stored its spend.
        self.was_sent = False
        #: Whether the reply has been printed, so that only what follows it is left to do.
        self.has_replied = False
        self._is_hook = argv[:2] == ["hooks", "run"] and len(argv) == 3 and argv[2].isalpha()

    def exit_through_worker(self) -> None:
        """Have the worker make the call, and end this process. Return if that did not work."""
        rights = self._suits_worker() and not address.why_off() and address.own_confinement()
        if not rights:
            return
        place, connection = address.address_for(rights), None
        try:
            self._read_input()
            connection = place.connect()
        except OSError:
            pass
        if connection:
            self._exit_through(connection, rights)
        if self._is_hook:
            from forge.worker.control import start_if_missing

            # If many hooks come at once and each loads Forge itself, they overload the machine.
            if start_if_missing(place) and not connection:
                connection = timeouts.wait_until(place.connect, timeouts.WORKER_START_SECONDS, 0.03)
                if connection:
                    self._exit_through(connection, rights)

    def ask(self, connection: _socket.socket, rights: str) -> int:
        """Have a worker make the call, print its output, and return the exit code.

        After an `OSError`, nothing is left running that could still make the call.
        """
        worker, request = address.peer_of(connection), self._request()
        if not worker or address.confinement(worker) != rights:
            raise ConnectionRefusedError("the socket is not that of this user's worker")
        channel = Channel(connection, timeouts.WORKER_GREETING_SECONDS)
        channel.watched.append(worker)
        handler = None
        try:
            handler = channel.receive()
            channel.watched.append(handler)
            latest = self.deadline or time.monotonic() + timeouts.COMMAND_SECONDS
            channel.give_up_at = latest + timeouts.CLIENT_GRACE_SECONDS
            self.was_sent = True
            channel.send(vars(request))
            return self._follow(channel)
        except (TimeoutError, KeyboardInterrupt):
            if handler:
                address.kill(handler)
            if address.is_suspended(worker):
                address.kill(worker)
            raise

    def _exit_through(self, connection: _socket.socket, rights: str) -> None:
        try:
            os._exit(self.ask(connection, rights))  # Shutting Python down takes 2 ms.
        except OSError:
            pass
        finally:
            connection.close()

    def _suits_worker(self) -> bool:
        if not (sys.stdin and sys.stdout and sys.stderr):
            return False
        if self._is_hook:
            return not sys.stdin.isatty()
        if any(word.startswith("--response") for word in self.argv):
            return False  # It may name a pipe that only this process can read.
        is_budget = self.argv[:2] in (["budget", "record"], ["budget", "check"])
        return is_budget or self.argv == ["statusline"]

    def _read_input(self) -> None:
        if self._is_hook:
            self.deadline = time.monotonic() + timeouts.HOOK_SECONDS
            self.stdin = sys.stdin.buffer.read(MAX_HOOK_BYTES + 1)
        elif self.argv == ["statusline"] and not sys.stdin.isatty():
            self.stdin = available_status(sys.stdin.fileno())

    def _request(self) -> WorkerRequest:
        request = WorkerRequest()
        request.argv, request.stdin = self.argv, self.stdin or b""
        request.env, request.folder = environment, os.getcwd()
        request.umask = os.umask(0o077)
        os.umask(request.umask)
        request.encodings = sys.stdout.encoding, sys.stderr.encoding
        request.deadline, request.call_id = self.deadline, self.id
        return request

    def _follow(self, channel: Channel) -> int:
        while True:
            kind, *fields = channel.receive()
            if kind == DEADLINE:
                channel.give_up_at = fields[0] + timeouts.CLIENT_GRACE_SECONDS
            elif kind == OUTPUT:
                _print(*fields)
                self.has_replied = True
                try:
                    channel.send(None)
                except BrokenPipeError:  # This process was slow, and the worker has gone on.
                    pass
            elif kind == EXIT:
                _print(*fields[1:])
                return int(fields[0])


def available_status(descriptor: int) -> bytes:
    """Return the input of a status line, without waiting for its end."""
    import select

    content = b""
    while (
        len(content) < MAX_STATUS_BYTES
        and select.select([descriptor], [], [], _STATUS_WAIT_SECONDS)[0]
    ):
        more = os.read(descriptor, MAX_STATUS_BYTES)
        if not more:
            break
        content += more
    return content


def _print(stdout: bytes, stderr: bytes) -> None:
    """Print the worker's output. A verdict stands even if that fails."""
    failure = _write(1, stdout)
    if failure and not isinstance(failure, BrokenPipeError):
        stderr += f"forge: the verdict could not be printed: {failure.strerror}\n".encode()
    _write(2, stderr)


def _write(descriptor: int, content: bytes) -> OSError | None:
    try:
        while content:
            content = content[os.write(descriptor, content) :]
    except OSError as error:
        return error
    return None
