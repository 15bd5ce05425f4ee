"""Follows each tool call in a Codex rollout, from the row that asks for it to its end.

A call ends exactly once, under the id that its hook had. A shell command that outlives its call
stays open until a later row gives its exit code.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TypedDict

from forge.core.entries import label
from forge.core.text import parse_json
from forge.hosts.base import Logged, text_of, tool_key, was_refused
from forge.hosts.identity import RecentIds, fingerprint_of
from forge.hosts.logs import Row, State

#: This many recent ids are kept, to notice when a gateway uses one again.
REMEMBERED_IDS = 32

_SHELL = "Bash"
_SHELL_NAMES = (None, "exec_command", "shell", "shell_command", "local_shell", "container.exec")
_CALL_TYPES = ("function_call", "custom_tool_call", "local_shell_call")
_OUTPUT_TYPES = ("function_call_output", "custom_tool_call_output")
#: In code mode the model calls this tool, and only the calls that its script makes fire hooks.
_SCRIPT_TOOL = "exec"
_SCRIPTED_ID_PREFIX = "exec-"
_SCRIPTED_TOOLS = {"CommandExecution": _SHELL, "FileChange": "apply_patch"}
_EXIT_CODE = re.compile(r"(?m)^(?:Process exited with code|Exit code:) (-?\d{1,10})$")
_STILL_RUNNING = re.compile(r"(?m)^Process running with session ID (\d{1,20})$")
_MAX_OPEN_CALLS = 128


class _OpenCall(TypedDict):
    """A call that has yet to end, or whose output has yet to come."""

    key: str
    tool: str
    has_ended: bool
    #: The process that it left running when its output came.
    process: str | None
    #: The process that it writes to, if it is a `write_stdin`.
    writes_to: str | None


def tool_calls(row: Row, item: Logged, state: State) -> Iterator[Logged]:
    """Yield the calls that a row begins or ends. `item` holds what all of the row's items share."""
    payload = row["payload"]
    kind = payload.get("type")
    calls: list[_OpenCall] = state.setdefault("open_calls", [])
    if kind in _CALL_TYPES and payload.get("name") != _SCRIPT_TOOL:
        yield from _begin(row, item, calls, state.setdefault("call_ids", {}))
    elif kind in _OUTPUT_TYPES:
        yield from _take_output(payload, item, calls)
    elif kind == "item_completed":
        yield from _take_completion(payload["item"], item, calls)
    elif kind == "exec_command_end":
        completion = payload | {"id": payload.get("call_id"), "type": "CommandExecution"}
        yield from _take_completion(completion, item, calls)


def _begin(row: Row, item: Logged, calls: list[_OpenCall], recent: State) -> Iterator[Logged]:
    """Yield the call that a row asks for, and remember it as open."""
    payload = row["payload"]
    call_id, name = text_of(payload, "call_id"), text_of(payload, "name")
    key, tool = _key(call_id), _SHELL if name in _SHELL_NAMES else label(name)
    # Rows that have no identity of their own can be alike and still be two calls.
    fingerprint = fingerprint_of(row, key, is_distinct="ordinal" in row or "id" in payload)
    begun, repeated = RecentIds(recent, REMEMBERED_IDS).identify(
        item._replace(key=key, tool=tool), fingerprint, has_own_time=item.copied is False
    )
    if repeated:
        return
    # Hooks would take this call for an open one with its id, so that one is given up on.
    for running in [call for call in calls if call["key"] == key and call["process"]]:
        yield _end(running, None, None, item, calls)
    if call_id:  # The hook of a call with no id has no key under which the call could end.
        writes_to = _process_named(payload.get("arguments")) if name == "write_stdin" else None
        calls.append(
            _OpenCall(key=key, tool=tool, has_ended=False, process=None, writes_to=writes_to)
        )
        del calls[:-_MAX_OPEN_CALLS]
    yield begun


