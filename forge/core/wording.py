"""Puts a judgement into words. Scripts depend on the ledger line and the verdict line."""

from collections.abc import Iterator, Sequence

from forge.core.amounts import MAX_AMOUNT
from forge.core.scopes import CHANGE, DAILY, PLAN, Bucket
from forge.core.spend import EVERY_MEASURE, Measure
from forge.core.text import change_flag, counted, flag_with, printable, shortened
from forge.core.verdict import BudgetKind, Judgement, Limit, Standing

#: The verdict line says this to a program or a model that reads it.
ESCALATE = "STOP and escalate to a human"
EXCEEDED = "BUDGET EXCEEDED"
TRIPPED = "BREAKER TRIPPED"
UNCHECKED = "Forge could not check the budget"
#: Every stop says one of these, so Forge can recognise a refused call in a host's log.
STOP_MARKS = (ESCALATE, EXCEEDED, TRIPPED, UNCHECKED)
CUT_OFF = "was cut off by the budget, and its work is unfinished"
POLICY_NAMES = {
    "project": "forge.toml",
    "organisation": "the organisation's policy",
    "personal": "your personal policy",
}

_MOST_CHARACTERS = 400
_MOST_TITLE_CHARACTERS = 48
#: This much of a session's id is enough to find it again.
ID_CHARACTERS = 13


def ledger_line(judgement: Judgement) -> str:
    """Return the line that gives a change's totals."""
    spend = judgement.spend
    return f"Budget[{printable(judgement.change)}]: {spend.summary()} (records={spend.records})"


def verdict_line(judgement: Judgement) -> str:
    """Return the line that says whether the agent may go on, and if not, what a person can do."""
    crossed = judgement.having("exceeded")
    if judgement.tripped and not crossed:
        return f"{TRIPPED} — {judgement.tripped}. {ESCALATE}; a human's next prompt clears it"
    if not crossed:
        return "Budget: within limits"
    steps = [
        f"raises {standing.limit.measure.key} under {standing.limit.source}"
        for standing in crossed
        if standing.limit.scope is not CHANGE
    ]
    if len(steps) < len(crossed):
        steps.append(f"resets with: forge budget reset {change_flag(judgement.change)}")
    return f"{EXCEEDED} — {', '.join(map(str, crossed))}. {ESCALATE}; a human {' and '.join(steps)}"


def both_lines(judgement: Judgement) -> str:
    """Return the two lines that `record` and `check` print."""
    return f"{ledger_line(judgement)}\n{verdict_line(judgement)}"


def bucket_title(bucket: Bucket, budget: BudgetKind) -> str:
    """Return what a person calls a bucket, such as "change checkout" or "today (personal)"."""
    scope, owner = bucket.scope, bucket.owner
    if scope.name == PLAN.name:
        return f"{scope.label}, {owner}"
    if scope.window:
        title = f"last {scope.window}"
    elif bucket.period:
        title = f"{owner} {'today' if scope.noun == DAILY.noun else f'this {scope.noun}'}".strip()
    else:
        title = f"{scope.noun} {owner if scope is CHANGE else owner[:ID_CHARACTERS]}"
    return title if budget == "project" else f"{title} ({budget})"


def described(standing: Standing) -> str:
    """Return a ceiling and its spend for a person, such as "today: $81.20 of $100.00"."""
    limit = standing.limit
    title = printable(bucket_title(standing.bucket, limit.budget))
    ratio = limit.measure.ratio(standing.spent, limit.amount)
    return f"{shortened(title, _MOST_TITLE_CHARACTERS)}: {ratio}"


def stop_message(
    judgement: Judgement, *, shell_prefix: str = "", on_plan: bool = False, subagent: bool = False
) -> str:
    """Return what a hook says when it stops an agent, in at most four lines and 400 characters.

    `shell_prefix` is what runs a command from the host's own prompt. A subagent's stop is read by
    its parent, so it has no command.
    """
    crossed = judgement.having("exceeded")
    ending = [f"This subagent {CUT_OFF}."] if subagent else []
    if not crossed:
        cause = f"{TRIPPED} — {shortened(judgement.tripped or '', 300)}."
        return "\n".join([cause, *(ending or ["The agent is stopped until your next prompt."])])
    longest = max(crossed, key=lambda each: each.bucket.period.end if each.bucket.period else "~")
    period, others = longest.bucket.period, len(crossed) - 1
    state = f"The agent must stop until {period.until}." if period else "The agent must stop."
    if others:
        state += f" It has crossed {counted(others, 'other ceiling')} too."
    lines = [f"{EXCEEDED} — {described(longest)}", state]
    if ending:
        return "\n".join([*lines, *ending])
    unaware = [x.limit for x in crossed if x.limit.measure.is_money and not x.limit.paid_only]
    if on_plan and (limit := next((x for x in unaware if not x.scope.bounds_work), None)):
        where = POLICY_NAMES[limit.budget]
        lines.append(f"To leave out what your subscription covers, add [plan] to {where}.")
    elif all(each.limit.scope.pattern for each in crossed):
        lines.append("Another model may go on.")
    message = "\n".join([*lines, way_on(crossed, shell_prefix)])
    with_source = message.replace("\n", f", set by {printable(longest.limit.source)}\n", 1)
    return message if longest.limit.personal or len(with_source) > _MOST_CHARACTERS else with_source


