"""What differs between Linux, macOS and Windows in naming folders and programs."""

import os
import sys
from collections.abc import Mapping

IS_WINDOWS = sys.platform == "win32"
_WINDOWS_ENDINGS = (".com", ".exe", ".bat", ".cmd")


def home(env: Mapping[str, str]) -> str:
    """Return the home folder that hosts use. On Windows, they ignore a shell's own HOME."""
    return env.get("USERPROFILE" if IS_WINDOWS else "HOME") or os.path.expanduser("~")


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


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)
