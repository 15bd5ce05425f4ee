"""The worker's first process. It passes each connection to a free handler, and makes no call."""

import os
import select
import signal
import socket
import time
from contextlib import suppress

from forge.worker import control, processes
from forge.worker.address import Address
from forge.worker.handlers import Answer, Handler
from forge.worker.installation import Installation

#: With more calls than this at once, the other clients do their own work.
MAX_HANDLERS = 32
_TICK_SECONDS = 2.0
_SPARE_SECONDS = 30.0
_FINISHING_SECONDS = 10.0


class Server:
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
            caller = processes.peer_of(connection)
            if not caller or processes.confinement(caller) != self._rights:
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
        handlers, give_up_at = [*self._busy, *self._free], time.monotonic() + _FINISHING_SECONDS
        for handler in handlers:
            with suppress(OSError):
                handler.link.shutdown(socket.SHUT_WR)
        for handler in handlers:
            while select.select([handler], [], [], max(0, give_up_at - time.monotonic()))[0]:
                if not handler.is_ready():
                    break
            else:
                processes.kill(handler.pid)
