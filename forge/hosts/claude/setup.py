"""What Forge puts in Claude Code's settings."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from forge.core.commands import FOR_PEOPLE
from forge.hosts.install.commands import NAMES
from forge.hosts.install.merged_json import MergedJson
from forge.hosts.install.settings import Settings
from forge.hosts.install.setup import Choices, Finding, Installed, Setup, Site, Version
from forge.project.git import Worktree, find_worktree
from forge.project.roots import Project
from forge.timeouts import HOST_HOOK_SECONDS

_TESTED_VERSION = (2, 1, 358)


def _entry_fields(event: str, gates: bool) -> Settings:
    return {"timeout": HOST_HOOK_SECONDS} | ({"onFailure": "block"} if gates else {})


def _deny_rules(choices: Choices) -> list[str]:
    # A rule starts with the program, so that a command which only mentions it is not refused.
    rules = [f"Bash({name} {words} *)" for words in FOR_PEOPLE for name in NAMES]
    if choices.scope == "user":  # A path rule there would reach into projects without Forge.
        return rules
    paths = ["forge.toml", f"{choices.policy_dir}/**/*.toml", ".claude/settings*.json"]
    paths += [".forge/changes/*/budget*", ".forge/timeline/**", ".forge/index.sqlite*"]
    return rules + [f"Edit(/{path})" for path in paths]


def _loaded_from(folder: Path) -> list[Path]:
    paths = [folder / ".claude/settings.local.json", folder / ".claude/settings.json"]
    top = _repository_top(find_worktree(folder))
    return [*paths, top / ".claude/settings.local.json"] if top else paths


def _repository_top(worktree: Worktree | None) -> Path | None:
    """Return the folder whose local settings Claude Code loads all over a repository, if any."""
    if worktree and worktree.common_dir.name == ".git":
        return worktree.common_dir.parent
    return worktree.top if worktree and worktree.git_dir == worktree.common_dir else None


def _misses(project: Project, scope: str) -> str:
    if scope == "local" and project.root == _repository_top(project.worktree):
        return "when it starts in a submodule, or in another repository inside this one"
    if project.worktree:
        return "when it starts in a subfolder, or in a worktree that lacks the file"
    return "when it starts in a subfolder"


def _inspect(site: Site, loaded: Mapping[Path, Installed]) -> Iterator[Finding]:
    for path, installed in loaded.items():
        if installed.settings.get("disableAllHooks"):
            yield Finding("failure", f"{path} sets disableAllHooks", "remove that key")


def _version_fault(version: Version) -> Finding | None:
    if version < (2, 1, 120):
        return Finding("failure", "lacks PostToolBatch, so it ignores these hooks")
    if version < _TESTED_VERSION:
        return Finding("warning", "may stop a request late, and miss subagents' output tokens")
    return None


SETUP = Setup(
    editor=MergedJson(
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
        status_line_key="statusLine",
    ),
    loaded_from=_loaded_from,
    misses=_misses,
    next_steps=[
        "If Claude Code asks whether to trust the folder, say yes.",
        "--bare and --safe-mode skip hooks, and so the budget.",
    ],
    inspect=_inspect,
    tested_version=_TESTED_VERSION,
    update="claude update",
    version_fault=_version_fault,
)
