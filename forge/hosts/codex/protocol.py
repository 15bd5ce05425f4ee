"""Codex's hook payloads and replies. No reply ends its loop, so tools and prompts are refused."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from forge.core import system
from forge.core.context import Context
from forge.hosts import payloads
from forge.hosts.base import Answer, HookCall, Host, Payload, Reply, text_of
from forge.project.git import Worktree, find_worktree
from forge.project.roots import Project

RULES_FILE = "rules/forge-budget.rules"
_SETTLING_EVENTS = ("SessionStart", "Stop", "SubagentStop", "Interrupt", "SessionEnd")
#: The first message to Codex's app server, which offers what its hooks do not.
INITIALIZE = {
    "id": 1,
    "method": "initialize",
    "params": {"clientInfo": {"name": "forge-budget", "version": "1"}},
}
_INTERRUPT_STEP_SECONDS = 0.25


class Codex(Host):
    """No reply ends Codex's loop, so Forge refuses its tools and prompts and interrupts it."""

    name = "codex"
    title = "Codex"
    tool_event = "PreToolUse"
    spawning_tools = ("collaborationspawn_agent", "spawn_agent")
    reports_plan = True
    waiting_tools = ("write_stdin", "wait", "wait_agent", "sleep")

    def read_call(self, payload: Payload, context: Context) -> HookCall | None:
        """Translate a payload, and say what Forge may do at its event."""
        call = payloads.basic_call(payload)
        if call.event == "PreToolUse":
            tool_call = payloads.basic_tool_call(payload, ())
            # A patch comes as the tool's `command`, or inside a shell command.
            tool_call = tool_call._replace(edits=payloads.patched_files(tool_call.command))
            if tool_call.name == "apply_patch":
                tool_call = tool_call._replace(command="")
            return call._replace(
                tool_calls=(tool_call,), gates_tool=True, can_stop=True, can_tell_model=True
            )
        if call.event == "UserPromptSubmit":
            return call._replace(can_stop=True, can_tell_model=True, from_person=not call.agent)
        if call.event == "PostToolUse":
            return call._replace(can_tell_model=True)
        if call.event == "PreCompact":
            return call._replace(can_stop=True)
        return call if call.event in _SETTLING_EVENTS else None

    def reply(self, call: HookCall, answer: Answer, context: Context) -> Reply:
        """Return the reply, with no key that would make Codex discard it."""
        fields = payloads.telling(call, answer)
        reason = answer.stop or answer.deny
        if call.gates_tool and reason:
            # With `continue` or any unknown key, Codex would discard this and run the tool.
            fields |= payloads.denying(call, reason)
        elif answer.stop:
            fields |= {"continue": False, "stopReason": answer.stop}
        return Reply(fields)

    def after_stop(self, call: HookCall, context: Context) -> None:
        """Interrupt the turn of the terminal UI, whose model would otherwise keep trying tools."""
        turn = text_of(call.payload, "turn_id")
        if call.gates_tool and turn:
            _interrupt_turn(call.agent or call.session, turn, context)

    def hook_files(self, project: Project, context: Context) -> Mapping[str, Path]:
        """Return the file of each scope. In a linked worktree, Codex reads the main one's."""
        worktree = project.worktree
        root = main_checkout(worktree) / project.inside if worktree else project.root
        return {
            "project": root / ".codex/hooks.json",
            "user": user_folder(context) / "hooks.json",
        }

    def protected_files(self, project: Project, context: Context) -> list[Path]:
        """Return the hook files, and the rules that Forge puts beside each."""
        hook_files = [
            *super().protected_files(project, context),
            project.root / ".codex/hooks.json",
        ]
        return [*hook_files, *(path.parent / RULES_FILE for path in hook_files)]


def user_folder(context: Context) -> Path:
    """Return the folder that holds the user's own Codex settings and logs."""
    return Path(context.env.get("CODEX_HOME") or context.home() / ".codex")


def main_checkout(worktree: Worktree) -> Path:
    """Return the checkout that holds the shared git folder, or else this worktree's own top."""
    holder = find_worktree(worktree.common_dir.parent)
    if holder and holder.git_dir == worktree.common_dir and holder.top == holder.git_dir.parent:
        return holder.top
    return worktree.top


def _interrupt_turn(thread: str, turn: str, context: Context) -> None:
    """End a turn of the terminal UI, if its daemon is running.

    A signal would not do, because other sessions share the daemon.
    """
    socket_path = os.path.realpath(
        user_folder(context) / "app-server-control/app-server-control.sock"
    )
    if system.IS_WINDOWS or not os.path.exists(socket_path):  # Python has no such sockets there.
        return
    from websockets.exceptions import WebSocketException
    from websockets.sync.client import unix_connect

    step = _INTERRUPT_STEP_SECONDS
    interrupt = {
        "id": 2,
        "method": "turn/interrupt",
        "params": {"threadId": thread, "turnId": turn},
    }
    # A failure here is ignored, because the tool is refused in any case.
    with (
        suppress(OSError, WebSocketException, ValueError),
        unix_connect(socket_path, open_timeout=step, close_timeout=0, compression=None) as daemon,
    ):
        daemon.send(json.dumps(INITIALIZE))
        daemon.recv(step)
        daemon.send(json.dumps({"method": "initialized"}))
        daemon.send(json.dumps(interrupt))
        for _ in range(2):  # The daemon usually ends this hook before it answers.
            if json.loads(daemon.recv(step / 2)).get("id") == 2:
                break


HOST = Codex()
