"""Show how every change, session, period and person stands against its ceilings.

Usage:
  forge budget status [options]

It exits 0 whether or not a change is over; `forge budget check` is the gate.

Options:
  --change NAME     Show only this change.
  --format FORMAT   table, json, markdown or prometheus. Default: table.
  --all             Also show the changes that are closed.
  --global          Use your personal budget, and not this project's.
  --policy-ref REF  Read the policy from this git ref. Default: FORGE_POLICY_REF.
  --json            The same as --format json.

Example:
  forge budget status --format markdown
"""

from forge.cli.arguments import Arguments
from forge.cli.common import (
    chosen_budgets,
    format_of,
    readable_store,
    selected_change,
)
from forge.cli.console import Console, Exit
from forge.cli.hints import note_other_worktrees
from forge.hooks.unwatched import tell_of_unwatched
from forge.reports import status_formats
from forge.reports.metrics import as_prometheus
from forge.reports.status import gather


def run(arguments: Arguments, console: Console) -> int:
    """Print where everything stands, in the chosen format."""
    style = format_of(arguments, ("table", "json", "markdown", "prometheus"))
    budgets, only = chosen_budgets(arguments, console), selected_change(arguments)
    tell_of_unwatched(budgets)
    statuses = [
        gather(readable_store(each), each.config, console.context, only, closed=arguments["all"])
        for each in budgets.all
    ]
    if style == "table":
        blocks = status_formats.BLOCKS
        blocks = blocks if console.can_print(blocks) else status_formats.ASCII_BLOCKS
        console.out(status_formats.as_table(statuses, blocks, colour=console.wants_colour()))
    elif style == "json":
        console.out_json(status_formats.as_json(statuses))
    else:
        console.use_utf8()
        console.out(
            (status_formats.as_markdown if style == "markdown" else as_prometheus)(statuses)
        )
    changes, faults = statuses[0].changes, statuses[0].faults
    note_other_worktrees(budgets.main, [line.name for line in changes])
    problems = [problem for line in changes for problem in line.problems]
    console.note(*(f"error: {problem}" for problem in (*problems, *faults)))
    return Exit.NO_VERDICT if faults else Exit.BAD_INPUT if problems else Exit.OK
