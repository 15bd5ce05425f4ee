"""Puts Forge's status line in a host's settings, and takes it out, but touches no other."""

from collections.abc import Iterable
from pathlib import Path

from forge.core.context import Context
from forge.core.errors import InputError
from forge.hosts.json_hooks.commands import is_own_status_line, status_line_command
from forge.hosts.json_hooks.settings import Settings, Setup


def has_own(settings: Settings, setup: Setup) -> bool:
    """Return whether the status line in these settings is Forge's."""
    return bool(setup.status_line_key) and is_own_status_line(settings.get(setup.status_line_key))


def put(settings: Settings, setup: Setup, scope: str) -> None:
    """Set Forge's status line, and keep any option that the person has added to it."""
    entry = settings.get(setup.status_line_key) or {}
    settings[setup.status_line_key] = entry | {
        "type": "command",
        "command": status_line_command(scope),
    }


def is_free(paths: Iterable[Path], setup: Setup, context: Context) -> bool:
    """Return whether none of these files has a status line of the person's. If one does, say so."""
    for path in paths:
        try:
            settings = setup.read(path)
        except (InputError, OSError):
            context.note(
                f"the status line was not set, because {path} cannot be read and may have one. "
                "Repair that file, then try again"
            )
            return False
        if settings.get(setup.status_line_key) and not has_own(settings, setup):
            context.note(
                f"you already have a status line in {path}, so Forge's was not set. "
                f"To see the budget there, have it call: {status_line_command('user')}"
            )
            return False
    return True
