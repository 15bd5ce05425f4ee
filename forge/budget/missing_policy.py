"""Notices when a forge.toml has vanished, so that its ceilings never lapse without a word."""

import os
from contextlib import suppress

from forge.core.names import PROJECT_FILE
from forge.policy.config import Config
from forge.store.local.folder import Folder


def remember_policy(config: Config, folder: Folder) -> None:
    """Leave a mark that says this project has had a forge.toml."""
    if config.has_settings and not config.personal and not os.path.exists(folder.policy_mark):
        with suppress(OSError):
            folder.policy_mark.touch()


def notice_missing_policy(config: Config, folder: Folder) -> tuple[str, ...]:
    """Warn if forge.toml used to be here, and return the problems that stop work under way.

    A session or a run that began under the file is stopped if someone deletes it, even if
    `.forge/` has gone too. Anything else only gets the warning.
    """
    name = config.document.name
    if config.has_settings or config.document.problems:
        return ()
    if config.trusted:
        folder.context.note(f"{name} is missing or empty, so it sets no ceiling", "policy")
        return ()
    if config.personal and os.path.lexists(config.roots[0] / PROJECT_FILE):
        folder.context.note(
            f"{name} holds no settings, so your personal ceilings do not apply. Restore it, or "
            "delete it to do without a personal budget",
            "policy",
        )
    elif os.path.exists(folder.readable().policy_mark):
        folder.context.note(
            "forge.toml is missing or empty here, so its ceilings do not apply. Restore it, or "
            f"merge it into this branch. To do without it, delete {folder.policy_mark}",
            "policy",
        )
    if not (config.memory and config.memory.had(name)):
        return ()
    if folder.path.exists():
        cause = f"{config.roots[0] / PROJECT_FILE} has gone or been emptied in mid-session"
    else:
        cause = f"all of Forge's files in {config.roots[0]} have gone in mid-session"
    return (f"{cause}. Restore forge.toml, because a new session would have no ceiling",)
