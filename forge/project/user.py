"""Knows who the user is, and where Forge keeps files of theirs that belong to no project."""

import os
from functools import cache
from pathlib import Path

from forge import files
from forge.core import system
from forge.core.context import Context
from forge.core.names import PROJECT_FILE, path_of

_NAME_VARIABLES = ("LOGNAME", "USER", "LNAME", "USERNAME")


def state_folder(context: Context) -> Path:
    """Return the folder in which Forge keeps what it remembers for this user."""
    folder = context.env.get("XDG_STATE_HOME") or path_of(context.home(), ".local/state")
    return path_of(folder, "forge-budget")


def sandbox_folder(context: Context) -> Path | None:
    """Return where things wait that a sandbox on macOS keeps out of the state folder."""
    return path_of(context.home(), ".cache/forge-budget") if system.IS_MACOS else None


def personal_policy_path(context: Context) -> Path:
    """Return where the user's personal policy is, whether or not they have one."""
    folder = context.env.get("XDG_CONFIG_HOME") or path_of(context.home(), ".config")
    return path_of(folder, "forge-budget", PROJECT_FILE)


def is_personal(folder: Path, context: Context) -> bool:
    """Return whether a folder is the user's state folder, or lies in it."""
    return f"{folder}{os.sep}".startswith(f"{state_folder(context)}{os.sep}")


def keep_private(context: Context) -> None:
    """Close Forge's personal folders to other users, since they name projects and hold secrets."""
    files.make_private(state_folder(context))
    if os.path.isdir(folder := personal_policy_path(context).parent):
        files.make_private(folder)


def user_name(context: Context) -> str:
    """Return the name under which the caller is logged in."""
    return next(filter(None, map(context.env.get, _NAME_VARIABLES)), None) or _account_name()


@cache
def _account_name() -> str:
    try:
        import pwd

        return pwd.getpwuid(os.getuid()).pw_name
    except (ImportError, KeyError):  # A container's user may have no name.
        return "unknown"
