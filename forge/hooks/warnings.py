"""Tells a session that it is nearing a ceiling, once."""

from typing import NamedTuple

from forge.budget.recording import Outcome
from forge.core.text import printable
from forge.hooks.meter import Meter
from forge.hosts.calls import HookCall


class Warnings(NamedTuple):
    to_model: str | None
    to_person: list[str]


def untold_warnings(meter: Meter, outcome: Outcome, call: HookCall) -> Warnings:
    """The person hears of each warning once in a session, and so does each of its agents."""
    near = {
        f"{outcome.judgement.change} {outcome.books.period_name(each)} {each.limit[:3]}": each
        for each in outcome.judgement.having("warning")
    }
    listeners = ["person", f"agent {call.agent}"] if call.can_tell_model else ["person"]
    untold = meter.untold([f"{listener}: {mark}" for listener in listeners for mark in near])
    for_person, for_model = (
        ", ".join(str(each) for mark, each in near.items() if f"{listener}: {mark}" in untold)
        for listener in ("person", f"agent {call.agent}")
    )
    return Warnings(
        f"Budget warning: {for_model}. You will be stopped at the ceiling, so wrap up: finish "
        "or save the work in hand, and say what remains."
        if for_model
        else None,
        [f"budget warning for {printable(outcome.judgement.change)}: {for_person}"]
        * bool(for_person),
    )
