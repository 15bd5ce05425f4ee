"""Tells a session that it is nearing a ceiling, once."""

from forge.budget.outcome import Outcome
from forge.core.text import printable
from forge.core.verdict import Standing
from forge.hooks.session import Session
from forge.hosts.calls import HookCall


def warning_for_person(session: Session, outcome: Outcome) -> str | None:
    """Return the warnings that the person has not yet seen in this session."""
    near = _new_warnings(session, outcome, "person")
    return f"budget warning for {printable(outcome.judgement.change)}: {near}" if near else None


def warning_for_model(session: Session, outcome: Outcome, call: HookCall) -> str | None:
    """Return the warnings that the calling agent has not yet seen, if it can be told now."""
    near = _new_warnings(session, outcome, f"agent {call.agent}") if call.can_tell_model else ""
    if not near:
        return None
    return (
        f"Budget warning: {near}. You will be stopped at the ceiling, so wrap up: finish "
        "or save the work in hand, and say what remains."
    )


def _new_warnings(session: Session, outcome: Outcome, listener: str) -> str:
    def notice(standing: Standing) -> str:
        limit, change = standing.limit, outcome.judgement.change
        ceiling = f"{standing.title()} {limit.measure.name} {limit.amount}"
        return f"{listener}: {change} {standing.bucket.name} {ceiling}"

    near = {notice(standing): standing for standing in outcome.judgement.having("warning")}
    return ", ".join(str(near[each]) for each in session.take_new_notices(list(near)))
