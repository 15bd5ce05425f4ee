"""What Forge puts in Codex's settings."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from forge.hosts.codex.app_server import list_hooks
from forge.hosts.codex.host import RULES_FILE
from forge.hosts.installer import Finding, Installer
from forge.hosts.json_hooks.settings import HOOK_TIMEOUT_SECONDS, Settings, Setup

_APPROVE = "start codex here, trust the folder, then type /hooks and approve Forge's hooks"
_RULES = """\
# Written by `forge hooks install codex`: only a person changes the budget.
prefix_rule(pattern = [["forge", "forge-budget"], "budget", ["reset", "void"]], decision = "forbidden")
prefix_rule(pattern = [["forge", "forge-budget"], "policy", "set"], decision = "forbidden")
prefix_rule(pattern = [["forge", "forge-budget"], "hooks", "uninstall"], decision = "forbidden")
"""  # noqa: E501


def _entry_fields(event: str, gates: bool) -> Settings:
    # Codex allows the hooks of a closing turn or session three seconds at most.
    return {"timeout": 3 if event in ("Interrupt", "SessionEnd") else HOOK_TIMEOUT_SECONDS}


def _inspect(installer: Installer, settings: Mapping[Path, Settings]) -> Iterator[Finding]:
    hooks = list_hooks(installer.project.root, installer.context)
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
    extra_files={RULES_FILE: _RULES},
    next_steps=lambda scope: [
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
