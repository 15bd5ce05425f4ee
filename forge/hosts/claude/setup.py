"""What Forge puts in Claude Code's settings."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from forge.core.commands import FOR_PEOPLE
from forge.hosts.installer import Finding, Installer
from forge.hosts.json_hooks.commands import PROGRAM
from forge.hosts.json_hooks.settings import HOOK_TIMEOUT_SECONDS, Settings, Setup
from forge.project.git import Worktree, find_worktree

_UPDATE = "update it: claude update"


def _entry_fields(event: str, gates: bool) -> Settings:
    return {"timeout": HOOK_TIMEOUT_SECONDS} | ({"onFailure": "block"} if gates else {})


def _deny_rules(scope: str, policy_dir: str) -> list[str]:
    # A rule starts with the program, so that a command which only mentions it is not refused.
    rules = [f"Bash({name} {words} *)" for words in FOR_PEOPLE for name in ("forge", PROGRAM)]
    return rules + _path_rules(scope, policy_dir)


def _released_rules(scope: str, policy_dir: str) -> list[str]:
    commands = ("budget reset", "budget void", "policy set", "hooks uninstall")
    return [f"Bash(*forge*{command}*)" for command in commands] + _path_rules(scope, policy_dir)


def _path_rules(scope: str, policy_dir: str) -> list[str]:
    if scope == "user":  # A path rule there would reach into projects that do not use Forge.
        return []
    paths = ["forge.toml", f"{policy_dir}/**/*.toml", ".claude/settings*.json"]
    paths += [".forge/changes/*/budget*", ".forge/timeline/**", ".forge/index.sqlite*"]
    return [f"Edit(/{path})" for path in paths]


def _loaded_from(folder: Path) -> list[Path]:
    paths = [folder / ".claude/settings.local.json", folder / ".claude/settings.json"]
    top = _repository_top(find_worktree(folder))
    return [*paths, top / ".claude/settings.local.json"] if top else paths


def _repository_top(worktree: Worktree | None) -> Path | None:
    """Return the folder whose local settings Claude Code loads all over a repository, if any."""
    if worktree and worktree.common_dir.name == ".git":
        return worktree.common_dir.parent
    return worktree.top if worktree and worktree.git_dir == worktree.common_dir else None


def _misses(installer: Installer, scope: str) -> str:
    project = installer.project
    if scope == "local" and project.root == _repository_top(project.worktree):
        return "when it starts in a submodule, or in another repository inside this one"
    if project.worktree:
        return "when it starts in a subfolder, or in a worktree that lacks the file"
    return "when it starts in a subfolder"


def _inspect(installer: Installer, settings: Mapping[Path, Settings]) -> Iterator[Finding]:
    for path, values in settings.items():
        if values.get("disableAllHooks"):
            yield Finding("failure", f"{path} sets disableAllHooks", "remove that key")


SETUP = Setup(
    gating_events=("UserPromptSubmit", "PreToolUse", "PostToolBatch", "PreCompact"),
    other_events=(
        "SessionStart",
        "ConfigChange",
        "Stop",
        "StopFailure",
        "SubagentStop",
        "SessionEnd",
    ),
    entry_fields=_entry_fields,
    deny_rules=_deny_rules,
    released_rules=_released_rules,
    status_line_key="statusLine",
    loaded_from=_loaded_from,
    misses=_misses,
    next_steps=[
        "If Claude Code asks whether to trust the folder, say yes.",
        "--bare and --safe-mode skip hooks, and so the budget.",
    ],
    inspect=_inspect,
    version_limits=(
        ("2.1.120", Finding("failure", "lacks PostToolBatch, so it ignores these hooks", _UPDATE)),
        (
            "2.1.358",
            Finding(
                "warning", "may stop a request late, and miss subagents' output tokens", _UPDATE
            ),
        ),
    ),
)
