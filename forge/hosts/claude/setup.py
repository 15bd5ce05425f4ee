"""What Forge puts in Claude Code's settings."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from forge.hosts.installer import Finding, Installer
from forge.hosts.json_hooks.settings import HOOK_TIMEOUT_SECONDS, Settings, Setup

_UPDATE = "update it: claude update"


def _entry_fields(event: str, gates: bool) -> Settings:
    return {"timeout": HOOK_TIMEOUT_SECONDS} | ({"onFailure": "block"} if gates else {})


def _deny_rules(scope: str, policy_dir: str) -> list[str]:
    commands = ("budget reset", "budget void", "policy set", "hooks uninstall")
    rules = [f"Bash(*forge*{command}*)" for command in commands]
    if scope == "user":  # A path rule there would reach into projects that do not use Forge.
        return rules
    paths = ["forge.toml", f"{policy_dir}/**/*.toml", ".claude/settings*.json"]
    paths += [".forge/changes/*/budget*", ".forge/timeline/**", ".forge/index.sqlite*"]
    return rules + [f"Edit(/{path})" for path in paths]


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
    next_steps=lambda scope: [
        "Start Claude Code in this folder; if it asks whether to trust the folder, say yes.",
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
