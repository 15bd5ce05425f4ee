"""Break down what was spent. Voids are subtracted; resets are not.

Usage:
  forge budget report [options]

Options:
  --by FIELDS       change, project, session, agent, actor, model, host, tool, billing, hour, day,
                    week or month, or several of them with commas. Default: change.
  --project NAME    Count only this project, as --by project names it.
  --change NAME     Count only this change.
  --session ID      Count only this agent session. The start of its id is enough.
  --since WHEN      A date, a date and time, today, yesterday, or an age such as 12h or 7d.
  --until WHEN      Likewise. A date includes that day.
  --format FORMAT   table, json, csv, markdown or html. Default: table.
  --global          Use your personal budget, and not this project's.
  --org             Use the organisation's budget, from any folder.
  --policy-ref REF  Read the policy from this git ref. Default: FORGE_POLICY_REF.
  --json            The same as --format json.

Example:
  forge report --by actor,month --since 2026-01-01
"""

from forge.cli.arguments import Arguments
from forge.cli.common import format_of, open_history, selected_events
from forge.cli.console import Console, Exit
from forge.core.entries import label
from forge.core.errors import InputError
from forge.core.text import near_miss, shown
from forge.reports import breakdown_formats
from forge.reports.breakdown import FIELDS, Breakdown, Fields


def run(arguments: Arguments, console: Console) -> int:
    """Add up the selected spend, and print it in the chosen format."""
    fields = _fields("change" if arguments["by"] is None else arguments["by"])
    style = format_of(arguments, ("table", "json", "csv", "markdown", "html"))
    budget, store = open_history(arguments, console)
    wanted, project = selected_events(arguments, budget, store), arguments["project"]
    if project == "":
        raise InputError("--project must not be empty")
    zone, project = budget.config.settings.timezone, project and label(project)
    if style == "html":
        from forge.reports import html, status

        asked = fields if arguments["by"] else None
        breakdown = Breakdown(store, html.tables(budget.config, asked), zone, wanted, project)
        name = None if budget.config.spans_projects else budget.origin.project
        now = status.gather(store, budget.config, budget.context, name, wanted.change)
        text = html.render(breakdown, asked, now, budget.config)
    else:
        breakdown = Breakdown(store, [fields], zone, wanted, project)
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
