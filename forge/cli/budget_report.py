"""Break down what was spent. Voids are subtracted; resets are not.

Usage:
  forge budget report [options]

Options:
  --by FIELDS       change, day, week, month, model, tool, session, actor, project or host, or
                    several of them with commas. Default: change.
  --change NAME     Count only this change.
  --session ID      Count only this agent session.
  --since WHEN      A date, a date and time, today, yesterday, or an age such as 12h or 7d.
  --until WHEN      Likewise. A date includes that day.
  --format FORMAT   table, json, csv, markdown or html. Default: table.
  --global          Use your personal budget, and not this project's.
  --policy-ref REF  Read the policy from this git ref. Default: FORGE_POLICY_REF.
  --json            The same as --format json.

Example:
  forge budget report --by actor,month --since 2026-01-01
"""

from forge.cli.arguments import Arguments
from forge.cli.common import format_of, open_history, selected_events
from forge.cli.console import Console, Exit
from forge.core.errors import InputError
from forge.core.text import near_miss, shown
from forge.reports import breakdown_formats
from forge.reports.breakdown import FIELDS, Breakdown, Fields, gather


def run(arguments: Arguments, console: Console) -> int:
    """Add up the selected spend, and print it in the chosen format."""
    fields = _fields("change" if arguments["by"] is None else arguments["by"])
    style = format_of(arguments, ("table", "json", "csv", "markdown", "html"))
    budget, store = open_history(arguments, console)
    zone = budget.config.settings.timezone
    wanted = selected_events(arguments, budget)
    if style == "html":
        from forge.reports import html

        breakdown = Breakdown(
            html.TABLES if fields in html.TABLES else (fields, *html.TABLES), zone
        )
        given = [
            f"{key} {arguments[key]}"
            for key in ("change", "session", "since", "until")
            if arguments[key]
        ]
        selection = f"Only {', '.join(given)}" if given else "All changes"
        title, written = budget.origin.project, console.context.timestamp()
        stream = store.events(wanted)
        text = html.render(stream, breakdown, budget.config, title, selection, written)
    else:
        breakdown = Breakdown([fields], zone)
        gather(store, wanted, breakdown)
        text = breakdown_formats.render(breakdown, fields, style)
    if style != "table":
        console.use_utf8()
    console.out(text)
    if breakdown.has_adoptions:
        console.note("totals adopted from a ledger file have no records, and are left out here")
    return Exit.OK


def _fields(typed: str) -> Fields:
    fields = tuple(word.strip().lower() for word in typed.split(","))
    for field in fields:
        if field not in FIELDS:
            cause = f"has no field {shown(field)}" if field else f"{shown(typed)} lacks a field"
            close = near_miss(field, FIELDS, 0.7)
            hint = f"; the nearest is {close}" if close else ""
            raise InputError(
                f"--by {cause}{hint}. Give one of {', '.join(FIELDS)}, or several with commas"
            )
        if fields.count(field) > 1:
            raise InputError(f"--by names {field} twice. Give each field once")
    return fields
