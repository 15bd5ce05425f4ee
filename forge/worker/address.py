"""Works out which worker may serve this process, and where it listens."""

import _socket
import sys

from forge.core.version import __version__
from forge.worker.system import confinement, environment, os, variable

#: The folder of Forge's package.
PACKAGE = __file__.rsplit("/", 2)[0]
#: A process reads variables that begin so only once, or keeps connections that depend on them.
_LASTING_VARIABLES = (
    *(b"HOME", b"XDG_STATE_HOME", b"LD_", b"OPENSSL_", b"PG", b"KRB5"),
    *(b"PYTHONHOME", b"PYTHONPATH", b"PYTHONUSERBASE", b"PYTHONNOUSERSITE", b"PYTHONTZPATH"),
)
_LARGE_PRIME = 2**64 - 59


class Address:
    """Names one worker's socket, and the lock that it holds while it lives."""

    def __init__(self, folder: str, name: str) -> None:
        self.folder, self._name = folder, name
        self.socket_path = f"{folder}/{name}.sock"
        self.lock_path = f"{folder}/{name}.lock"

    def connect(self) -> _socket.socket | None:
        """Return a connection to the worker, or None if none listens. It never waits."""
        connection = _socket.socket(_socket.AF_UNIX)
        connection.setblocking(False)
        try:
            self._use(connection, listens=False)
        except OSError:
            connection.close()
            return None
        return connection

    def bind(self, listener: _socket.socket) -> None:
        """Give a socket this address."""
        self._use(listener, listens=True)

    def _use(self, endpoint: _socket.socket, *, listens: bool) -> None:
        # A socket's path may have only 107 bytes, so it is reached through its open folder.
        descriptor = os.open(self.folder, os.O_PATH | os.O_DIRECTORY)
        try:
            path = f"/proc/self/fd/{descriptor}/{self._name}.sock"
            (endpoint.bind if listens else endpoint.connect)(path)
        finally:
            os.close(descriptor)


def why_off() -> str | None:
    """Return why this process uses no worker, if its system or its environment says so."""
    if sys.platform != "linux":
        return "the worker runs only on Linux"
    if variable("FORGE_WORKER").strip().lower() in ("0", "false", "no", "off"):
        return "FORGE_WORKER turns the worker off"
    if not (variable("XDG_STATE_HOME") or variable("HOME")).startswith("/"):
        return "HOME or XDG_STATE_HOME is not a full path"
    return None


def workers_folder() -> str:
    """Return the folder that holds the sockets of all this user's workers."""
    state = variable("XDG_STATE_HOME") or f"{variable('HOME')}/.local/state"
    return f"{state}/forge-budget/workers"


def lasting_variables() -> dict[bytes, bytes]:
    """Return the variables that a worker cannot change for one call."""
    return {
        name: value for name, value in environment.items() if name.startswith(_LASTING_VARIABLES)
    }


def own_confinement() -> str | None:
    """Return what this process may do, or None if it is in a sandbox."""
    return confinement("self")


def address_for(rights: str) -> Address:
    """Return the address of the worker that shares this installation, and these rights."""
    variables = lasting_variables()
    installation = (PACKAGE, sys.executable.rpartition("/")[0], sys.version)
    setting = (os.uname().nodename, sys.getfilesystemencoding(), sorted(variables.items()))
    digest = int.from_bytes(ascii((installation, setting, rights)).encode()) % _LARGE_PRIME
    return Address(workers_folder(), f"{__version__}-{digest:016x}")