def _take_output(payload: Row, item: Logged, calls: list[_OpenCall]) -> Iterator[Logged]:
    """Yield the calls that end with a tool's output."""
    key, output = _key(payload.get("call_id")), payload.get("output")
    call = next((each for each in calls if each["key"] == key and not each["process"]), None)
    if call is None:
        return
    runs_command = call["tool"] == _SHELL or call["writes_to"]
    exit_code, process, shown = _outcome(output) if runs_command else (None, None, output)
    if call["tool"] == _SHELL and process and not call["has_ended"]:
        call["process"] = process
        return
    calls.remove(call)
    if call["writes_to"] and exit_code is not None:
        for command in [each for each in calls if each["process"] == call["writes_to"]]:
            # Only its last words are here. With their heading, they read like no other result.
            yield _end(command, exit_code, output, item, calls)
    is_refusal = exit_code is None and process is None and was_refused(output)
    if not call["has_ended"] and not is_refusal:
        yield _end(call, exit_code if call["tool"] == _SHELL else None, shown, item, calls)


def _take_completion(completion: Row, item: Logged, calls: list[_OpenCall]) -> Iterator[Logged]:
    """Yield the call that ends with a completion. No other row shows a call made by a script."""
    call_id, kind = str(completion.get("id")), str(completion.get("type"))
    key, is_command = _key(call_id), kind == "CommandExecution"
    has_run = is_command and completion.get("status") != "declined"
    exit_code = completion.get("exit_code") if has_run else None
    output = completion.get("aggregated_output") if is_command else completion.get("result")
    own = [call for call in calls if call["key"] == key]
    if own:
        commands = [call for call in own if call["tool"] == _SHELL and not call["has_ended"]]
        process = text_of(completion, "process_id")
        matching = [call for call in commands if not process or call["process"] in (None, process)]
        if is_command and matching:
            yield _end(matching[0], exit_code, output, item, calls)
    elif call_id.startswith(_SCRIPTED_ID_PREFIX):
        tool = _SCRIPTED_TOOLS.get(kind, kind)
        failed = _has_failed(exit_code)
        yield item._replace(key=key, tool=tool, ended=True, failed=failed, output=output)


def _end(
    call: _OpenCall, exit_code: object, output: object, item: Logged, calls: list[_OpenCall]
) -> Logged:
    """Return the item that ends a call. The call is kept for as long as its output is to come."""
    call["has_ended"] = True
    if call["process"]:
        calls.remove(call)
    failed = _has_failed(exit_code)
    return item._replace(
        key=call["key"], tool=call["tool"], ended=True, failed=failed, output=output
    )


def _outcome(output: object) -> tuple[int | None, str | None, object]:
    """Return a command's exit code, the process that is still running, and what it has shown."""
    if isinstance(output, list):
        output = text_of(output[0], "text") if output else ""
    text = text_of(output, "content") or str(output)
    if text.startswith("{"):  # The oldest versions wrap the output in JSON.
        with suppress(ValueError, TypeError, LookupError):
            fields = parse_json(text.encode())
            return int(fields["metadata"]["exit_code"]), None, fields.get("output")
    # What follows the heading is the command's own, and may say anything.
    heading, mark, shown = text.partition("Output:")
    exited, running = _EXIT_CODE.search(heading), _STILL_RUNNING.search(heading)
    shown = shown.removeprefix("\n") if mark else text
    return int(exited[1]) if exited else None, running[1] if running else None, shown


def _process_named(arguments: object) -> str | None:
    """Return the process that the arguments of a `write_stdin` name."""
    with suppress(ValueError, TypeError, LookupError):
        return label(parse_json(str(arguments).encode())["session_id"])
    return None


def _has_failed(exit_code: object) -> bool | None:
    return exit_code != 0 if type(exit_code) is int else None


def _key(call_id: object) -> str:
    return label(tool_key(str(call_id or "")))
