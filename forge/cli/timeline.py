"""List events, oldest first, with the ids that `forge budget void` takes.

Usage:
  forge timeline [options]

Options:
  --change NAME     Only this change.
  --session ID      Only this agent session.
  --event KIND      Only this kind, such as budget.record or reset; or one event, by its id.
  --since WHEN      A date, a date and time, today, yesterday, or an age such as 12h or 7d.
  --until WHEN      Likewise. A date includes that day.
  --last N          Only the last N.
  --global          Use your personal budget, and not this project's.
  --policy-ref REF  Read the policy from this git ref. Default: FORGE_POLICY_REF.
  --json            Print each event as one line of JSON.

Example:
  forge timeline --event record --last 5
"""

import json
import re
from collections import deque
from collections.abc import Iterable

from forge.cli.arguments import Arguments, choice
from forge.cli.common import open_history, selected_events
from forge.cli.console import Console, Exit
from forge.core.amounts import parse_count
from forge.core.events import KINDS, Event, EventFilter
from forge.reports.timeline import HEADER, event_line


def run(arguments: Arguments, console: Console) -> int:
    """Print the selected events."""
    workspace, store = open_history(arguments, console)
    zone = workspace.config.settings.timezone
    wanted = _narrowed(selected_events(arguments, workspace), arguments["event"])
    stream: Iterable[Event] = store.events(wanted)
    if arguments["last"] is not None:
        stream = deque(stream, maxlen=parse_count(arguments["last"], "--last"))
    found = False
    for event in stream:
        if arguments["json"]:
            line = json.dumps(event, separators=(",", ":"))
        else:
            line = ("" if found else f"{HEADER}\n") + event_line(event, zone)
        found = True
        if not console.out(line, flush=False):
            break
    console.out("")
    if not found:
        console.note("there are no such events")
    return Exit.OK


def _narrowed(wanted: EventFilter, event: str | None) -> EventFilter:
    if event is None:
        return wanted
    event = event.strip().lower()
    if re.fullmatch(r"[0-9a-f]{20}", event):
        return wanted._replace(id=event)
    full_name = next((kind for kind in KINDS if kind.endswith(f".{event}")), event)
    return wanted._replace(
        kinds=(choice(full_name, KINDS, "--event, unless it is an event's whole id,"),)
    )
