"""Print the tightest ceilings on one short line. It writes no file, and always exits 0.

Usage:
  forge statusline

It reads Claude Code's status JSON from stdin if there is any, and also works without, for tmux
and shell prompts. Where no budget applies, it prints nothing.

Example:
  forge statusline
"""

import json
from contextlib import suppress

from forge.budget.budgets import Request
from forge.budget.check import try_check
from forge.cli.arguments import Arguments
from forge.cli.console import Console, Exit, is_terminal
from forge.core import system
from forge.core.entries import labels
from forge.core.plans import COVERED
from forge.hooks.session import Session
from forge.hosts.base import UNKNOWN_SESSION, label_of, text_of
from forge.project.changes import DEFAULT_CHANGE, find_change
from forge.reports.statusline import status_line
from forge.worker.client import MAX_STATUS_BYTES, available_status

_UNCHECKED = "budget not checked (run: forge doctor)"


def run(arguments: Arguments, console: Console) -> int:
    """Print the line. A status bar must never break, so a fault is only mentioned on it."""
    if system.IS_WINDOWS:  # A pipe gets the old code page there, but hosts read UTF-8.
        console.use_utf8()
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
    session = Session(context, "claude", name or UNKNOWN_SESSION)
    budgets = session.budgets()
    if not budgets:
        return ""
    change = find_change(budgets.main.project, budgets.context, session.state.change)
    model = label_of(status.get("model") if isinstance(status, dict) else None, "id")
    plan = session.state.plan(budgets)
    about = labels(model=model, billing=COVERED if plan.covers else None)
    outcome = try_check(budgets, Request(change or DEFAULT_CHANGE, {}, name, None, about, plan))
    if outcome.faults:
        return _UNCHECKED
    separator = " · " if console.can_print("·") else " | "
    return status_line(outcome.judgement, separator, budgets.all[-1].config.settings.timezone)


def _status_json(console: Console) -> object:
    stdin = console.stdin
    if stdin is None or is_terminal(stdin):
        return None
    try:
        content = available_status(stdin.fileno())
    except OSError:  # The input is in memory, or this system cannot wait on a pipe.
        content = stdin.buffer.read(MAX_STATUS_BYTES)
    with suppress(ValueError, RecursionError):
        return json.loads(content)
    return None
