"""Show every change, recent sessions, the day and the month against their ceilings.

Usage:
  forge budget status [options]

It exits 0 whether or not a change is over; `forge budget check` is the gate.

Options:
  --change NAME    Show only this change.
  --format FORMAT  table, json, markdown or prometheus. Default: table.
  --json           The same as --format json.

Example:
  forge budget status --format markdown
"""

from forge.cli.arguments import Arguments
from forge.cli.common import format_of, open_history, selected_change
from forge.cli.console import Console, Exit
from forge.cli.hints import note_other_worktrees
from forge.reports import status_formats
from forge.reports.metrics import as_prometheus
from forge.reports.status import gather


def run(arguments: Arguments, console: Console) -> int:
    """Print where everything stands, in the chosen format."""
    style = format_of(arguments, ("table", "json", "markdown", "prometheus"))
    workspace, store = open_history(console)
    status = gather(store, workspace.config, console.context, selected_change(arguments))
    if style == "table":
        blocks = status_formats.BLOCKS
        blocks = blocks if console.can_print(blocks) else status_formats.ASCII_BLOCKS
        console.out(status_formats.as_table(status, blocks, colour=console.wants_colour()))
    elif style == "json":
        console.out_json(status_formats.as_json(status))
    else:
        console.use_utf8()
        console.out((status_formats.as_markdown if style == "markdown" else as_prometheus)(status))
    note_other_worktrees(workspace, [line.name for line in status.changes])
    problems = [problem for line in status.changes for problem in line.problems]
    console.note(*[f"error: {problem}" for problem in (*problems, *status.faults)])
    return Exit.NO_VERDICT if status.faults else Exit.BAD_INPUT if problems else Exit.OK
