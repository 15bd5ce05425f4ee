"""What Forge puts in Codex's settings."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from forge.core.commands import FOR_PEOPLE
from forge.hosts.codex.app_server import list_hooks
from forge.hosts.codex.host import RULES_FILE
from forge.hosts.installer import Finding, Installer
from forge.hosts.json_hooks.checkouts import main_checkout
from forge.hosts.json_hooks.commands import PROGRAM
from forge.hosts.json_hooks.settings import HOOK_TIMEOUT_SECONDS, Settings, Setup
from forge.project.git import find_worktree

_APPROVE = "start codex here, trust the folder, then type /hooks and approve Forge's hooks"


def _rules() -> str:
    lines = ["# Written by `forge hooks install codex`: only a person changes the budget."]
    for command in FOR_PEOPLE:
        pattern = json.dumps([["forge", PROGRAM], *command.split()])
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


def _misses(installer: Installer, scope: str) -> str:
    if installer.project.worktree:
        return "when it starts in a submodule, or in a worktree that has no .codex folder"
    return "when it starts in a subfolder, because this is not a git repository"


def _entry_fields(event: str, gates: bool) -> Settings:
    # Codex allows the hooks of a closing turn or session three seconds at most.
    return {"timeout": 3 if event in ("Interrupt", "SessionEnd") else HOOK_TIMEOUT_SECONDS}


def _inspect(installer: Installer, settings: Mapping[Path, Settings]) -> Iterator[Finding]:
    hooks = list_hooks(installer.context.cwd(), installer.context)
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


SETUP = Setup(
    gating_events=("UserPromptSubmit", "PreToolUse", "PreCompact"),
    other_events=("Stop", "SubagentStop", "Interrupt", "SessionEnd"),
    entry_fields=_entry_fields,
    extra_files={RULES_FILE: _rules()},
    loaded_from=_loaded_from,
    misses=_misses,
    next_steps=[
        f"Codex silently skips hooks until they are approved: {_APPROVE}.",
        "No hook can end `codex exec`, so start it as: forge budget run -- codex exec ...",
    ],
    inspect=_inspect,
    version_limits=(
        (
            "0.140.0",
            Finding(
                "warning",
                "is older than any version known to obey these hooks",
                "update it: npm install -g @openai/codex",
            ),
        ),
    ),
)
