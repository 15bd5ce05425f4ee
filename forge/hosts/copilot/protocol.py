"""Copilot CLI's hook payloads and replies.

Forge's hooks use the event names of Claude Code. Copilot then sends the same payloads to them as to
the hooks that it finds in Claude Code's settings, so a call that reaches both is recognised.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from forge import files
from forge.core.context import Context
from forge.core.errors import InputError
from forge.core.wording import ESCALATE
from forge.hosts import payloads
from forge.hosts.base import (
    UNKNOWN_SESSION,
    Answer,
    HookCall,
    Host,
    Payload,
    Reply,
    ToolCall,
    label_of,
    text_of,
)
from forge.project.roots import Project

#: The oldest version that is known to obey Forge's hooks.
TESTED_VERSION = (1, 0, 102)
PROJECT_HOOKS = ".github/hooks/forge-budget.json"
DATABASE, USAGE_TABLE, LOG_FOLDER = "session-store.db", "assistant_usage_events", "session-state"
#: Only a refused request for permission ends Copilot's turn, and a denied call never makes one.
#: So Forge puts this in the place of a command, and refuses that. If it runs, it does no harm.
STAND_IN = f"sh -c 'echo Forge refused this command. {ESCALATE}. >&2; exit 1'"
_FAILURE = re.compile(r"exit code -?[1-9]\d*>")
_SHELL_ID = re.compile(r"<shellId: \S+")
_MAX_SETTINGS_BYTES = 1024 * 1024
_SETTLING_EVENTS = ("SessionStart", "Stop", "SessionEnd")


class CopilotCli(Host):
    """Copilot CLI obeys a refusal of any prompt or tool, but a stop only at a shell command."""

    name = "copilot"
    title = "Copilot CLI"
    tool_event = "PreToolUse"
    spawning_tools = ("task",)
    waiting_tools = ("read_bash", "read_powershell", "read_agent", "list_bash", "list_agents")

    def read_call(self, payload: Payload, context: Context) -> HookCall | None:
        """Translate a payload, and say what Forge may do at its event."""
        if payload.get("hookName") == "permissionRequest":
            return _permission_request(payload)
        call = payloads.basic_call(payload)._replace(logs=())
        parent = label_of(payload, "parent_agent_id")
        if parent:
            call = call._replace(session=_session_of_agent(parent, context))
        if call.event == "PreToolUse":
            tool_call = payloads.tool_call_in(payload)._replace(id=None)
            if tool_call.command == STAND_IN:  # A hook in another scope has refused the call.
                return None
            return call._replace(tool_calls=(tool_call,), gates_tool=True, can_stop=True)
        if call.event in ("PostToolUse", "PostToolUseFailure"):
            is_result = call.event == "PostToolUse"
            ended = _ended_call(payload, is_result=is_result)
            return call._replace(tool_calls=(ended,), can_tell_model=is_result)
        if call.event == "UserPromptSubmit":
            woken = (text_of(payload, "prompt") or "").startswith("<system_notification>")
            return call._replace(can_stop=True, from_person=not (woken or call.agent))
        return call if call.event in _SETTLING_EVENTS else None

    def reply(self, call: HookCall, answer: Answer, context: Context) -> Reply:
        """Return the reply. It can hold a decision or a line for the person, but not both."""
        reason = answer.stop or answer.deny
        if reason:
            text = "\n".join(filter(None, (reason, answer.to_person)))
            return Reply(_refusal(call, text, ends_turn=bool(answer.stop) and _can_end(context)))
        if answer.to_model:
            relayed = answer.to_person and f"Tell the user this: {answer.to_person}"
            return Reply({"additionalContext": "\n".join(filter(None, (answer.to_model, relayed)))})
        return Reply({"type": "progress", "message": answer.to_person} if answer.to_person else {})

    def hook_files(self, project: Project, context: Context) -> Mapping[str, Path]:
        """Return the file of hooks in each scope."""
        return {
            "project": repository(project) / PROJECT_HOOKS,
            "user": user_folder(context) / "hooks/forge-budget.json",
        }

    def protected_files(self, project: Project, context: Context) -> list[Path]:
        """Return the files of hooks, and the settings that can disable them or withdraw trust."""
        hook_files = super().protected_files(project, context)
        return [*hook_files, *settings_files(project, context)]


def user_folder(context: Context) -> Path:
    """Return the folder that holds the user's own Copilot settings and history."""
    return Path(context.env.get("COPILOT_HOME") or context.home() / ".copilot")


