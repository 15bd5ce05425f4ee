"""List events, oldest first, with the ids that `forge budget void` takes.

Usage:
  forge timeline [options]

Options:
  --change NAME     Only this change.
  --session ID      Only this agent session. The start of its id is enough.
  --event KIND      Only this kind, such as record, reset, close, grant, revoke or tripped; or one
                    event, by its id.
  --since WHEN      A date, a date and time, today, yesterday, or an age such as 12h or 7d.
  --until WHEN      Likewise. A date includes that day.
  --last N          Only the last N.
  --follow          Keep printing events as they are stored, until Ctrl-C.
  --global          Use your personal budget, and not this project's.
  --org             Use the organisation's budget, from any folder.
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
from forge.core.errors import StoreError
from forge.core.events import KINDS, RESET, Event, EventFilter
from forge.policy.config import Config
from forge.reports.timeline import HEADER, event_line
from forge.store.base import Feed

_POLL_SECONDS = 0.25
#: Closing a change stores a reset with a mark, so `--event` has a name for it that is no kind.
_CLOSE = "budget.close"
_EVENT_NAMES = (*KINDS, _CLOSE)


def run(arguments: Arguments, console: Console) -> int:
    """Print the selected events."""
    budget, store = open_history(arguments, console)
    wanted = _narrowed(selected_events(arguments, budget, store), arguments["event"])
    last = None if arguments["last"] is None else parse_count(arguments["last"], "--last")
    printer = _Printer(console, budget.config, as_json=arguments["json"])
    feed = store.feed(wanted)
    stream = feed.read() if arguments["follow"] else store.events(wanted)
    has_reader = printer.print_all(stream if last is None else deque(stream, maxlen=last))
    if arguments["follow"] and has_reader:
        _follow(feed, printer, console)
    elif not printer.has_printed:
        console.note("there are no such events")
    return Exit.OK


class _Printer:
    """Prints events, with a header before the first."""

    def __init__(self, console: Console, config: Config, *, as_json: bool) -> None:
        self._console, self._config, self._as_json = console, config, as_json
        self.has_printed = False

    def print_all(self, stream: Iterable[Event]) -> bool:
        """Print each event, and return False if the reader has gone."""
        zone = self._config.settings.timezone
        for event in stream:
            if self._as_json:
                line = json.dumps(event, separators=(",", ":"))
            else:
                line = "" if self.has_printed else f"{HEADER}\n"
                line += event_line(event, zone, with_project=self._config.spans_projects)
            self.has_printed = True
            if not self._console.out(line, flush=False):
                return False
        return self._console.out("")


def _follow(feed: Feed, printer: _Printer, console: Console) -> None:
    """Print new events until the reader goes. A store that fails is tried again."""
    # The end may be far off, so notes are printed as they come, and not again at the end.
    notes, console.context = console.context.notes, console.context.with_own_notes()
    told: set[str] = set()
    is_failing = False
    while True:
        for note in notes:
            if note not in told:
                console.tell(note)
                told.add(note)
        if not console.wait(_POLL_SECONDS):
            return
        try:
            if not printer.print_all(feed.read()):
                return
            is_failing = False
        except StoreError as error:
            console.out("")
            if not is_failing:
                console.tell(f"{error}. This command keeps trying, and will miss no event")
            is_failing = True


def _narrowed(wanted: EventFilter, event: str | None) -> EventFilter:
    if event is None:
        return wanted
    event = event.strip().lower()
    if re.fullmatch(r"[0-9a-f]{20}", event):
        return wanted._replace(id=event)
    full_name = next((name for name in _EVENT_NAMES if name.endswith(f".{event}")), event)
    kind = choice(full_name, _EVENT_NAMES, "--event, unless it is an event's whole id,")
    return (
        wanted._replace(kinds=(RESET,), only_closes=True)
        if kind == _CLOSE
        else wanted._replace(kinds=(kind,))
    )
