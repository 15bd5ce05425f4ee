"""OpenCode's part in a hook call, and where its plugins go."""

import os
from collections.abc import Mapping
from pathlib import Path

from forge.core.context import Context
from forge.hosts.base import HookCall, Payload, text_of
from forge.hosts.payloads import PLUGIN_FILE, PluginHost
from forge.project.roots import Project

PROJECT_PLUGIN = f".opencode/plugins/{PLUGIN_FILE}"


class OpenCode(PluginHost):
    """OpenCode obeys a stop before each model request and each tool, also in a subagent."""

    name = "opencode"
    spawning_tools = ("task", "subagent")
    title = "OpenCode"
    # It stores a response's usage only after that response's tools have ended.
    stopping_seconds = 3.0

    def read_call(self, payload: Payload, context: Context) -> HookCall | None:
        """Translate a message. A shell command may name the folder in which it runs."""
        call = super().read_call(payload, context)
        folder = text_of(payload.get("tool_input"), "workdir")
        if call and call.cwd and folder:
            return call._replace(cwd=os.path.join(call.cwd, folder))
        return call

    def hook_files(self, project: Project, context: Context) -> Mapping[str, Path]:
        """Return the plugin's place in each scope."""
        settings = Path(context.env.get("XDG_CONFIG_HOME") or context.home() / ".config")
        return {
            "project": project.root / PROJECT_PLUGIN,
            "user": settings / "opencode/plugins" / PLUGIN_FILE,
        }


HOST = OpenCode()
