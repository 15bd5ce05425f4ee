"""Describes a hook call and Forge's answer in terms that suit every host."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from forge.core.entries import label
from forge.core.text import checksum, storable

Payload = Mapping[str, Any]
#: This stands for the session when a payload names none.
UNKNOWN_SESSION = "unknown"


class ToolCall(NamedTuple):
    """One use of a tool by an agent."""

    name: str
    #: The host's id for it, which its log uses too. A gateway may give many calls the same one.
    id: str | None = None
    #: The shell command that it runs, and the files that it edits.
    command: str = ""
    edits: tuple[str, ...] = ()
    #: What `call_signature` returns for it. This is equal for calls with the same input.
    signature: str = ""
    #: When the host asked about it. With no id, this shows that two hooks mean the same call.
    asked_at: str | None = None
    #: Whether it failed. This is None if it has yet to run, or if the host does not say.
    failed: bool | None = None


class HookCall(NamedTuple):
    """What a host tells Forge when it fires a hook."""

    event: str
    session: str
    cwd: str | None
    #: The logs that the payload names, the caller's own first.
    logs: tuple[str, ...]
    agent: str | None
    payload: Payload
    #: The call that waits for permission if `gates_tool` is set, and otherwise calls that ended.
    tool_calls: tuple[ToolCall, ...] = ()
    #: Whether its tool call has yet to run.
    gates_tool: bool = False
    #: This is false where the host ignores a stop, or takes it as a reason to go on.
    can_stop: bool = False
    can_tell_model: bool = False
    #: Whether the response that asked for `tool_calls` is about to reach the log.
    awaits_log: bool = False
    #: Whether the session's log will repeat responses from before the session began.
    replays: bool = False
    #: Whether the person has just sent a prompt, which clears a tripped breaker.
    from_person: bool = False
    #: Why the host must not do what it is about to do, whatever the budget says.
    objection: str | None = None


class Answer(NamedTuple):
    """What Forge has decided about one hook call."""

    #: Why the agent must stop.
    stop: str | None = None
    #: Why this one call is refused, although the agent may go on.
    deny: str | None = None
    to_model: str | None = None
    to_person: str | None = None
    over_budget: bool = False
    #: Whether every budget here lets an agent go on if Forge should later fail to answer.
    allows_on_error: bool = False


class Reply(NamedTuple):
    """An answer in the form that one host understands."""

    stdout: dict[str, Any]
    #: This goes to stderr with exit 1, where the host shows a person nothing else.
    complaint: str | None = None


def text_of(fields: object, name: str) -> str | None:
    """Return a payload's field if it holds text, and otherwise None."""
    value = fields.get(name) if isinstance(fields, Mapping) else None
    return storable(value) if isinstance(value, str) and value else None


def label_of(fields: object, name: str) -> str | None:
    """Return a payload's text field, shortened to fit in an event."""
    value = text_of(fields, name)
    return value and label(value)


def call_signature(name: object, arguments: object) -> str:
    """Return a tool's name with a checksum of its input. None of the input itself is kept."""
    return f"{name} {checksum(json.dumps(arguments, sort_keys=True))}"
