"""Gemini CLI's hook payloads and replies."""

from forge.hosts import calls
from forge.hosts.calls import Answer, HookCall, HookProtocol, Payload, Reply
from forge.hosts.logs import call_signature

_EDITING_TOOLS = ("write_file", "replace")


def read(payload: Payload) -> HookCall | None:
    call = calls.basic_call(payload)
    if call.event == "BeforeTool":
        tool_call = calls.basic_tool_call(payload, _EDITING_TOOLS)
        signature = call_signature(tool_call.name, payload.get("tool_input"))
        tool_call = tool_call._replace(signature=signature)
        return call._replace(tool_calls=(tool_call,), gates_tool=True, can_stop=True)
    if call.event == "BeforeModel":  # the only stop that holds inside a subagent
        return call._replace(can_stop=True)
    if call.event == "BeforeAgent":
        return call._replace(can_stop=True, can_tell_model=True)
    if call.event == "AfterTool":
        return call._replace(can_tell_model=True)
    if call.event == "SessionStart":  # on resume it names a log that does not last
        return call._replace(logs=(), replays=payload.get("source") == "resume")
    return call if call.event in ("AfterAgent", "SessionEnd") else None


def reply(call: HookCall, answer: Answer) -> Reply:
    fields = calls.telling(call, answer)
    if call.gates_tool and (reason := answer.stop or answer.deny):
        fields |= {"decision": "deny", "reason": reason}
    if answer.stop:
        # Headless, `stopReason` is printed nowhere, but `systemMessage` reaches stderr.
        message = "\n".join(filter(None, (answer.stop, answer.to_person)))
        fields |= {"continue": False, "stopReason": answer.stop, "systemMessage": message}
    return Reply(fields)


PROTOCOL = HookProtocol(
    read, reply, "BeforeTool", project_variable="GEMINI_PROJECT_DIR", kept_prefix="GEMINI_CLI_"
)