def way_on(crossed: Sequence[Standing], shell_prefix: str = "") -> str:
    """Return the one thing that a person can do to let a stopped agent go on."""
    for standing in crossed:
        limit = standing.limit
        if limit.layer in ("flag", "environment"):
            return f"To go on, start the agent again with a higher {limit.source}."
        if limit.hard is not None and standing.spent >= limit.hard:
            return f"To go on, raise {limit.measure.key} under [hard] in forge.toml."
    if held := [each for each in crossed if each.limit.budget == "organisation"]:
        return f"To allow more, {by_approver('', held)}"
    here = f" (here, after {shell_prefix})" if shell_prefix else ""
    return f"To allow more, a person runs{here}: forge grant {_grant_flags(crossed)}"


def advice(judgement: Judgement) -> list[str]:
    """Return the warnings and the remedies that go with a judgement."""
    warnings = [f"warning: nearing the ceiling: {near}" for near in judgement.having("warning")]
    return warnings + remedies(judgement)


def remedies(judgement: Judgement) -> list[str]:
    """Return where each crossed ceiling comes from, and the command that lets the agent go on."""
    notes = []
    for standing in judgement.having("exceeded"):
        limit = standing.limit
        if limit.scope is CHANGE and limit.layer != "flag":
            ceiling = f"{limit.measure.key} = {limit.measure.format(limit.amount - limit.granted)}"
            how = _how_to_raise(judgement.change, limit, standing.spent)
            notes.append(f"{ceiling} comes from {limit.source}{how}")
    shared = [each for each in judgement.having("exceeded") if each.limit.scope is not CHANGE]
    held = [each for each in shared if each.limit.budget == "organisation"]
    for command in _grant_commands(judgement.change, [x for x in shared if x not in held]):
        notes.append(f"to go on without editing the policy, a human runs: {command}")
    return [*notes, f"to go on, {by_approver('', held)}"] if held else notes


def by_approver(change: str, crossed: Sequence[Standing]) -> str:
    """Return what an approver does, on a machine of their own, to raise one budget's ceilings."""
    if any(each.limit.scope.name == PLAN.name for each in crossed):
        return f"an approver raises max_percent in {POLICY_NAMES[crossed[0].limit.budget]}"
    return f"an approver runs: {' && '.join(_grant_commands(change, crossed))}"


def _grant_commands(change: str, crossed: Sequence[Standing]) -> Iterator[str]:
    """Yield grants that name whose ceilings they are for, since no hook has noted a stop."""
    for of_actor in (False, True):  # Topping up one person raises nothing else.
        if own := [x for x in crossed if (x.limit.scope.parent == "actors") == of_actor]:
            owners = {x.limit.scope.owner_field or x.limit.scope.only: x.bucket.owner for x in own}
            names = [flag_with(f"--{k}", v) for k, v in owners.items() if k not in ("", "change")]
            where = "--org" if own[0].limit.budget == "organisation" else change_flag(change)
            yield " ".join(["forge grant", where, *names, _grant_flags(own)])


def _grant_flags(crossed: Sequence[Standing]) -> str:
    """Suggest a quarter of the lowest crossed ceiling on each measure, as far as [hard] allows."""

    def amount(measure: Measure, standing: Standing) -> int:
        limit = standing.limit
        quarter = _rounded_up((limit.amount - limit.granted) // 4) or measure.parse("1", "")
        return quarter if limit.hard is None else min(quarter, limit.hard - standing.spent)

    flags = []
    for measure in EVERY_MEASURE.values():
        if amounts := [amount(measure, x) for x in crossed if x.limit.measure is measure]:
            flags.append(
                f"{measure.amount_flag} {measure.format(min(amounts)).removesuffix('.00')}"
            )
    return " ".join(flags)


def _how_to_raise(change: str, limit: Limit, spent: int) -> str:
    if limit.layer == "hard":
        return ", which no override can lift; raise it in that file"
    if limit.layer != "file":
        return ""
    higher = min(_round_figure_above(spent, limit.amount), limit.hard or MAX_AMOUNT)
    if limit.hard is not None and higher <= spent:
        return f"; to raise it enough, first raise {limit.measure.key} under [hard]"
    flags = f"{limit.measure.flag} {limit.measure.format(higher)}"
    flags += " --unset expires" if limit.file_expired else ""
    return f"; raise it with: forge policy set {change_flag(change)} {flags}"


def _round_figure_above(spent: int, ceiling: int) -> int:
    """Suggest a ceiling of two digits that is twice the old one, and well above the spend."""
    return _rounded_up(max(2 * ceiling, spent + spent // 2))


def _rounded_up(target: int) -> int:
    step: int = 10 ** max(0, len(str(target)) - 2)
    return -(-target // step) * step
