"""What Forge puts in Codex's settings."""

import json
import os
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from forge.core import system
from forge.core.commands import FOR_PEOPLE
from forge.core.context import Context
from forge.hosts.codex.protocol import INITIALIZE, RULES_FILE, main_checkout
from forge.hosts.install.commands import NAMES
from forge.hosts.install.merged_json import MergedJson
from forge.hosts.install.settings import Settings
from forge.hosts.install.setup import Finding, Installed, Setup, Site
from forge.hosts.install.shells import bash_or_powershell, powershell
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
    try:
        listing, required, config = _ask_codex(site.context)
        own = [h for h in listing["data"][0]["hooks"] if "hooks run codex" in str(h.get("command"))]
        requirements, features = required.get("requirements") or {}, config.get("config") or {}
    except (OSError, ValueError, LookupError, TypeError):
        yield Finding("warning", "could not ask Codex whether the hooks are approved", _APPROVE)
        return
    running = [
        h for h in own if h.get("trustStatus") in ("trusted", "managed") and h.get("enabled", True)
    ]
    # One running hook at each event is enough, whichever scope it is in.
    if own and {h.get("eventName") for h in running} == {h.get("eventName") for h in own}:
        yield Finding("ok", "Codex has approved the hooks")
    elif own:
        yield Finding("failure", "Codex silently skips hooks that are not approved", _APPROVE)
    elif (requirements.get("featureRequirements") or {}).get("hooks") is False:
        text = "Codex's requirements.toml sets features.hooks to false, so it runs no hook"
        yield Finding("failure", text, "have an administrator remove that key")
    elif (features.get("features") or {}).get("hooks") is False:
        text = "Codex's config.toml sets features.hooks to false, so it runs no hook"
        yield Finding("failure", text, "remove that key")
    elif requirements.get("allowManagedHooksOnly"):
        yield site.only_managed_hooks("requirements.toml sets allow_managed_hooks_only")
    elif site.has_machine_hooks(loaded):
        said = [*listing["data"][0].get("errors", ()), *listing["data"][0].get("warnings", ())]
        text = f"Codex does not load the hooks, and says: {said[0] if said else 'nothing'}"
        yield Finding("failure", text, "correct its settings")
    else:
        yield Finding("failure", "Codex does not trust this folder, so it loads no hook", _APPROVE)


def _ask_codex(context: Context) -> list[dict[str, Any]]:
    """Return the hooks that Codex would load here, its administrator's rules and its settings."""
    folder = str(context.cwd())
    questions = {
        "hooks/list": {"cwds": [folder]},
        "configRequirements/read": None,
        "config/read": {"cwd": folder},
    }
    requests = [{"id": name, "method": name, "params": each} for name, each in questions.items()]
    answers = {}
    with subprocess.Popen(
        [system.to_start("codex", context.env), "app-server"],
        cwd=os.sep,  # A program may load code from its folder.
        env=context.env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as server:
        watchdog = threading.Timer(_LIST_TIMEOUT_SECONDS, server.terminate)
        watchdog.daemon = True
        watchdog.start()
        if server.stdin and server.stdout:
            server.stdin.writelines(f"{json.dumps(r)}\n".encode() for r in (INITIALIZE, *requests))
            server.stdin.flush()
            for message in map(json.loads, server.stdout):
                answers[message.get("id")] = message.get("result") or {}
                if answers.keys() >= questions.keys():
                    break
    return [answers[name] for name in questions]


def _shell(context: Context) -> list[str]:
    """Codex takes the shell of the user's account if it knows it, whatever SHELL says."""
    with suppress(ImportError, KeyError):
        import pwd

        own = pwd.getpwuid(os.getuid()).pw_shell
        if os.path.basename(own) in ("bash", "zsh", "sh"):
            return [own, "-c"]
        if os.path.basename(own) == "pwsh":
            return powershell(context)
    return bash_or_powershell(context)


SETUP = Setup(
    editor=MergedJson(
        gating_events=("UserPromptSubmit", "PreToolUse", "PreCompact"),
        other_events=("Stop", "SubagentStop", "Interrupt", "SessionEnd"),
        entry_fields=_entry_fields,
        extra_files={RULES_FILE: _rules()},
    ),
    loaded_from=_loaded_from,
    misses=_misses,
    next_steps=["No hook can end `codex exec`, so start it as: forge budget run -- codex exec ..."],
    inspect=_inspect,
    shell=_shell,
    tested_version=(0, 140, 0),
    update="npm install -g @openai/codex",
)
