"""The worker's processes. The first passes each connection to a free handler, and makes no call.

Each handler is a child process of its own, so a slow call holds up no other.
"""

import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from forge.files import file_version
from forge.pricing.cache import catalog_files
from forge.timeouts import COMMAND_SECONDS, WORKER_FINISH_SECONDS
from forge.worker import address, control
from forge.worker.address import PACKAGE, Address
from forge.worker.channel import Channel, WorkerRequest

#: Makes a call, and sends its result.
Answer = Callable[[WorkerRequest, Channel], None]

#: A handler that an unusually large call has grown by this much makes room for a new one.
_MAX_GROWTH_KB = 100 * 1024
#: With more calls than this at once, the other clients do their own work.
MAX_HANDLERS = 32
_TICK_SECONDS = 2.0
_SPARE_SECONDS = 30.0


class Installation:
    """Notices that the code on disk is no longer the code that the worker has loaded."""

    def __init__(self) -> None:
        library = find_spec("structlog")
        libraries = Path(library.origin or "").parents[1] if library else PACKAGE
        # Installing anything changes the libraries' folder, and installing Forge its every file.
        self._landmarks = [str(libraries), f"{PACKAGE}/version.py", *catalog_files()]
        self._sources = [str(path) for path in Path(PACKAGE).rglob("*.py")]
        self._installed = _versions(self._landmarks)
        self._written = _versions(self._sources)

    def was_upgraded(self) -> bool:
        """Return whether a package has been installed. This is quick enough for every call."""
        return _versions(self._landmarks) != self._installed

    def was_edited(self) -> bool:
        """Return whether any of Forge's source has changed, as it does in a checkout."""
        return _versions(self._sources) != self._written


def _versions(paths: list[str]) -> list[tuple[int, ...]]:
    return [*map(file_version, paths)]


class Handler:
    """The worker's end of one child process, which makes one call at a time."""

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
            channel, request = Channel(connection, COMMAND_SECONDS), WorkerRequest()
            vars(request).update(channel.receive())
            _become_caller(request)
            answer(request, channel)
        os.chdir("/")  # A folder that is in use cannot be unmounted.
        # A late webhook or connection must not run on in the next caller's environment.
        if threading.active_count() > 1 or _peak_kb() > most_kb:
            return
        link.send(b".")


def _become_caller(request: WorkerRequest) -> None:
    """Make libpq, proxies, git and relative paths behave as in the caller's own process."""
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


class WorkerServer:
    """Listens at one address until it is idle, out of date or told to stop."""

    def __init__(
        self, address: Address, lock: int, rights: str, installation: Installation, answer: Answer
    ) -> None:
        """Begin to listen. `lock` is the descriptor that holds the address's lock."""
        self._address, self._lock, self._rights = address, lock, rights
        self._installation, self._answer = installation, answer
        self._busy: list[Handler] = []
        #: Each free handler, and since when. The last has the warmest caches.
        self._free: dict[Handler, float] = {}
        self._is_ending = False
        signal.signal(signal.SIGTERM, self._end_soon)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        self._alarm, self._alarm_sender = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._alarm_sender)
        with suppress(FileNotFoundError):
            os.unlink(address.socket_path)
        self._listener = socket.socket(socket.AF_UNIX)
        address.bind(self._listener)
        os.chmod(address.socket_path, 0o600)
        self._listener.listen(256)
        self._socket_file = os.stat(address.socket_path)

    def run(self, idle_seconds: float) -> None:
        """Serve calls. Before returning, let those that have begun finish."""
        last_call = last_tick = time.monotonic()
        try:
            while not self._is_ending:
                sources: list[int | socket.socket | Handler] = [self._alarm, self._listener]
                sources += [*self._busy, *self._free]
                ready = select.select(sources, [], [], min(_TICK_SECONDS, idle_seconds))[0]
                now = time.monotonic()
                for handler in [each for each in ready if isinstance(each, Handler)]:
                    self._hear_from(handler)
                if self._listener in ready:
                    self._accept()
                    last_call = now
                if now - last_tick >= _TICK_SECONDS:
                    self._tidy(now)
                    last_tick = now
                self._is_ending |= now - last_call >= idle_seconds and not self._busy
        finally:
            self._leave_address()
            self._finish()

    def _end_soon(self, *signal_details: object) -> None:
        self._is_ending = True

    def _accept(self) -> None:
        with suppress(OSError), self._listener.accept()[0] as connection:
            caller = address.peer_of(connection)
            if not caller or address.confinement(caller) != self._rights:
                return
            if self._installation.was_upgraded():
                # The address is freed first, so that this very client can start a new worker.
                self._leave_address()
            elif self._free or len(self._busy) < MAX_HANDLERS:
                handler = self._free.popitem()[0] if self._free else self._new_handler(connection)
                self._busy.append(handler)
                handler.take(connection)

    def _new_handler(self, connection: socket.socket) -> Handler:
        others = [self._listener, connection, *(each.link for each in (*self._busy, *self._free))]
        own = (self._lock, self._alarm, self._alarm_sender)
        return Handler(self._answer, [*own, *(each.fileno() for each in others)])

    def _hear_from(self, handler: Handler) -> None:
        if handler in self._busy:
            self._busy.remove(handler)
        if handler.is_ready():
            self._free[handler] = time.monotonic()
        else:
            self._free.pop(handler, None)
            handler.link.close()

    def _tidy(self, now: float) -> None:
        for handler, since in list(self._free.items())[:-1]:
            if now - since > _SPARE_SECONDS:
                del self._free[handler]
                handler.link.close()
        self._is_ending |= not self._has_address() or self._installation.was_edited()

    def _has_address(self) -> bool:
        with suppress(OSError):
            return os.path.samestat(self._socket_file, os.stat(self._address.socket_path))
        return False

    def _leave_address(self) -> None:
        self._is_ending = True
        if self._listener.fileno() >= 0:
            if self._has_address():
                control.remove_files(self._address)
            self._listener.close()
            os.close(self._lock)

    def _finish(self) -> None:
        handlers, give_up_at = [*self._busy, *self._free], time.monotonic() + WORKER_FINISH_SECONDS
        for handler in handlers:
            with suppress(OSError):
                handler.link.shutdown(socket.SHUT_WR)
        for handler in handlers:
            while select.select([handler], [], [], max(0, give_up_at - time.monotonic()))[0]:
                if not handler.is_ready():
                    break
            else:
                address.kill(handler.pid)
