"""What Forge puts in Copilot's file of hooks. It loads a project's only from a trusted folder."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from forge.core.context import Context
from forge.hosts.copilot.protocol import PROJECT_HOOKS, TESTED_VERSION, settings_files, user_folder
from forge.hosts.install.commands import hook_command, stop_without_forge
from forge.hosts.install.own_file import OwnFile
from forge.hosts.install.settings import managed_only_key, read_settings
from forge.hosts.install.setup import Choices, Finding, Installed, Setup, Site
from forge.hosts.install.shells import bash_or_powershell, parts
from forge.hosts.managed import managed_folder
from forge.project.git import find_worktree
from forge.timeouts import HOST_HOOK_SECONDS

_GATING_EVENTS = ("UserPromptSubmit", "PreToolUse")
_OTHER_EVENTS = ("PermissionRequest", "PostToolUse", "PostToolUseFailure", "Stop", "SessionEnd")
_TRUST = "start copilot here, trust the folder, and have it remember that"


def _content(site: Site, choices: Choices) -> str:
    hooks = {}
    for event in (*_GATING_EVENTS, *_OTHER_EVENTS):
        stop = stop_without_forge(site, choices.scope, event) if event in _GATING_EVENTS else {}
        command = hook_command(site, choices, event, stop)
        entry = {"type": "command", "bash": command, "timeoutSec": HOST_HOOK_SECONDS}
        if parts(command)[1]:
            entry = {"powershell": command, **entry}
        if choices.scope == "managed":  # Copilot tells only other hooks which folder they are in.
            entry["env"] = {"COPILOT_HOOK_DIR": str(site.paths["managed"].parent)}
        hooks[event] = [entry]
    return json.dumps({"version": 1, "hooks": hooks}, indent=2) + "\n"


def _loaded_from(folder: Path) -> list[Path]:
    worktree = find_worktree(folder)
    return [(worktree.top if worktree else folder) / PROJECT_HOOKS]


def _skips(site: Site, loaded: Mapping[Path, Installed], path: Path) -> Finding | None:
    if path == site.paths["managed"]:
        status = path.stat()
        if os.name == "posix" and (status.st_uid or status.st_mode & 0o022):
            text = f"Copilot skips {path}, because others than root can change it"
            return Finding("failure", text, "give it to root, with the mode 644")
        return None
    managed = managed_folder("copilot") / "managed-settings.json"
    if key := managed_only_key(read_settings(managed, "trailing commas")):
        return site.only_managed_hooks(f"{managed} sets {key}")
    for each in settings_files(site.project, site.context):
        if read_settings(each, "trailing commas").get("disableAllHooks"):
            return Finding("failure", f"{each} sets disableAllHooks", "remove that key")
    return None


def _inspect(site: Site, loaded: Mapping[Path, Installed]) -> Iterator[Finding]:
    if site.has_machine_hooks(loaded):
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
    skips=_skips,
    shell=bash_or_powershell,
    tested_version=TESTED_VERSION,
    update="npm install -g @github/copilot",
)
