"""Logs that a request was refused before it was sent, once for each ceiling."""

from contextlib import suppress

from forge.budget.budgets import Budgets, Request
from forge.budget.decision import alert_about
from forge.core import events
from forge.core.entries import labels
from forge.core.errors import ForgeError, storage_faults
from forge.core.events import Event
from forge.core.verdict import Judgement
from forge.store.base import Reader
from forge.timeline.publishing import Publisher


def log_refusal(budgets: Budgets, request: Request, judgement: Judgement) -> None:
    """Add an event to each budget that the request did not fit. A fault must not hide the stop."""
    who = labels(actor=budgets.main.actor) | request.subject()
    with Publisher(budgets.context) as publisher:
        for budget in budgets.all:
            drafts = [
                alert_about(events.REFUSED, request.change, standing) | who
                for standing in judgement.having("exceeded")
                if standing.limit.budget == budget.config.kind
            ]
            with suppress(ForgeError), storage_faults():
                if _unlogged(drafts, budget.store):  # A program that retries takes no lock.
                    with budget.writing(publisher) as writer:
                        writer.append(_unlogged(drafts, writer.transaction))


def _unlogged(drafts: list[Event], reader: Reader) -> list[Event]:
    logged = reader.seen([*map(events.alert_key, drafts)])
    return [draft for draft in drafts if events.alert_key(draft) not in logged]
