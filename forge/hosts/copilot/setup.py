"""What Forge puts in Copilot's file of hooks, and when Copilot loads it."""

import json
import os
from collections.abc import Iterator, Sequence

from forge.hosts.copilot import places
from forge.hosts.installer import Finding
from forge.hosts.json_hooks.commands import hook_command
from forge.hosts.json_hooks.settings import HOOK_TIMEOUT_SECONDS
from forge.hosts.own_file import OwnFile, read_commented_settings

_GATING_EVENTS = ("UserPromptSubmit", "PreToolUse")
_OTHER_EVENTS = ("PermissionRequest", "PostToolUse", "PostToolUseFailure", "Stop", "SessionEnd")
_TRUST = "start copilot here, trust the folder, and have it remember that"


class CopilotInstaller(OwnFile):
    """Installs the hooks into Copilot, which loads a project's only from a trusted folder."""

    tested_version = places.TESTED_VERSION
    package = "@github/copilot"

    def content(self, scope: str, *, strict: bool) -> str:
        """Return the file of hooks."""
        hooks = {}
        for event in (*_GATING_EVENTS, *_OTHER_EVENTS):
            gates, warns = event in _GATING_EVENTS, event == "UserPromptSubmit"
            command = hook_command(self.host.name, scope, gates=gates, strict=strict, warns=warns)
            # Copilot shows the person a line of progress, and ignores a `systemMessage`.
            command = command.replace('{"systemMessage":', '{"type": "progress", "message":')
            entry = {"type": "command", "bash": command, "timeoutSec": HOOK_TIMEOUT_SECONDS}
            hooks[event] = [entry]
        return json.dumps({"version": 1, "hooks": hooks}, indent=2) + "\n"

    def next_steps(self, scope: str) -> Sequence[str]:
        """Return what the person must know or do after installing."""
        steps = [
            "Restart Copilot. Over budget, its tools are refused, but only a shell command ends "
            "its turn. To be sure that it ends, start it with: forge budget run -- copilot"
        ]
        if scope == "project":
            steps.append(f"Copilot loads a project's hooks only in a trusted folder: {_TRUST}.")
            steps += self.what_a_project_misses("in a submodule, or in a worktree that lacks it")
        return steps

    def obstacles(self, scopes: list[str]) -> Iterator[Finding]:
        """Yield the settings, the folder or the lack of trust that keep the hooks out."""
        for path in places.settings_files(self.project, self.context):
            if read_commented_settings(path).get("disableAllHooks"):
                yield Finding("failure", f"{path} sets disableAllHooks", "remove that key")
        if "user" in scopes:
            return
        here = self.here()
        top = next((each for each in (here, *here.parents) if (each / ".git").exists()), here)
        if top != places.repository(self.project):
            yield self.out_of_reach()
        elif self._is_trusted():
            yield Finding("ok", "Copilot trusts this folder")
        else:
            text = "Copilot does not trust this folder, so it loads no hook"
            yield Finding("failure", text, _TRUST)

    def _is_trusted(self) -> bool:
        if self.context.env.get("COPILOT_ALLOW_ALL") == "true":
            return True
        config = read_commented_settings(places.user_folder(self.context) / "config.json")
        folders = config.get("trustedFolders")
        return isinstance(folders, list) and any(
            self.here().is_relative_to(os.path.realpath(str(folder))) for folder in folders
        )
