"""OpenCode's part in a hook call, and where its plugins go."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from forge.core.context import Context
from forge.hosts.calls import HookCall, Payload, text_of
from forge.hosts.plugins.messages import PLUGIN_FILE, PluginHost
from forge.hosts.usage import UsageSource
from forge.project.roots import Project

if TYPE_CHECKING:
    from forge.hosts.installer import Installer


class OpenCode(PluginHost):
    """OpenCode obeys a stop before each model request and each tool, also in a subagent."""

    name = "opencode"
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

    def usage(self) -> UsageSource:
        """Return the reader for this host's database."""
        from forge.hosts.opencode.database import OpenCodeUsage

        return OpenCodeUsage()

    def hook_files(self, project: Project, context: Context) -> Mapping[str, Path]:
        """Return the plugin's place in each scope."""
        settings = Path(context.env.get("XDG_CONFIG_HOME") or context.home() / ".config")
        return {
            "project": project.root / ".opencode/plugins" / PLUGIN_FILE,
            "user": settings / "opencode/plugins" / PLUGIN_FILE,
        }

    def installer(self, project: Project, context: Context) -> "Installer":
        """Return the installer that writes this host's plugin."""
        from forge.hosts.opencode.setup import OpenCodeInstaller

        return OpenCodeInstaller(self, project, context)


HOST = OpenCode()
