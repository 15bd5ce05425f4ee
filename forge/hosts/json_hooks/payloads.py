"""Reads and writes the parts of a hook's JSON that several hosts spell alike."""

from collections.abc import Mapping
from typing import Any

from forge.hosts.calls import (
    UNKNOWN_SESSION,
    Answer,
    HookCall,
    Payload,
    ToolCall,
    call_signature,
    label_of,
    text_of,
)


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
    )


def basic_tool_call(fields: object, editing_tools: tuple[str, ...]) -> ToolCall:
    """Return the tool call in a payload, with the file that it edits, if any."""
    name = label_of(fields, "tool_name") or "unknown"
    arguments = fields.get("tool_input") if isinstance(fields, Mapping) else None
    path = text_of(arguments, "file_path") or text_of(arguments, "notebook_path")
    edits = (path,) if path and name in editing_tools else ()
    return ToolCall(
        name,
        id=text_of(fields, "tool_use_id"),
        command=text_of(arguments, "command") or "",
        edits=edits,
        signature=call_signature(name, arguments),
        asked_at=label_of(fields, "timestamp"),
    )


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
