"""Show how every change, session, period and plan stands against its ceilings.

Usage:
  forge budget status [options]

It shows every budget that applies here, with what is nearest its ceiling first.
It exits 0 whether or not a change is over; `forge budget check` is the gate.

Options:
  --change NAME     Show only this change.
  --format FORMAT   table, json, markdown or prometheus. Default: table.
  --all             Show every line, and also the changes that are closed.
  --global          Use your personal budget, and not this project's.
  --org             Use the organisation's budget, from any folder.
  --policy-ref REF  Read the policy from this git ref. Default: FORGE_POLICY_REF.
  --json            The same as --format json.

Example:
  forge status --format markdown
"""

from collections.abc import Sequence
from datetime import tzinfo
from typing import TYPE_CHECKING

from forge.budget.budgets import OpenBudget, OrganisationBudget
from forge.cli.arguments import Arguments
from forge.cli.common import (
    chosen_budgets,
    format_of,
    readable_store,
    selected_change,
)
from forge.cli.console import Console, Exit
from forge.cli.hints import note_other_worktrees
from forge.core import clock
from forge.core.text import shortened
from forge.hooks.unwatched import tell_of_unwatched
from forge.project.changes import find_change
from forge.reports.metrics import as_prometheus
from forge.reports.status import Status, gather
from forge.reports.status_json import as_json
from forge.reports.status_table import ASCII_BLOCKS, BLOCKS, as_markdown, as_table
from forge.reports.tables import text_table

if TYPE_CHECKING:
    from forge.store.postgres.organisation import Machine


def run(arguments: Arguments, console: Console) -> int:
    """Print where everything stands, in the chosen format."""
    style = format_of(arguments, ("table", "json", "markdown", "prometheus"))
    budgets, only = chosen_budgets(arguments, console), selected_change(arguments)
    if isinstance(budgets.main, OrganisationBudget):
        machines = budgets.main.organisation.machines()
    else:
        machines = None
        tell_of_unwatched(budgets)
    in_use = budgets.without_unused_project()
    statuses = [_status(each, only, closed=arguments["all"]) for each in in_use.all]
    if style == "table":
        blocks = BLOCKS if console.can_print(BLOCKS) else ASCII_BLOCKS
        whole, colour = arguments["all"], console.wants_colour()
        change = only or find_change(budgets.main.project, budgets.context)
        console.out(as_table(statuses, blocks, change, colour=colour, whole=whole))
        if machines:
            console.out(f"\n{_machines_table(machines, statuses[0].zone)}")
    elif style == "json":
        # Programs find the personal budget under its own key, also where it is the only one.
        more = {} if machines is None else {"machines": [each._asdict() for each in machines]}
        console.out_json(as_json(statuses if in_use is budgets else statuses * 2) | more)
    else:
        console.use_utf8()
        console.out((as_markdown if style == "markdown" else as_prometheus)(statuses))
    changes, faults = statuses[0].of("change"), statuses[0].faults
    note_other_worktrees(budgets.main, [line.name for line in changes])
    problems = [problem for line in changes for problem in line.problems]
    console.note(*(f"error: {problem}" for problem in (*problems, *faults)))
    return Exit.NO_VERDICT if faults else Exit.BAD_INPUT if problems else Exit.OK


def _machines_table(machines: Sequence["Machine"], zone: tzinfo) -> str:
    rows = [[*(shortened(x, 18) for x in names), clock.local(at, zone)] for *names, at in machines]
    return text_table(("person", "machine", "database user", "last reported"), rows)


def _status(budget: OpenBudget, only: str | None, *, closed: bool) -> Status:
    store, config = readable_store(budget), budget.config
    project = None if config.spans_projects else budget.origin.project
    return gather(store, config, budget.context, project, only, closed=closed)