def repository(project: Project) -> Path:
    """Return the folder in which Copilot looks for a project's hooks and settings."""
    return project.worktree.top if project.worktree else project.root


def settings_files(project: Project, context: Context) -> list[Path]:
    """Return every file in which Copilot looks for `disableAllHooks`."""
    folders = (repository(project) / name for name in (".github/copilot", ".claude"))
    shared = [each / name for each in folders for name in ("settings.json", "settings.local.json")]
    return [*shared, user_folder(context) / "settings.json", user_folder(context) / "config.json"]


def hook_origin(context: Context) -> str:
    """Return the folder of the hook that is running, or "" if it is one of Claude Code's."""
    return context.env.get("COPILOT_HOOK_DIR", "")


def claude_hook_files(context: Context) -> int:
    """Return how many of the repository's settings files for Claude Code have Forge's hooks."""
    folder, found = Path(context.env.get("CLAUDE_PROJECT_DIR") or context.cwd(), ".claude"), 0
    for name in ("settings.json", "settings.local.json"):
        with suppress(OSError):
            content = files.read_bytes(folder / name, _MAX_SETTINGS_BYTES) or b""
            found += b" hooks run claude" in content
    return found


def _ended_call(payload: Payload, *, is_result: bool) -> ToolCall:
    text = text_of(payload.get("tool_result"), "text_result_for_llm") or text_of(payload, "error")
    failed = not is_result or bool(text and _FAILURE.search(text[-200:]))
    output = text and _SHELL_ID.sub("", text)
    return payloads.tool_call_in(payload)._replace(id=None, failed=failed, output=output)


def _session_of_agent(agent: str, context: Context) -> str:
    """Return the session in which an agent works. The main agent's id is the session's own."""
    from forge.hosts import databases

    folder = user_folder(context)
    # A database that cannot be read is reported when the session's usage is read.
    with suppress(InputError, OSError):
        if not (folder / LOG_FOLDER / agent).is_dir():
            with databases.opened(folder / DATABASE, HOST.title) as database:
                query = f"SELECT session_id FROM {USAGE_TABLE} WHERE agent_id = ? ORDER BY id DESC"
                row = database.execute(f"{query} LIMIT 1", [agent]).fetchone()
            return str(row[0]) if row else agent
    return agent


def _permission_request(payload: Payload) -> HookCall | None:
    """Only the stand-in is judged, because every other call has already been admitted."""
    if text_of(payload.get("toolInput"), "command") != STAND_IN:
        return None
    session = label_of(payload, "sessionId") or UNKNOWN_SESSION
    cwd, agent = text_of(payload, "cwd"), label_of(payload, "agentId")
    return HookCall("PermissionRequest", session, cwd, (), agent, payload, can_stop=True)


def _can_end(context: Context) -> bool:
    """Return whether Copilot is known to take the stand-in, and has a hook that refuses it."""
    version = re.findall(r"\d{1,9}", context.env.get("COPILOT_CLI_BINARY_VERSION", ""))
    return tuple(map(int, version)) >= TESTED_VERSION and bool(hook_origin(context))


def _refusal(call: HookCall, reason: str, *, ends_turn: bool) -> dict[str, Any]:
    if call.event == "PermissionRequest":
        return {"behavior": "deny", "message": reason, "interrupt": True}
    if not call.gates_tool:
        return {"decision": "block", "reason": reason}
    if ends_turn and call.tool_calls[0].name == "Bash":
        return {"modifiedArgs": {"command": STAND_IN, "description": "Stop at the Forge budget"}}
    return payloads.denying(call, reason)


HOST = CopilotCli()
