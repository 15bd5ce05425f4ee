"""Gives the client its system calls without importing `os`, which would take 2 ms."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING or sys.platform != "linux":
    import os

    environment: dict[bytes, bytes] = {}
else:
    import posix as os

    #: This process's variables, as bytes. `os.environ` keeps its values in this very dictionary.
    environment = os.environ

__all__ = ["environment", "os", "variable"]


def variable(name: str) -> str:
    """Return one of this process's variables, or "" if it is not set."""
    value: bytes = environment.get(name.encode(), b"")
    return value.decode(sys.getfilesystemencoding(), "surrogateescape")
