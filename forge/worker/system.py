"""Asks Linux about this process, and about the one at the other end of a socket.

It also gives the client its system calls without importing `os`, which would take 2 ms.
"""

import _socket
import sys

TYPE_CHECKING = False
if TYPE_CHECKING or sys.platform != "linux":
    import os as os

    environment: dict[bytes, bytes] = {}
else:
    import posix as os

    #: This process's variables, as bytes. `os.environ` keeps its values in this very dictionary.
    environment = os.environ

_NAMESPACES = ("mnt", "net", "pid", "user", "uts")
_RIGHTS = (b"Uid:", b"Gid:", b"Groups:", b"CapEff:", b"Seccomp")
_LIMITS = (b"Max cpu time", b"Max file size", b"Max data size", b"Max address space")
_SIGKILL = 9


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
