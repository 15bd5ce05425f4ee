"""pi's part in a hook call, and where it keeps its extensions and its settings."""

from collections.abc import Mapping
from pathlib import Path

from forge.core.context import Context
from forge.hosts.payloads import PLUGIN_FILE, PluginHost
from forge.project.roots import Project

PROJECT_PLUGIN = f".pi/extensions/{PLUGIN_FILE}"


class Pi(PluginHost):
    """pi obeys a stop before each model request and each tool."""

    name = "pi"
    title = "pi"

    def hook_files(self, project: Project, context: Context) -> Mapping[str, Path]:
        """Return the extension's place in each scope."""
        return {
            "project": project.root / PROJECT_PLUGIN,
            "user": user_folder(context) / "extensions" / PLUGIN_FILE,
        }

    def protected_files(self, project: Project, context: Context) -> list[Path]:
        """Return the extensions, the settings that can exclude them, and the trusted folders."""
        extensions = super().protected_files(project, context)
        settings = [path.parents[1] / "settings.json" for path in extensions]
        return [*extensions, *settings, user_folder(context) / "trust.json"]


def user_folder(context: Context) -> Path:
    """Return the folder that holds the user's own pi settings and sessions."""
    return named_folder("PI_CODING_AGENT_DIR", context) or context.home() / ".pi/agent"


def named_folder(variable: str, context: Context) -> Path | None:
    """Return the folder that one of pi's variables names, which may begin with a tilde."""
    name = context.env.get(variable)
    if not name:
        return None
    return context.home() / name[2:] if name.partition("/")[0] == "~" else Path(name)


HOST = Pi()
