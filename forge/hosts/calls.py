"""A hook call and Forge's answer to it, in no host's own terms."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from forge.core.entries import MAX_LABEL_BYTES
from forge.core.text import clip, storable

Payload = Mapping[str, Any]


class ToolCall(NamedTuple):
    name: str
    #: The host's id for it, which its log uses too.
    id: str | None = None
    #: The shell command that it runs, and the files that it edits.
    command: str = ""
    edits: tuple[str, ...] = ()
    #: With no id: how to find it among the calls that wait in the log.
    signature: str | None = None


class HookCall(NamedTuple):
    event: str
    session: str
    cwd: str | None
    #: The logs that the payload names, the caller's own first.
    logs: tuple[str, ...]
    agent: str | None
    payload: Payload
    tool_calls: tuple[ToolCall, ...] = ()
    #: Its tool call has yet to run.
    gates_tool: bool = False
    #: False where an objection is ignored, or makes the host go on.
    can_stop: bool = False
    can_tell_model: bool = False
    #: The response that asked for `tool_calls` is about to reach the log, and is worth a wait.
    awaits_log: bool = False
    #: The session's log will repeat responses from before the session began.
    replays: bool = False
    #: Why the host must not do what it is about to do, whatever the budget says.
    objection: str | None = None


class Answer(NamedTuple):
    #: Why the agent must stop.
    stop: str | None = None
    #: Why this one call is refused, although the agent may go on.
    deny: str | None = None
    to_model: str | None = None
    to_person: str | None = None
    over_budget: bool = False


class Reply(NamedTuple):
    stdout: dict[str, Any]
    #: Set where the only way to be heard is to exit 1 with this on stderr.
    complaint: str | None = None


class HookProtocol(NamedTuple):
    #: None for an event that Forge has no use for, or another host's payload.
    read: Callable[[Payload], HookCall | None]
    reply: Callable[[HookCall, Answer], Reply]
    #: The event to answer as when a payload is unreadable: the one that gates a tool.
    tool_event: str
    #: Holds the folder in which the session began.
    project_variable: str | None = None
    #: The host may hide variables from its hooks, but never those with this prefix.
    kept_prefix: str | None = None
    #: More to do, once a stop has been answered.
    after_stop: Callable[[HookCall], None] | None = None


def text_of(fields: object, name: str) -> str | None:
    value = fields.get(name) if isinstance(fields, Mapping) else None
    return storable(value) if isinstance(value, str) and value else None


def label_of(fields: object, name: str) -> str | None:
    value = text_of(fields, name)
    return value and clip(value, MAX_LABEL_BYTES)


def basic_call(payload: Payload) -> HookCall:
    """The fields that all three hosts spell alike."""
    logs = (text_of(payload, name) for name in ("transcript_path", "agent_transcript_path"))
    return HookCall(
        event=text_of(payload, "hook_event_name") or "",
        session=label_of(payload, "session_id") or "unknown",
        cwd=text_of(payload, "cwd"),
        logs=tuple(filter(None, logs)),
        agent=label_of(payload, "agent_id"),
        payload=payload,
    )


def basic_tool_call(fields: object, editing_tools: tuple[str, ...]) -> ToolCall:
    name = label_of(fields, "tool_name") or "unknown"
    arguments = fields.get("tool_input") if isinstance(fields, Mapping) else None
    path = text_of(arguments, "file_path") or text_of(arguments, "notebook_path")
    edits = (path,) if path and name in editing_tools else ()
    return ToolCall(
        name, text_of(fields, "tool_use_id"), text_of(arguments, "command") or "", edits
    )


def telling(call: HookCall, answer: Answer) -> dict[str, Any]:
    """The part of a reply that informs, which all three hosts spell alike."""
    reply: dict[str, Any] = {}
    if answer.to_person:
        reply["systemMessage"] = answer.to_person
    if answer.to_model:
        context = {"hookEventName": call.event, "additionalContext": answer.to_model}
        reply["hookSpecificOutput"] = context
    return reply


def denying(call: HookCall, reason: str) -> dict[str, Any]:
    """How Claude Code and Codex are told not to run a tool."""
    decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": call.event, **decision}}
