"""`Budget`, through which a Python program reaches everything else."""

import os
from typing import TypeVar

from forge.api.holds import Count, Dollars, Recorder, Reservation
from forge.api.verdicts import Remaining, Verdict, budget_exceeded, remaining_of, verdict_of
from forge.budget.reported import parse_overrides
from forge.core.amounts import parse_count, parse_usd
from forge.core.context import Context
from forge.core.entries import Entry, labels
from forge.core.errors import InputError
from forge.core.spend import Spend
from forge.core.text import shown
from forge.metering import background
from forge.metering.account import Account
from forge.metering.tool_calls import credit_of
from forge.project.changes import current_change
from forge.project.roots import find_project, project_at

Client = TypeVar("Client")
_MAX_SECONDS = 31 * 24 * 3600


class Budget(Recorder[Verdict]):
    """One change's budget. Threads can share it, and every call reads the policy again."""

    def __init__(
        self,
        change: str | None = None,
        *,
        root: str | os.PathLike[str] | None = None,
        max_tokens: Count | None = None,
        max_usd: Dollars | None = None,
        max_tool_calls: Count | None = None,
        actor: str | None = None,
        session: str | None = None,
    ) -> None:
        """Open a budget. If `change` or `root` is left out, it is found as on the command line."""
        ceilings = {"max_tokens": max_tokens, "max_usd": max_usd, "max_tool_calls": max_tool_calls}
        overrides = parse_overrides(ceilings, str)
        context = Context.of_process()
        project = find_project(context) if root is None else project_at(root, "root", context)
        change = current_change(project, context, change, "change")
        names = labels(actor=actor, session=session)
        credit = credit_of(os.getpid(), project.root, change, *names.items())
        self._account = Account(
            project, change, overrides, names, Context.of_process, budget_exceeded, credit
        )

    @property
    def change(self) -> str:
        """The name of the change that this budget belongs to."""
        return self._account.change

    def wrap(
        self,
        client: Client,
        *,
        reserve: bool = True,
        default_output_tokens: Count = 16_384,
        wait: float = 600,
        ttl: float = 60,
    ) -> Client:
        """Return a copy of an Anthropic, OpenAI or google-genai client that obeys this budget.

        Each request first reserves its worst case, and raises `BudgetExceeded` unsent if that
        does not fit. If only other holds keep it out, it waits for up to `wait` seconds.
        `default_output_tokens` is assumed for a request that sets no output limit. If the process
        dies, its holds end within `ttl` seconds. With `reserve=False` a request only checks the
        budget first, and can overshoot.
        """
        from forge.api.sdk.clients import metered_copy
        from forge.api.sdk.errors import warn_unmetered
        from forge.metering.admission import ClientMeter, WrapOptions

        if not isinstance(reserve, bool):
            raise InputError(
                f"reserve must be True or False, not {shown(reserve)}. "
                "To set a fixed amount aside, use Budget.reserve"
            )
        options = WrapOptions(
            reserve,
            parse_count(default_output_tokens, "default_output_tokens"),
            _seconds(wait, "wait", least=0),
            _seconds(ttl, "ttl", least=1),
        )
        return metered_copy(client, ClientMeter(self._account, options, warn_unmetered))

    def reserve(
        self,
        *,
        tokens: Count | None = None,
        usd: Dollars | None = None,
        tool_calls: Count | None = None,
        ttl: float = 600,
    ) -> Reservation:
        """Set an amount aside for a `with` or `async with` block, and for at most `ttl` seconds.

        It raises `BudgetExceeded` if the amount does not fit beside the spend and the other holds.
        """
        if tokens is None and usd is None and tool_calls is None:
            raise InputError("there is nothing to reserve: give tokens, usd or tool_calls")
        calls = 0 if tool_calls is None else parse_count(tool_calls, "tool_calls")
        amount = Spend(
            0 if tokens is None else parse_count(tokens, "tokens"),
            0 if usd is None else parse_usd(usd, "usd"),
            self._account.credit.beyond(calls),
        )
        return Reservation(self._account, amount, _seconds(ttl, "ttl", least=0.001))

    def remaining(self) -> Remaining:
        """Return the room under the tightest ceiling on each measure, less every hold."""
        background.catch_up()
        return remaining_of(self._account.with_holds())

    def check(self) -> Verdict:
        """Return where the budget stands, without writing anything."""
        background.catch_up()
        return verdict_of(self._account.check())

    def require(self) -> Verdict:
        """Check the budget, and raise `BudgetExceeded` if a ceiling is crossed."""
        background.catch_up()
        return verdict_of(self._account.require())

    def _store(self, entries: list[Entry]) -> Verdict:
        return verdict_of(self._account.report(entries))


def _seconds(value: object, name: str, *, least: float) -> float:
    if (
        isinstance(value, int | float)
        and not isinstance(value, bool)
        and least <= value <= _MAX_SECONDS
    ):
        return value
    raise InputError(
        f"{name} must be a number of seconds from {least} to {_MAX_SECONDS}, not {shown(value)}"
    )
