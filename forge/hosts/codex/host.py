"""Codex's hook payloads and replies. No reply ends its loop, so tools and prompts are refused."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from forge.core.context import Context
from forge.hosts.base import Host
from forge.hosts.calls import Answer, HookCall, Payload, Reply, text_of
from forge.hosts.codex.app_server import codex_home, interrupt_turn
from forge.hosts.json_hooks import payloads
from forge.hosts.json_hooks.checkouts import main_checkout
from forge.hosts.log_files import LogFiles
from forge.hosts.usage import UsageSource
from forge.project.roots import Project

RULES_FILE = "rules/forge-budget.rules"
_SETTLING_EVENTS = ("SessionStart", "Stop", "SubagentStop", "Interrupt", "SessionEnd")
_PATCHED_FILE = re.compile(r"(?m)^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)\s*$")


if TYPE_CHECKING:
    from forge.hosts.installer import Installer


class Codex(Host):
    """No reply ends Codex's loop, so Forge refuses its tools and prompts and interrupts it."""

    name = "codex"
    title = "Codex"
    tool_event = "PreToolUse"

    def read_call(self, payload: Payload, context: Context) -> HookCall | None:
        """Translate a payload, and say what Forge may do at its event."""
        call = payloads.basic_call(payload)
        if call.event == "PreToolUse":
            tool_call = payloads.basic_tool_call(payload, ())
            # A patch comes as the tool's `command`, or inside a shell command.
            tool_call = tool_call._replace(edits=tuple(_PATCHED_FILE.findall(tool_call.command)))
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
            interrupt_turn(call.agent or call.session, turn, context)

    def usage(self) -> UsageSource:
        """Return the reader for this host's logs."""
        from forge.hosts.codex.log import FORMAT

        return LogFiles(FORMAT)

    def hook_files(self, project: Project, context: Context) -> Mapping[str, Path]:
        """Return the file of each scope. In a linked worktree, Codex reads the main one's."""
        worktree = project.worktree
        root = main_checkout(worktree) / project.inside if worktree else project.root
        return {
            "project": root / ".codex/hooks.json",
            "user": codex_home(context) / "hooks.json",
        }

    def protected_files(self, project: Project, context: Context) -> list[Path]:
        """Return the hook files, and the rules that Forge puts beside each."""
        hook_files = [
            *super().protected_files(project, context),
            project.root / ".codex/hooks.json",
        ]
        return [*hook_files, *(path.parent / RULES_FILE for path in hook_files)]

    def installer(self, project: Project, context: Context) -> "Installer":
        """Return the installer that edits this host's settings."""
        from forge.hosts.codex.setup import SETUP
        from forge.hosts.json_hooks.installing import JsonHooks

        return JsonHooks(self, project, context, SETUP)


HOST = Codex()
