"""Gemini CLI's hook payloads and replies."""

import re
from collections.abc import Mapping
from pathlib import Path

from forge.core.context import Context
from forge.hosts import payloads
from forge.hosts.base import Answer, HookCall, Host, Payload, Reply, ToolCall, label_of
from forge.project.roots import Project

_FAILURE = re.compile(r"(?m)^Exit Code: -?[1-9]")
_PROCESS_GROUP = re.compile(r"Process Group PGID: \d+")
_EDITING_TOOLS = ("write_file", "replace")


class GeminiCli(Host):
    """Gemini CLI obeys a stop before each model request and each tool."""

    name = "gemini"
    title = "Gemini CLI"
    tool_event = "BeforeTool"
    project_variable = "GEMINI_PROJECT_DIR"
    spawning_tools = ("invoke_agent",)
    names_subagents = False
    kept_prefix = "GEMINI_CLI_"
    waiting_tools = ("read_background_output", "list_background_processes")

    def read_call(self, payload: Payload, context: Context) -> HookCall | None:
        """Translate a payload, and say what Forge may do at its event."""
        call = payloads.basic_call(payload)
        if call.event == "BeforeTool":
            tool_call = payloads.basic_tool_call(payload, _EDITING_TOOLS)
            return call._replace(tool_calls=(tool_call,), gates_tool=True, can_stop=True)
        if call.event == "BeforeModel":  # This is the only stop that holds inside a subagent.
            return call._replace(can_stop=True, model=label_of(payload.get("llm_request"), "model"))
        if call.event == "BeforeAgent":
            return call._replace(can_stop=True, can_tell_model=True, from_person=True)
        if call.event == "AfterTool":
            return call._replace(tool_calls=(_ended_call(payload),), can_tell_model=True)
        if call.event == "SessionStart":  # On resume, it names a log that does not last.
            return call._replace(logs=(), replays=payload.get("source") == "resume")
        return call if call.event in ("AfterAgent", "SessionEnd") else None

    def reply(self, call: HookCall, answer: Answer, context: Context) -> Reply:
        """Return the reply, with the reason where a headless run prints it."""
        fields = payloads.telling(call, answer)
        reason = answer.stop or answer.deny
        if call.gates_tool and reason:
            fields |= {"decision": "deny", "reason": reason}
        if answer.stop:
            # Headless, `stopReason` is printed nowhere, but `systemMessage` reaches stderr.
            message = "\n".join(filter(None, (answer.stop, answer.to_person)))
            fields |= {"continue": False, "stopReason": answer.stop, "systemMessage": message}
        return Reply(fields)

    def hook_files(self, project: Project, context: Context) -> Mapping[str, Path]:
        """Return the settings file of each scope."""
        return {
            "project": project.root / ".gemini/settings.json",
            "user": user_folder(context) / "settings.json",
        }


def _ended_call(payload: Payload) -> ToolCall:
    response = payload.get("tool_response")
    fields = response if isinstance(response, dict) else {}
    output, failed = fields.get("llmContent"), bool(fields.get("error"))
    if isinstance(output, str):
        output, failed = _PROCESS_GROUP.sub("", output), failed or bool(_FAILURE.search(output))
    return payloads.basic_tool_call(payload, ())._replace(failed=failed, output=output)


def user_folder(context: Context) -> Path:
    """Return the folder that holds the user's own Gemini settings and logs."""
    return Path(context.env.get("GEMINI_CLI_HOME") or context.home()) / ".gemini"


HOST = GeminiCli()
