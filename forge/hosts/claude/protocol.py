"""Claude Code's hook payloads and replies."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from forge.core.context import Context
from forge.core.errors import InputError
from forge.hosts import host_named, payloads
from forge.hosts.base import Answer, HookCall, Host, Payload, Reply, ToolCall, text_of
from forge.project.roots import Project

_FAILURE = re.compile(r"(Error: )?Exit code [1-9]|<tool_use_error>|Command timed out")
_EDITING_TOOLS = ("Edit", "Write", "MultiEdit", "NotebookEdit")
#: Forge's mod sends these two. It runs inside Claude Code, and sees each model request.
_BEFORE_REQUEST, _FAILED_REQUEST = "BeforeModel", "ModelFailure"
_ENDING_EVENTS = ("Stop", "StopFailure", "SubagentStop", "SessionEnd", _FAILED_REQUEST)
#: The mod leaves what the host says of a subscription here, for the hooks that follow.
PLAN_VARIABLE = "FORGE_PLAN_USAGE"


class ClaudeCode(Host):
    """Claude Code obeys a stop at a prompt, at a tool and after each batch of tools."""

    name = "claude"
    title = "Claude Code"
    tool_event = "PreToolUse"
    spawning_tools = ("Agent", "Task")
    reports_plan = True
    shell_prefix = "!"
    project_variable = "CLAUDE_PROJECT_DIR"
    waiting_tools = ("TaskOutput", "BashOutput", "Monitor", "ScheduleWakeup", "ReadNotifications")

    def sender(self, payload: Payload, context: Context) -> Host:
        """Return Copilot CLI if it is running these hooks, and otherwise Claude Code."""
        # A Claude Code that Copilot has started inherits the variable, but sends no time.
        if context.env.get("COPILOT_CLI") and "timestamp" in payload:
            return host_named("copilot")
        return self

    def read_call(self, payload: Payload, context: Context) -> HookCall | None:
        """Translate a payload, and say what Forge may do at its event."""
        call = payloads.basic_call(payload)
        gating = call._replace(can_stop=True, can_tell_model=True)
        if call.event == "PreToolUse":
            tool_call = payloads.basic_tool_call(payload, _EDITING_TOOLS)
            return gating._replace(tool_calls=(tool_call,), gates_tool=True)
        if call.event == "PostToolBatch":
            # The only event that names invalid calls, and the last one before the next request.
            listed = payload.get("tool_calls")
            batch = (
                [_ended_call(each) for each in listed if each] if isinstance(listed, list) else []
            )
            return gating._replace(tool_calls=tuple(c for c in batch if c.id), awaits_log=True)
        if call.event == "UserPromptSubmit":
            # The end of a background subagent wakes its parent with a prompt too.
            woken = (text_of(payload, "prompt") or "").startswith("<task-notification>")
            return gating._replace(from_person=not woken)
        if call.event == "PostToolUse":
            return gating
        if call.event == _BEFORE_REQUEST:
            answered = payload.get("was_answered") is True
            return call._replace(can_stop=True, can_wait=True, awaits_log=answered)
        if call.event == "PreCompact":
            return call._replace(can_stop=True)
        if call.event == "SessionStart":
            return call._replace(replays=payload.get("source") == "fork")
        if call.event == "ConfigChange" and _disables_hooks(text_of(payload, "file_path")):
            return call._replace(objection="disableAllHooks would switch off the Forge budget")
        if call.event in _ENDING_EVENTS:
            return call._replace(ends_turn=True)
        return call if call.event == "PostToolUseFailure" else None

    def reply(self, call: HookCall, answer: Answer, context: Context) -> Reply:
        """Return the reply. It takes both a denial and a stop to end the loop at a tool."""
        if call.event in (_BEFORE_REQUEST, _FAILED_REQUEST):
            return payloads.plugin_reply(call, answer)
        fields = payloads.telling(call, answer)
        reason = answer.stop or answer.deny
        if call.event == "SessionEnd":
            # `claude -p` prints no stop reason, but it does print a failed SessionEnd's stderr.
            headless = context.env.get("CLAUDE_CODE_SESSION_ATTENDED") == "0"
            return Reply(fields, answer.to_person if headless and answer.over_budget else None)
        if reason and call.event in ("PreCompact", "ConfigChange"):
            return Reply(fields | {"decision": "block", "reason": reason})
        if reason and call.gates_tool:  # A stop alone would let this tool run.
            fields |= payloads.denying(call, reason)
        if answer.stop:
            fields |= {"continue": False, "stopReason": answer.stop}
        return Reply(fields)

    def hook_files(self, project: Project, context: Context) -> Mapping[str, Path]:
        """Return the settings file of each scope."""
        return {
            "local": project.root / ".claude/settings.local.json",
            "project": project.root / ".claude/settings.json",
            "user": user_folder(context) / "settings.json",
        }

    def protected_files(self, project: Project, context: Context) -> list[Path]:
        """Return the settings files. A linked worktree also loads the main one's local file."""
        main_local = project.main_root / ".claude/settings.local.json"
        return [*super().protected_files(project, context), main_local, mod_folder(context)]


def mod_folder(context: Context) -> Path:
    """Return where Forge's mod lies. A project's would not load until its folder is trusted."""
    return user_folder(context) / "skills/forge-budget"


def user_folder(context: Context) -> Path:
    """Return the folder that holds the user's own Claude Code settings and logs."""
    return Path(context.env.get("CLAUDE_CONFIG_DIR") or context.home() / ".claude")


def _ended_call(fields: object) -> ToolCall:
    output = fields.get("tool_response") if isinstance(fields, Mapping) else None
    failed = isinstance(output, str) and bool(_FAILURE.match(output))
    return payloads.basic_tool_call(fields, ())._replace(failed=failed, output=output)


def _disables_hooks(path: str | None) -> bool:
    from forge.hosts.install.settings import read_settings

    with suppress(OSError, InputError):  # The host cannot read such a file either.
        return bool(path and read_settings(Path(path)).get("disableAllHooks"))
    return False


HOST = ClaudeCode()
