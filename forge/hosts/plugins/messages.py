"""The messages that Forge's plugins send, and the replies that they obey."""

from typing import Any

from forge.core.context import Context
from forge.hosts.base import Host
from forge.hosts.calls import Answer, HookCall, Payload, Reply
from forge.hosts.json_hooks import payloads
from forge.hosts.tools import tool_call_in

PLUGIN_FILE = "forge-budget.js"


class PluginHost(Host):
    """A host whose plugin asks Forge before each model request and each tool."""

    tool_event = "PreToolUse"

    def read_call(self, payload: Payload, context: Context) -> HookCall | None:
        """Translate a plugin's message, and say what Forge may do at its event."""
        call = payloads.basic_call(payload)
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
        reason = answer.stop or answer.deny
        # The person sees a stop when the request is refused, and need not see it for each tool.
        shown = [None if call.gates_tool else answer.stop, answer.to_person]
        fields: dict[str, Any] = {
            "decision": reason and "deny",
            "reason": reason,
            "additionalContext": answer.to_model,
            "systemMessage": "\n".join(filter(None, shown)),
        }
        said = {name: value for name, value in fields.items() if value}
        return Reply(said | {"allowsOnError": answer.allows_on_error})
