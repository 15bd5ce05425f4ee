"""Keeps a session in the project where it began, wherever its agent has since gone."""

import os
import time
from contextlib import suppress
from pathlib import Path

from forge import files
from forge.core.errors import PolicyError
from forge.core.names import folder_name
from forge.policy.layers import variable_for
from forge.policy.schema import CEILING_KEYS
from forge.project import Project, find_project, project_at

_KEEP_SECONDS = 30 * 24 * 3600


def session_project(host: str, session: str | None, start: str | None) -> Project | None:
    """None outside a Forge project. `start` is the best guess at where the session began."""
    if os.environ.get("FORGE_ROOT"):
        return find_project()
    pin = _pins() / folder_name(f"{host}-{session}") if session else None
    pinned = _pinned(pin) if pin else None
    if pinned and pinned.uses_forge():
        return pinned
    project = find_project(Path(start) if start else None)
    if not project.uses_forge() and not any(variable_for(k) in os.environ for k in CEILING_KEYS):
        if pinned:
            raise PolicyError(
                f"all of Forge's files in {pinned.root} have gone in mid-session. "
                "Restore forge.toml: a new session would have no ceiling"
            )
        return None
    if pin:
        with suppress(OSError):  # with a read-only home, the host's own hints have to do
            _write_pin(pin, project.root)
    return project


def _pinned(pin: Path) -> Project | None:
    try:
        return project_at(os.fsdecode(pin.read_bytes()), "")
    except (OSError, ValueError):  # a new session, or one whose worktree was removed
        return None


def _pins() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state, "forge-budget", "sessions")


def _write_pin(pin: Path, root: Path) -> None:
    pin.parent.mkdir(parents=True, exist_ok=True)
    files.replace(pin, os.fsencode(root), sync=False)
    for old in os.scandir(pin.parent):
        if old.stat().st_mtime < time.time() - _KEEP_SECONDS:
            os.unlink(old)
