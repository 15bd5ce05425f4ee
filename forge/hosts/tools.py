"""Finds the files that a tool call edits, for hosts whose tools vary with the model."""

import re
from collections.abc import Mapping

from forge.hosts.calls import Payload, ToolCall, text_of
from forge.hosts.json_hooks import payloads

_EDITING_TOOLS = re.compile(r"(?i)write|create|(multi)?edit|(apply_)?patch|str_replace(_editor)?")
_PATH_FIELDS = ("path", "filePath", "file_path")
_PATCH_FIELDS = ("patchText", "patch", "input", "command")
_PATCHED_FILE = re.compile(r"(?m)^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)")


def tool_call_in(payload: Payload) -> ToolCall:
    """Return the tool call in a payload, with every file that it names for editing."""
    call, arguments = payloads.basic_tool_call(payload, ()), payload.get("tool_input")
    if not _EDITING_TOOLS.fullmatch(call.name) or call.command == "view":
        return call
    if not isinstance(arguments, Mapping):  # A patch can be the tool's whole input.
        arguments = {"patch": arguments}
    named = [text_of(arguments, field) or "" for field in _PATH_FIELDS]
    for field in _PATCH_FIELDS:
        named += [name.strip() for name in _PATCHED_FILE.findall(text_of(arguments, field) or "")]
    # pi reads `@notes.md` as `notes.md`.
    edits = dict.fromkeys([*named, *(name.removeprefix("@") for name in named)])
    return call._replace(command="", edits=tuple(filter(None, edits)))
