"""Suspend your personal ceilings and breaker for a while. Spend is still counted.

Usage:
  forge pause TIME [options]
  forge pause --end

TIME is at most a day, such as 30m or 2h. A project's own ceilings still hold.

Options:
  --end          End the pause now.
  --reason TEXT  Why you are pausing.

Example:
  forge pause 1h
"""

from datetime import timedelta

from forge.budget.opening import require_personal
from forge.cli.arguments import Arguments
from forge.cli.console import Console, Exit
from forge.core import clock, events
from forge.core.entries import labels
from forge.core.errors import InputError, storage_faults
from forge.core.text import shown
from forge.project.changes import DEFAULT_CHANGE, find_change
from forge.project.roots import find_project
from forge.timeline.publishing import Publisher


def run(arguments: Arguments, console: Console) -> int:
    """Log the pause, or its end."""
    context, length = console.context, _length(arguments["time"])
    budget = require_personal(find_project(context), context)
    with storage_faults():
        if not (length or budget.is_paused()):
            console.out("Your personal budget is not paused.")
            return Exit.OK
    draft = events.draft(events.PAUSE, find_change(budget.project, context) or DEFAULT_CHANGE)
    with Publisher(context) as publisher, budget.writing(publisher) as writer:
        until = clock.stamp(writer.now + length)
        writer.append([draft | labels(until=until, reason=arguments["reason"])])
    zone = budget.config.settings.timezone
    paused = f"is paused until {clock.local(until, zone)} {zone}. Spend is still counted"
    console.out(f"Your personal budget {paused if length else 'is in force again'}.")
    return Exit.OK


def _length(given: str | None) -> timedelta:
    if given is None:
        return timedelta()
    length = clock.window_length(given.strip().lower())
    if not length or length > timedelta(days=1):
        raise InputError(f"a pause lasts from 1m to 1d, such as 30m or 2h, not {shown(given)}")
    return length
