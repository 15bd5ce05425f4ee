"""The worker's child processes. Each makes one call at a time, so a slow call holds up no other.

For that call it takes on the caller's folder, environment and umask. So libpq, proxies, git and
relative paths behave as they would in the caller's own process.
"""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from forge.worker.channel import Channel, Request

#: Makes a call, and sends its result.
Answer = Callable[[Request, Channel], None]

_CLIENT_SECONDS = 30
#: A handler that an unusually large call has grown by this much makes room for a new one.
_MAX_GROWTH_KB = 100 * 1024


class Handler:
    """The worker's end of one child process."""

    def __init__(self, answer: Answer, not_inherited: Iterable[int]) -> None:
        """Start the process. It closes the descriptors in `not_inherited`."""
        #: Connections go down it. A byte comes back after each call, and it closes at the end.
        self.link, far_end = socket.socketpair()
        self.pid = os.fork()
        if not self.pid:
            try:
                signal.set_wakeup_fd(-1)
                for number in (signal.SIGTERM, signal.SIGCHLD):
                    signal.signal(number, signal.SIG_DFL)
                for descriptor in (self.link.fileno(), *not_inherited):
                    os.close(descriptor)
                _answer_calls(far_end, answer)
            finally:
                os._exit(0)
        far_end.close()

    def fileno(self) -> int:
        """Return the descriptor that becomes readable when a call or the process ends."""
        return self.link.fileno()

    def take(self, connection: socket.socket) -> None:
        """Tell a client which process will make its call, and pass the connection on."""
        with suppress(OSError):  # If the client has gone, the handler finds that out.
            Channel(connection, 0).send(self.pid)
        socket.send_fds(self.link, [b"."], [connection.fileno()])

    def is_ready(self) -> bool:
        """Wait for word from the process, and return whether it can take another call."""
        with suppress(OSError):
            return bool(self.link.recv(1))
        return False


def _answer_calls(link: socket.socket, answer: Answer) -> None:
    most_kb = _peak_kb() + _MAX_GROWTH_KB
    while descriptors := socket.recv_fds(link, 1, 1)[1]:
        os.set_inheritable(descriptors[0], False)
        with socket.socket(fileno=descriptors[0]) as connection, suppress(OSError):
            channel, request = Channel(connection, _CLIENT_SECONDS), Request()
            vars(request).update(channel.receive())
            _become_caller(request)
            answer(request, channel)
        os.chdir("/")  # A folder that is in use cannot be unmounted.
        # A late webhook or connection must not run on in the next caller's environment.
        if threading.active_count() > 1 or _peak_kb() > most_kb:
            return
        link.send(b".")


def _become_caller(request: Request) -> None:
    os.chdir(request.folder)
    os.umask(request.umask)
    present = dict(os.environb)
    if present != request.env:
        for name in present.keys() - request.env.keys():
            del os.environb[name]
        os.environb.update(request.env.items() - present.items())
        time.tzset()


def _peak_kb() -> int:
    import resource  # Windows lacks it.

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
