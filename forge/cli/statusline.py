"""Print the tightest ceilings on one short line. It writes no file, and always exits 0.

Usage:
  forge statusline

It reads Claude Code's status JSON from stdin if there is any, and also works without, for tmux
and shell prompts. Where no budget applies, it prints nothing.

Example:
  forge statusline
"""

import json
import os
import select
from contextlib import suppress

from forge.budget import checking
from forge.budget.budgets import Request
from forge.cli.arguments import Arguments
from forge.cli.console import Console, Exit, is_terminal
from forge.hooks.placing import session_budgets
from forge.hooks.session import Session
from forge.hosts.calls import UNKNOWN_SESSION, label_of, text_of
from forge.project.changes import DEFAULT_CHANGE, find_change
from forge.reports.statusline import status_line

_UNCHECKED = "budget not checked (run: forge doctor)"
#: A prompt may leave stdin open and send nothing, so the input is waited for only this long.
_INPUT_WAIT_SECONDS = 0.1
_MAX_INPUT_BYTES = 1024 * 1024


def run(arguments: Arguments, console: Console) -> int:
    """Print the line. A status bar must never break, so a fault is only mentioned on it."""
    try:
        line = _line(_status_json(console), console)
    except Exception:
        line = _UNCHECKED
    with suppress(OSError):
        console.out(line)
    return Exit.OK


def _line(status: object, console: Console) -> str:
    places = status.get("workspace") if isinstance(status, dict) else None
    folder = (
        text_of(places, "project_dir") or text_of(places, "current_dir") or text_of(status, "cwd")
    )
    context = console.context.with_own_notes()._replace(folder=folder or console.context.folder)
    name = label_of(status, "session_id")
    session = Session("claude", name or UNKNOWN_SESSION, context)
    budgets = session_budgets(session, context)
    if not budgets:
        return ""
    change = find_change(budgets.main.project, budgets.context, session.state.change)
    outcome = checking.try_check(budgets, Request(change or DEFAULT_CHANGE, session=name))
    if outcome.faults:
        return _UNCHECKED
    return status_line(outcome.judgement, " · " if console.can_print("·") else " | ")


def _status_json(console: Console) -> object:
    stdin = console.stdin
    if stdin is None or is_terminal(stdin):
        return None
    try:
        content = _available(stdin.fileno())
    except OSError:  # The input is in memory, or this system cannot wait on a pipe.
        content = stdin.buffer.read(_MAX_INPUT_BYTES)
    with suppress(ValueError, RecursionError):
        return json.loads(content)
    return None


def _available(descriptor: int) -> bytes:
    content = b""
    while (
        len(content) < _MAX_INPUT_BYTES
        and select.select([descriptor], [], [], _INPUT_WAIT_SECONDS)[0]
    ):
        more = os.read(descriptor, _MAX_INPUT_BYTES)
        if not more:
            break
        content += more
    return content
