"""What Forge puts in Copilot's file of hooks. It loads a project's only from a trusted folder."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from forge.core.context import Context
from forge.hosts.base import Host
from forge.hosts.copilot.protocol import PROJECT_HOOKS, TESTED_VERSION, settings_files, user_folder
from forge.hosts.install.commands import hook_command
from forge.hosts.install.own_file import OwnFile
from forge.hosts.install.settings import read_settings
from forge.hosts.install.setup import Finding, Installed, Setup, Site
from forge.project.git import find_worktree
from forge.timeouts import HOST_HOOK_SECONDS

_GATING_EVENTS = ("UserPromptSubmit", "PreToolUse")
_OTHER_EVENTS = ("PermissionRequest", "PostToolUse", "PostToolUseFailure", "Stop", "SessionEnd")
_TRUST = "start copilot here, trust the folder, and have it remember that"


def _content(host: Host, scope: str, strict: bool) -> str:
    hooks = {}
    for event in (*_GATING_EVENTS, *_OTHER_EVENTS):
        gates, warns = event in _GATING_EVENTS, event == "UserPromptSubmit"
        command = hook_command(host.name, scope, gates=gates, strict=strict, warns=warns)
        # Copilot shows the person a line of progress, and ignores a `systemMessage`.
        command = command.replace('{"systemMessage":', '{"type": "progress", "message":')
        hooks[event] = [{"type": "command", "bash": command, "timeoutSec": HOST_HOOK_SECONDS}]
    return json.dumps({"version": 1, "hooks": hooks}, indent=2) + "\n"


def _loaded_from(folder: Path) -> list[Path]:
    worktree = find_worktree(folder)
    return [(worktree.top if worktree else folder) / PROJECT_HOOKS]


def _inspect(site: Site, loaded: Mapping[Path, Installed]) -> Iterator[Finding]:
    for path in settings_files(site.project, site.context):
        if read_settings(path, "trailing commas").get("disableAllHooks"):
            yield Finding("failure", f"{path} sets disableAllHooks", "remove that key")
    if loaded[site.paths["user"]].commands:
        return
    if _is_trusted(site.context):
        yield Finding("ok", "Copilot trusts this folder")
    else:
        yield Finding("failure", "Copilot does not trust this folder, so it loads no hook", _TRUST)


def _is_trusted(context: Context) -> bool:
    if context.env.get("COPILOT_ALLOW_ALL") == "true":
        return True
    config = read_settings(user_folder(context) / "config.json", "trailing commas")
    folders = config.get("trustedFolders")
    return isinstance(folders, list) and any(
        context.cwd().is_relative_to(os.path.realpath(str(folder))) for folder in folders
    )


SETUP = Setup(
    editor=OwnFile(_content),
    loaded_from=_loaded_from,
    misses=lambda project, scope: (
        "in a submodule, in a worktree that lacks the file, or until you trust the folder"
    ),
    next_steps=[
        "Restart Copilot. Over budget, its tools are refused, but only a shell command ends "
        "its turn. To be sure that it ends, start it with: forge budget run -- copilot"
    ],
    inspect=_inspect,
    tested_version=TESTED_VERSION,
    update="npm install -g @github/copilot",
)
