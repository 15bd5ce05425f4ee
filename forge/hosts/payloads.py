"""Reads and writes the parts of a hook's JSON that several hosts spell alike."""

import re
from collections.abc import Mapping
from typing import Any

from forge.core.commands import PATCHED_FILE
from forge.core.context import Context
from forge.hosts.base import (
    UNKNOWN_SESSION,
    Answer,
    HookCall,
    Host,
    Payload,
    Reply,
    ToolCall,
    call_signature,
    label_of,
    text_of,
)

PLUGIN_FILE = "forge-budget.js"

# These are compiled when they are first used, which most hooks never do.
_EDITING_TOOLS = r"(?i)write|create|(multi)?edit|(apply_)?patch|str_replace(_editor)?"
_CAPTION_FIELDS = ("description", "justification")
_PATH_FIELDS = ("path", "filePath", "file_path")
_PATCH_FIELDS = ("patchText", "patch", "input", "command")


def basic_call(payload: Payload) -> HookCall:
    """Return a call with the fields that every such payload has."""
    logs = (text_of(payload, name) for name in ("transcript_path", "agent_transcript_path"))
    return HookCall(
        event=text_of(payload, "hook_event_name") or "",
        session=label_of(payload, "session_id") or UNKNOWN_SESSION,
        cwd=text_of(payload, "cwd"),
        logs=tuple(filter(None, logs)),
        agent=label_of(payload, "agent_id"),
        payload=payload,
        model=label_of(payload, "model"),
    )


def basic_tool_call(fields: object, editing_tools: tuple[str, ...]) -> ToolCall:
    """Return the tool call in a payload, with the file that it edits, if any."""
    name = label_of(fields, "tool_name") or "unknown"
    arguments = fields.get("tool_input") if isinstance(fields, Mapping) else None
    path = text_of(arguments, "file_path") or text_of(arguments, "notebook_path")
    edits = (path,) if path and name in editing_tools else ()
    signature = call_signature(name, arguments)
    return ToolCall(
        name,
        id=text_of(fields, "tool_use_id"),
        command=text_of(arguments, "command") or "",
        edits=edits,
        signature=signature,
        action=_action_without_caption(name, arguments) or signature,
        asked_at=label_of(fields, "timestamp"),
    )


def _action_without_caption(name: str, arguments: object) -> str | None:
    """Only a command or a subagent's task has a caption. Elsewhere a description is content."""
    if not (isinstance(arguments, Mapping) and arguments.keys() & {"command", "prompt"}):
        return None
    return call_signature(name, {k: v for k, v in arguments.items() if k not in _CAPTION_FIELDS})


def tool_call_in(payload: Payload) -> ToolCall:
    """Return the tool call of a host whose tools vary with the model, with each file it edits."""
    call, arguments = basic_tool_call(payload, ()), payload.get("tool_input")
    if not re.fullmatch(_EDITING_TOOLS, call.name) or call.command == "view":
        return call
    if not isinstance(arguments, Mapping):  # A patch can be the tool's whole input.
        arguments = {"patch": arguments}
    named = [text_of(arguments, field) or "" for field in _PATH_FIELDS]
    for field in _PATCH_FIELDS:
        named += patched_files(text_of(arguments, field) or "")
    # pi reads `@notes.md` as `notes.md`.
    edits = dict.fromkeys([*named, *(name.removeprefix("@") for name in named)])
    return call._replace(command="", edits=tuple(filter(None, edits)))


def patched_files(patch: str) -> tuple[str, ...]:
    """Return the files that a patch adds, changes, deletes or moves to."""
    return tuple(name.strip() for name in re.findall(PATCHED_FILE, patch))


def telling(call: HookCall, answer: Answer) -> dict[str, Any]:
    """Return the part of a reply that informs the person and the model."""
    reply: dict[str, Any] = {}
    if answer.to_person:
        reply["systemMessage"] = answer.to_person
    if answer.to_model:
        context = {"hookEventName": call.event, "additionalContext": answer.to_model}
        reply["hookSpecificOutput"] = context
    return reply


def denying(call: HookCall, reason: str) -> dict[str, Any]:
    """Return the reply that tells Claude Code or Codex not to run a tool."""
    decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": call.event, **decision}}


class PluginHost(Host):
    """A host whose plugin asks Forge before each model request and each tool."""

    tool_event = "PreToolUse"

    def read_call(self, payload: Payload, context: Context) -> HookCall | None:
        """Translate a plugin's message, and say what Forge may do at its event."""
        call = basic_call(payload)
        if call.event == "PreToolUse":
            gating = call._replace(gates_tool=True, can_stop=True, can_tell_model=True)
            return gating._replace(tool_calls=(tool_call_in(payload),))
        if call.event == "BeforeModel":
            return call._replace(can_stop=True)
        if call.event == "Prompt":
            return call._replace(from_person=not call.agent and not payload.get("automatic"))
        return call if call.event == "Settle" else None

    def reply(self, call: HookCall, answer: Answer, context: Context) -> Reply:
        """Return the reply. A refused tool ends nothing, but the request after it is refused."""
        return plugin_reply(call, answer)


def plugin_reply(call: HookCall, answer: Answer) -> Reply:
    """Return the reply that Forge's own code inside a host reads."""
    reason = answer.stop or answer.deny
    # The person sees a stop when the request is refused, and need not see it for each tool.
    shown = [None if call.gates_tool or call.can_wait else answer.stop, answer.to_person]
    fields: dict[str, Any] = {
        "decision": "deny" if reason else "wait" if answer.wait else None,
        "reason": reason,
        "additionalContext": answer.to_model,
        "systemMessage": "\n".join(filter(None, shown)),
    }
    said = {name: value for name, value in fields.items() if value}
    return Reply(said | {"allowsOnError": answer.allows_on_error})
