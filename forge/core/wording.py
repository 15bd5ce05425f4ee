"""Puts a judgement into words. Scripts depend on the ledger line and the verdict line."""

from collections.abc import Sequence

from forge.core.amounts import MAX_AMOUNT
from forge.core.scopes import ACTOR_SCOPES, CHANGE
from forge.core.spend import MEASURES
from forge.core.text import change_flag, flag_with, printable
from forge.core.verdict import Judgement, Limit, Standing

#: Every stop says this. Forge also searches hosts' logs for it to recognise a refused call.
ESCALATE = "STOP and escalate to a human"


def ledger_line(judgement: Judgement) -> str:
    """Return the line that gives a change's totals."""
    spend = judgement.spend
    return f"Budget[{printable(judgement.change)}]: {spend.summary()} (records={spend.records})"


def verdict_line(judgement: Judgement) -> str:
    """Return the line that says whether the agent may go on, and if not, what a person can do."""
    crossed = judgement.having("exceeded")
    if judgement.tripped and not crossed:
        return f"BREAKER TRIPPED — {judgement.tripped}. {ESCALATE}; a human's next prompt clears it"
    if not crossed:
        return "Budget: within limits"
    steps = [
        f"raises {standing.limit.measure.key} under {standing.limit.source}"
        for standing in crossed
        if standing.limit.scope is not CHANGE
    ]
    if len(steps) < len(crossed):
        steps.append(f"resets with: forge budget reset {change_flag(judgement.change)}")
    return (
        f"BUDGET EXCEEDED — {', '.join(map(str, crossed))}. "
        f"{ESCALATE}; a human {' and '.join(steps)}"
    )


def both_lines(judgement: Judgement) -> str:
    """Return the two lines that `record` and `check` print."""
    return f"{ledger_line(judgement)}\n{verdict_line(judgement)}"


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
    by_command: dict[tuple[bool, bool], list[Standing]] = {}
    for each in shared:
        by_command.setdefault((each.limit.personal, each.limit.scope in ACTOR_SCOPES), []).append(
            each
        )
    for crossed in by_command.values():
        command = _grant_command(judgement.change, crossed)
        notes.append(f"to go on without editing the policy, a human runs: {command}")
    return notes


def _grant_command(change: str, crossed: Sequence[Standing]) -> str:
    """Suggest a grant of a quarter of the lowest crossed ceiling on each measure."""
    words = ["forge budget grant", "--global" if crossed[0].limit.personal else change_flag(change)]
    owners = {each.limit.scope.owner_field: each.bucket.owner for each in crossed}
    words += [flag_with(f"--{field}", owner) for field, owner in owners.items() if field]
    for measure in MEASURES:
        ceilings = [
            each.limit.amount - each.limit.granted
            for each in crossed
            if each.limit.measure is measure
        ]
        if ceilings:
            amount = _rounded_up(min(ceilings) // 4) or measure.parse("1", measure.name)
            words.append(f"--{measure.name.replace('_', '-')} {measure.format(amount)}")
    return " ".join([*words, "--reason continue"])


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
