"""Where Copilot CLI keeps its settings, its hooks and its history."""

from pathlib import Path

from forge.core.context import Context
from forge.project.roots import Project

#: The oldest version that is known to obey Forge's hooks.
TESTED_VERSION = "1.0.102"


def user_folder(context: Context) -> Path:
    """Return the folder that holds the user's own Copilot settings and history."""
    return Path(context.env.get("COPILOT_HOME") or context.home() / ".copilot")


def repository(project: Project) -> Path:
    """Return the folder in which Copilot looks for a project's hooks and settings."""
    return project.worktree.top if project.worktree else project.root


def settings_files(project: Project, context: Context) -> list[Path]:
    """Return every file in which Copilot looks for `disableAllHooks`."""
    folders = (repository(project) / name for name in (".github/copilot", ".claude"))
    shared = [each / name for each in folders for name in ("settings.json", "settings.local.json")]
    return [*shared, user_folder(context) / "settings.json", user_folder(context) / "config.json"]


def hook_origin(context: Context) -> str:
    """Return the folder of the hook that is running, or "" if it is one of Claude Code's."""
    return context.env.get("COPILOT_HOOK_DIR", "")
