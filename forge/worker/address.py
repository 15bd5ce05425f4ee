"""Asks Linux what a process may do, and works out from that which worker may serve it.

It also gives the client its system calls without importing `os`, which would take 2 ms.
"""

import _socket
import sys

from forge.version import __version__

TYPE_CHECKING = False
if TYPE_CHECKING or sys.platform != "linux":
    import os as os

    environment: dict[bytes, bytes] = {}
else:
    import posix as os

    #: This process's variables, as bytes. `os.environ` keeps its values in this very dictionary.
    environment = os.environ

#: The folder of Forge's package.
PACKAGE = __file__.rsplit("/", 2)[0]
#: A process reads variables that begin so only once, or keeps connections that depend on them.
_LASTING_VARIABLES = (
    *(b"HOME", b"XDG_STATE_HOME", b"LD_", b"OPENSSL_", b"PG", b"KRB5"),
    *(b"PYTHONHOME", b"PYTHONPATH", b"PYTHONUSERBASE", b"PYTHONNOUSERSITE", b"PYTHONTZPATH"),
)
_LARGE_PRIME = 2**64 - 59
_NAMESPACES = ("mnt", "net", "pid", "user", "uts")
_RIGHTS = (b"Uid:", b"Gid:", b"Groups:", b"CapEff:", b"Seccomp")
_LIMITS = (b"Max cpu time", b"Max file size", b"Max data size", b"Max address space")
_SIGKILL = 9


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


def variable(name: str) -> str:
    """Return one of this process's variables, or "" if it is not set."""
    value: bytes = environment.get(name.encode(), b"")
    return value.decode(sys.getfilesystemencoding(), "surrogateescape")


def confinement(pid: int | str) -> str | None:
    """Return a text that is equal for processes that may do the same, or None if it is unknown.

    A worker does what its caller asks, so it must have no right that the caller lacks.
    """
    folder = f"/proc/{pid}"
    try:
        status, limits, root = (
            _read(f"{folder}/status"),
            _read(f"{folder}/limits"),
            f"{folder}/root",
        )
        facts: list[object] = [os.readlink(f"{folder}/ns/{name}") for name in _NAMESPACES]
        facts.append(os.stat(root)[1:3])
    except OSError:
        return None
    # Sandboxes such as Landlock need this flag, and nothing shows what their rules are.
    if b"NoNewPrivs:\t0" not in status:
        return None
    facts += [line for line in status.splitlines() if line.startswith(_RIGHTS)]
    facts += [line for line in limits.splitlines() if line.startswith(_LIMITS)]
    try:
        facts.append(_read(f"{folder}/attr/current"))
    except OSError:  # There is neither SELinux nor AppArmor.
        pass
    return repr(facts)


def peer_of(connection: _socket.socket) -> int | None:
    """Return the id of the process at the other end, if it is this user's and can be seen."""
    fields = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    pid, user = (int.from_bytes(fields[at : at + 4], sys.byteorder) for at in (0, 4))
    return pid if pid and user == os.geteuid() else None


def is_suspended(pid: int) -> bool:
    """Return whether a process has been stopped by a signal."""
    return _state(pid) == b"T"


def is_alive(pid: int) -> bool:
    """Return whether a process exists and has not ended."""
    return _state(pid) not in (b"", b"Z", b"X")


def kill(pid: int) -> None:
    """End a process at once, which frees its locks. It may already have gone."""
    try:
        os.kill(pid, _SIGKILL)
    except ProcessLookupError:
        pass


def _state(pid: int) -> bytes:
    try:
        return _read(f"/proc/{pid}/stat").rpartition(b") ")[2][:1]
    except OSError:
        return b""


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()
