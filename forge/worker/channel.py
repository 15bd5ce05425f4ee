"""What a client and the worker say to each other.

1. The worker sends the id of the process that will make the call.
2. The client sends its `WorkerRequest`.
3. That process sends `DEADLINE` if it needs more time, and `OUTPUT` when it must know that its
   output has been printed. The client confirms each `OUTPUT`.
4. It ends with `EXIT`.

Both ends are one user's copy of one Python, so `marshal` is safe, and it needs no import.
"""

import _socket
import marshal
import time

from forge.worker.address import is_suspended

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

DEADLINE, OUTPUT, EXIT = "deadline", "output", "exit"
_POLL_SECONDS = 0.1
_SIZE_BYTES = 4


class WorkerRequest:
    """Holds all that a command would take from its own process."""

    argv: list[str]
    stdin: bytes
    env: dict[bytes, bytes]
    folder: str
    umask: int
    #: Those of stdout and stderr.
    encodings: tuple[str, str]
    #: A time on the monotonic clock, which all processes share.
    deadline: float | None
    call_id: tuple[float, int]


class Channel:
    """Carries messages over a connection. It raises `OSError` if the other end fails."""

    def __init__(self, connection: _socket.socket, seconds: float) -> None:
        connection.settimeout(_POLL_SECONDS)
        self._connection, self._received = connection, bytearray()
        #: When a wait raises `TimeoutError`, on the monotonic clock.
        self.give_up_at = time.monotonic() + seconds
        #: A wait ends sooner if one of these processes is suspended.
        self.watched: list[int] = []

    def send(self, message: "Any") -> None:
        """Send plain data."""
        content = marshal.dumps(message)
        unsent = memoryview(len(content).to_bytes(_SIZE_BYTES) + content)
        while unsent:
            try:
                unsent = unsent[self._connection.send(unsent, _socket.MSG_NOSIGNAL) :]
            except TimeoutError:
                self._check_patience()

    def receive(self) -> "Any":
        """Return the next message."""
        return marshal.loads(self._take(int.from_bytes(self._take(_SIZE_BYTES))))

    def _take(self, size: int) -> bytearray:
        while len(self._received) < size:
            try:
                more = self._connection.recv(65536)
            except TimeoutError:
                self._check_patience()
                continue
            if not more:
                raise ConnectionResetError("the other end has closed the connection")
            self._received += more
        taken = self._received[:size]
        del self._received[:size]
        return taken

    def _check_patience(self) -> None:
        if time.monotonic() > self.give_up_at or any(map(is_suspended, self.watched)):
            raise TimeoutError("the other end does not answer")
