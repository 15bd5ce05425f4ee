"""Gives keys to Copilot's tool calls, whose hooks carry no id.

The calls of one response all carry the same time, so two of them can look exactly alike. So can one
call that reaches hooks in two scopes. Counting what each scope has seen tells those cases apart.
"""

from collections.abc import Mapping

from forge.core.text import checksum
from forge.hosts.calls import HookCall
from forge.hosts.usage import tool_key

_REMEMBERED_CALLS = 100

#: For each call that was asked about, how often each scope's hook has seen one like it.
Sightings = Mapping[str, Mapping[str, int]]


def number_call(call: HookCall, origin: str, before: Sightings) -> tuple[dict[str, str], Sightings]:
    """Return the waiting call as `Reading.waiting_calls` holds it, and the new sightings."""
    asked = call.tool_calls[0] if call.gates_tool else None
    if not asked or not asked.asked_at:
        return {}, before
    name = f"{asked.asked_at}:{checksum(f'{call.session} {call.agent} {asked.signature}')}"
    seen = dict(before.get(name, {}))
    # Claude Code's two scopes cannot be told apart, so they give way to Copilot's own hooks.
    if not origin and any(seen):
        return {}, before
    seen[origin] = seen.get(origin, 0) + 1
    after = dict([*{**before, name: seen}.items()][-_REMEMBERED_CALLS:])
    return {tool_key(f"{name}:{seen[origin]}"): asked.signature}, after
