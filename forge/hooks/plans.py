"""Applies what a host says of a subscription to a session's spend, and to a run's own ceiling."""

import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import tzinfo
from pathlib import Path

from forge.budget import run_link
from forge.core.amounts import NANOS_PER_USD, parse_percent
from forge.core.context import Context
from forge.core.entries import Entry, labels
from forge.core.plans import COVERED, USED_UP, Plan, windows_text
from forge.core.scopes import Bucket, plan_window
from forge.core.spend import PERCENT, Spend
from forge.core.text import checksum
from forge.core.verdict import Limit, Standing, Tally, judge

FLAG = "--max-plan-percent"
#: `run` hands that flag's value to its hooks in this variable.
VARIABLE = "FORGE_MAX_PLAN_PERCENT"

_FAST_MODE = ("speed", "fast")


def billed(entry: Entry, plan: Plan) -> Entry:
    """Return a response's entry with what is known of the subscription."""
    if not plan.windows:
        return entry
    # Anthropic bills fast mode as extra usage, however much of the plan is left.
    is_covered = plan.covers and not (entry.response and entry.response.variant == _FAST_MODE)
    known = labels(billing=COVERED if is_covered else None, plan_windows=windows_text(plan.windows))
    return entry._replace(labels=entry.labels | known)


def run_ceilings(plan: Plan, context: Context) -> dict[str, int]:
    """Return the percent of each window at which the run that this call is inside must stop."""
    given = context.env.get(VARIABLE, "").strip()
    if not (given and plan.windows):
        return {}
    percent = parse_percent(given, FLAG)
    start = _at_start(plan, context) if given.startswith("+") else {}
    return {each.name: min(USED_UP, start.get(each.name, 0) + percent) for each in plan.windows}


def run_standings(plan: Plan, ceilings: Mapping[str, int], zone: tzinfo) -> list[Standing]:
    """Return where a plan stands against a run's ceilings. No store has a part in that."""
    standings: list[Standing] = []
    for window in (each for each in plan.windows if each.name in ceilings):
        scope = plan_window(window.name)
        limit = Limit(scope, PERCENT, ceilings[window.name], FLAG, "flag", NANOS_PER_USD)
        bucket = Bucket(scope, plan.account, window.period(zone), percent=window.percent)
        standings += judge([limit], {scope: Tally(bucket, Spend())})
    return standings


def _at_start(plan: Plan, context: Context) -> dict[str, int]:
    """Return the first percents that any session of the run has seen, which lie beside its file."""
    run_file = context.env.get(run_link.VARIABLE)
    with suppress(OSError):
        if run_file:
            path = Path(f"{run_file}.{checksum(plan.account)}")
            with open(path, "a", encoding="utf-8") as file:
                if not os.path.getsize(path):
                    print(windows_text(plan.windows), file=file)
            plan = Plan.read(plan.account, path.read_text("utf-8").partition("\n")[0], "")
    return {each.name: each.percent for each in plan.windows}
