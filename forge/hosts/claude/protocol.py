"""Claude Code's hook payloads and replies."""

import os
from contextlib import suppress
from pathlib import Path

from forge.core.errors import InputError
from forge.hosts import calls
from forge.hosts.calls import Answer, HookCall, HookProtocol, Payload, Reply

_EDITING_TOOLS = ("Edit", "Write", "MultiEdit", "NotebookEdit")
_SETTLING_EVENTS = ("Stop", "StopFailure", "SubagentStop", "SessionEnd", "PostToolUseFailure")


def read(payload: Payload) -> HookCall | None:
    call = calls.basic_call(payload)
    gating = call._replace(can_stop=True, can_tell_model=True)
    if call.event == "PreToolUse":
        tool_call = calls.basic_tool_call(payload, _EDITING_TOOLS)
        return gating._replace(tool_calls=(tool_call,), gates_tool=True)
    if call.event == "PostToolBatch":
        # The only event that names invalid calls, and the last one before the next request.
        listed = payload.get("tool_calls")
        batch = (
            [calls.basic_tool_call(each, ()) for each in listed if each]
            if isinstance(listed, list)
            else []
        )
        return gating._replace(tool_calls=tuple(c for c in batch if c.id), awaits_log=True)
    if call.event in ("UserPromptSubmit", "PostToolUse"):
        return gating
    if call.event == "PreCompact":
        return call._replace(can_stop=True)
    if call.event == "SessionStart":
        return call._replace(replays=payload.get("source") == "fork")
    if call.event == "ConfigChange" and _disables_hooks(calls.text_of(payload, "file_path")):
        return call._replace(objection="disableAllHooks would switch off the Forge budget")
    return call if call.event in _SETTLING_EVENTS else None


def reply(call: HookCall, answer: Answer) -> Reply:
    fields = calls.telling(call, answer)
    reason = answer.stop or answer.deny
    if call.event == "SessionEnd":
        # `claude -p` prints no stop reason, but does print the stderr of a failed SessionEnd hook.
        headless = os.environ.get("CLAUDE_CODE_SESSION_ATTENDED") == "0"
        return Reply(fields, answer.to_person if headless and answer.over_budget else None)
    if reason and call.event in ("PreCompact", "ConfigChange"):
        return Reply(fields | {"decision": "block", "reason": reason})
    if reason and call.gates_tool:  # a stop alone would let this tool run
        fields |= calls.denying(call, reason)
    if answer.stop:
        fields |= {"continue": False, "stopReason": answer.stop}
    return Reply(fields)


def _disables_hooks(path: str | None) -> bool:
    from forge.hosts.json_hooks.settings import read_settings

    with suppress(OSError, InputError):  # nor can the host read such a file
        return bool(path and read_settings(Path(path)).get("disableAllHooks"))
    return False


PROTOCOL = HookProtocol(read, reply, "PreToolUse", project_variable="CLAUDE_PROJECT_DIR")
