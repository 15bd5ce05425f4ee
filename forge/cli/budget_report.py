"""Break down what was spent. Voids are subtracted; resets are not.

Usage:
  forge budget report [options]

Options:
  --by FIELD        change, day, model, tool, session or actor. Default: change.
  --change NAME     Count only this change.
  --session ID      Count only this agent session.
  --since WHEN      A date, a date and time, today, yesterday, or an age such as 12h or 7d.
  --until WHEN      Likewise. A date includes that day.
  --format FORMAT   table, json, csv, markdown or html. Default: table. HTML has every field.
  --global          Use your personal budget, and not this project's.
  --policy-ref REF  Read the policy from this git ref. Default: FORGE_POLICY_REF.
  --json            The same as --format json.

Example:
  forge budget report --by model --since 7d
"""

from forge.cli.arguments import Arguments, choice
from forge.cli.common import format_of, open_history, selected_events
from forge.cli.console import Console, Exit
from forge.reports import breakdown_formats
from forge.reports.breakdown import FIELDS, Breakdown


def run(arguments: Arguments, console: Console) -> int:
    """Add up the selected spend, and print it in the chosen format."""
    field = choice("change" if arguments["by"] is None else arguments["by"], FIELDS, "--by")
    style = format_of(arguments, ("table", "json", "csv", "markdown", "html"))
    workspace, store = open_history(arguments, console)
    zone = workspace.config.settings.timezone
    stream = store.events(selected_events(arguments, workspace))
    breakdown = Breakdown(FIELDS if style == "html" else [field], zone)
    if style == "html":
        from forge.reports import html

        given = [
            f"{key} {arguments[key]}"
            for key in ("change", "session", "since", "until")
            if arguments[key]
        ]
        selection = f"Only {', '.join(given)}" if given else "All changes"
        title, written = workspace.origin.project, console.context.timestamp()
        text = html.render(stream, breakdown, workspace.config, title, selection, written)
    else:
        breakdown.add_all(stream)
        text = breakdown_formats.render(breakdown, field, style)
    if style != "table":
        console.use_utf8()
    console.out(text)
    if breakdown.has_adoptions:
        console.note("totals adopted from a ledger file have no records, and are left out here")
    return Exit.OK
