"""Codex's hook payloads and replies. No reply ends its loop, so tools and prompts are refused."""

import re

from forge.hosts import calls
from forge.hosts.calls import Answer, HookCall, HookProtocol, Payload, Reply

_SETTLING_EVENTS = ("SessionStart", "Stop", "SubagentStop", "Interrupt", "SessionEnd")
_PATCHED_FILE = re.compile(r"(?m)^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)\s*$")


def read(payload: Payload) -> HookCall | None:
    call = calls.basic_call(payload)
    if call.event == "PreToolUse":
        tool_call = calls.basic_tool_call(payload, ())
        # A patch comes as the tool's `command`, or inside a shell command.
        tool_call = tool_call._replace(edits=tuple(_PATCHED_FILE.findall(tool_call.command)))
        if tool_call.name == "apply_patch":
            tool_call = tool_call._replace(command="")
        return call._replace(
            tool_calls=(tool_call,), gates_tool=True, can_stop=True, can_tell_model=True
        )
    if call.event == "UserPromptSubmit":
        return call._replace(can_stop=True, can_tell_model=True)
    if call.event == "PostToolUse":
        return call._replace(can_tell_model=True)
    if call.event == "PreCompact":
        return call._replace(can_stop=True)
    return call if call.event in _SETTLING_EVENTS else None


def reply(call: HookCall, answer: Answer) -> Reply:
    fields = calls.telling(call, answer)
    if call.gates_tool and (reason := answer.stop or answer.deny):
        # Nothing more: with `continue` or any unknown key, Codex discards this and runs the tool.
        fields |= calls.denying(call, reason)
    elif answer.stop:
        fields |= {"continue": False, "stopReason": answer.stop}
    return Reply(fields)


def _after_stop(call: HookCall) -> None:
    if call.gates_tool and (turn := calls.text_of(call.payload, "turn_id")):
        from forge.hosts.codex.app_server import interrupt_turn

        interrupt_turn(call.agent or call.session, turn)


PROTOCOL = HookProtocol(read, reply, "PreToolUse", after_stop=_after_stop)
