"""What differs between Linux, macOS and Windows in naming folders and programs."""

import errno
import os
import sys
from collections.abc import Mapping

IS_WINDOWS = sys.platform == "win32"
IS_MACOS = sys.platform == "darwin"
_WINDOWS_ENDINGS = (".com", ".exe", ".bat", ".cmd")


def home(env: Mapping[str, str]) -> str:
    """Return the home folder that hosts use. On Windows, they ignore a shell's own HOME."""
    return env.get("USERPROFILE" if IS_WINDOWS else "HOME") or os.path.expanduser("~")


def ignores_case(path: str | os.PathLike[str]) -> bool:
    """Return whether a file exists on a disk that takes `a` and `A` for the same name."""
    folder, name = os.path.split(path)
    other = name.swapcase()
    # Some of those disks give each spelling a file number of its own, so only a listing tells.
    is_found = other != name and os.path.lexists(os.path.join(folder, other))
    return is_found and os.path.lexists(path) and not {name, other} <= {*os.listdir(folder)}


def is_spelled_otherwise(path: str | os.PathLike[str]) -> bool:
    """Return whether a path leads to a file whose name differs in case, as `fix` may to `Fix`."""
    folder, name = os.path.split(path)
    if not ignores_case(path):
        return False
    # A Mac may list an accented letter in another form, which is no difference of case.
    return any(each != name and each.lower() == name.lower() for each in os.listdir(folder))


def program_name(path: str) -> str:
    """Return what a program is called, without its folder or an ending such as `.cmd`."""
    name = path.replace("\\", "/").rpartition("/")[2]
    return os.path.splitext(name)[0].lower() if name.lower().endswith(_WINDOWS_ENDINGS) else name


def which(name: str, env: Mapping[str, str]) -> str | None:
    """Return the program that a name means on the PATH of `env`.

    On Windows, `shutil.which` would also take one from the current folder, which may be a clone.
    """
    is_complete = not IS_WINDOWS or name.lower().endswith(_WINDOWS_ENDINGS)
    for folder in [""] if os.path.dirname(name) else os.get_exec_path(env):
        for ending in [""] if is_complete else _WINDOWS_ENDINGS:
            path = os.path.join(folder, name + ending)
            if (folder or os.path.dirname(name) or not IS_WINDOWS) and _is_program(path):
                return path
    return None


def to_start(name: str, env: Mapping[str, str]) -> str:
    """Return a program for `subprocess`, which on Windows misses `.cmd` and looks in a clone."""
    path = which(name, env) if IS_WINDOWS else name
    if not path:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
    return path


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)
