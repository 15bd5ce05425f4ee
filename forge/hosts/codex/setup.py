"""What Forge puts in Codex's settings."""

import json
import os
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from forge.core.commands import FOR_PEOPLE
from forge.core.context import Context
from forge.hosts.codex.protocol import INITIALIZE, RULES_FILE, main_checkout
from forge.hosts.install.commands import NAMES
from forge.hosts.install.merged_json import MergedJson
from forge.hosts.install.settings import Settings
from forge.hosts.install.setup import Finding, Installed, Setup, Site
from forge.project.git import find_worktree
from forge.project.roots import Project
from forge.timeouts import HOST_HOOK_SECONDS

_LIST_TIMEOUT_SECONDS = 15
_APPROVE = "start codex here, trust the folder, then type /hooks and approve Forge's hooks"


def _rules() -> str:
    lines = ["# Written by `forge hooks install codex`: only a person changes the budget."]
    for command in FOR_PEOPLE:
        pattern = json.dumps([NAMES, *command.split()])
        lines.append(f'prefix_rule(pattern = {pattern}, decision = "forbidden")')
    return "\n".join(lines) + "\n"


def _loaded_from(folder: Path) -> list[Path]:
    worktree = find_worktree(folder)
    if not worktree:
        return [folder / ".codex/hooks.json"]
    # Codex looks for `.codex` folders in this worktree, but reads their hooks in the main one.
    inside = folder.relative_to(worktree.top)
    places = [each / ".codex" for each in (inside, *inside.parents)]
    main = main_checkout(worktree)
    return [main / place / "hooks.json" for place in places if (worktree.top / place).is_dir()]


def _misses(project: Project, scope: str) -> str:
    if project.worktree:
        return "when it starts in a submodule, or in a worktree that has no .codex folder"
    return "when it starts in a subfolder, because this is not a git repository"


def _entry_fields(event: str, gates: bool) -> Settings:
    # Codex allows the hooks of a closing turn or session three seconds at most.
    return {"timeout": 3 if event in ("Interrupt", "SessionEnd") else HOST_HOOK_SECONDS}


def _inspect(site: Site, loaded: Mapping[Path, Installed]) -> Iterator[Finding]:
    hooks = _list_hooks(site.context.cwd(), site.context)
    if hooks is None:
        yield Finding("warning", "could not ask Codex whether the hooks are approved", _APPROVE)
        return
    own = [hook for hook in hooks if "hooks run codex" in str(hook.get("command"))]
    running = [
        h.get("trustStatus") in ("trusted", "managed") and h.get("enabled", True) for h in own
    ]
    if not own:
        yield Finding("failure", "Codex does not trust this folder, so it loads no hook", _APPROVE)
    elif not all(running):
        yield Finding("failure", "Codex silently skips hooks that are not approved", _APPROVE)
    else:
        yield Finding("ok", "Codex has approved the hooks")


def _list_hooks(project: Path, context: Context) -> list[dict[str, Any]] | None:
    """Return the hooks that Codex would load, with their `trustStatus`, or None if it won't say."""
    listing = {"id": 2, "method": "hooks/list", "params": {"cwds": [str(project)]}}
    with (
        suppress(OSError, ValueError, LookupError, TypeError),
        subprocess.Popen(
            ["codex", "app-server"],
            cwd=os.sep,  # A program may load code from its folder.
            env=context.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as server,
    ):
        watchdog = threading.Timer(_LIST_TIMEOUT_SECONDS, server.terminate)
        watchdog.daemon = True
        watchdog.start()
        if server.stdin and server.stdout:
            server.stdin.write(f"{json.dumps(INITIALIZE)}\n{json.dumps(listing)}\n".encode())
            server.stdin.flush()
            for message in map(json.loads, server.stdout):
                if message.get("id") == 2:
                    return list(message["result"]["data"][0]["hooks"])
    return None


SETUP = Setup(
    editor=MergedJson(
        gating_events=("UserPromptSubmit", "PreToolUse", "PreCompact"),
        other_events=("Stop", "SubagentStop", "Interrupt", "SessionEnd"),
        entry_fields=_entry_fields,
        extra_files={RULES_FILE: _rules()},
    ),
    loaded_from=_loaded_from,
    misses=_misses,
    next_steps=[
        f"Codex silently skips hooks until they are approved: {_APPROVE}.",
        "No hook can end `codex exec`, so start it as: forge budget run -- codex exec ...",
    ],
    inspect=_inspect,
    tested_version=(0, 140, 0),
    update="npm install -g @openai/codex",
)
