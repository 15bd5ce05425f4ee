"""The Python API. It runs the same code as the command line, and prints nothing."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from forge.budget import checking, recording
from forge.budget.budgets import Budgets, Request, open_budgets
from forge.budget.reported import parse_overrides, reported_entry
from forge.core import wording
from forge.core.amounts import format_usd
from forge.core.context import Context
from forge.core.entries import labels
from forge.core.errors import InputError
from forge.core.responses import Response
from forge.core.verdict import Judgement, Standing, Status
from forge.project.changes import current_change
from forge.project.roots import find_project, project_at, with_trusted_policy

Count = int | str
Dollars = Decimal | int | float | str


@dataclass(frozen=True, kw_only=True)
class Ceiling:
    """One ceiling in force. Dollars are `Decimal`; tokens and tool calls are `int`."""

    #: "change", "session", "daily", "monthly", "rolling", "actor_daily" or "actor_monthly".
    scope: str
    #: "tokens", "usd" or "tool_calls".
    measure: str
    limit: int | Decimal
    spent: int | Decimal
    status: Status
    source: str
    #: The length of a rolling window, such as "1h".
    window: str | None = None
    #: Whether it belongs to the personal budget.
    personal: bool = False


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """Holds a change's totals, and says where they stand against its ceilings."""

    change: str
    tokens: int
    usd: Decimal
    usd_nanos: int
    tool_calls: int
    records: int
    status: Status
    ceilings: tuple[Ceiling, ...]
    #: The ceilings that are strictly crossed.
    exceeded: tuple[Ceiling, ...]
    #: What the command line would print on stdout and on stderr.
    message: str
    notes: tuple[str, ...]

    @property
    def ok(self) -> bool:
        """Whether the agent may go on. A warning is still within budget."""
        return not self.exceeded

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return self.message


class BudgetExceeded(Exception):
    """Raised when the budget allows no more spending.

    It is not a `ForgeError`, so code that handles faults never hides it.
    """

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)
        self.verdict = verdict


class Budget:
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
        self._overrides = parse_overrides(ceilings, str)
        context = Context.of_process()
        self._project = find_project(context) if root is None else project_at(root, "root", context)
        self._change = current_change(self._project, context, change, "change")
        self._labels = labels(actor=actor, session=session)

    @property
    def change(self) -> str:
        """The name of the change that this budget belongs to."""
        return self._change

    def record(
        self,
        *,
        tokens: Count | None = None,
        usd: Dollars | None = None,
        tool_calls: Count | None = None,
        id: str | None = None,
        actor: str | None = None,
        session: str | None = None,
        model: str | None = None,
        tool: str | None = None,
        note: str | None = None,
    ) -> Verdict:
        """Store spend, and return where the budget stands.

        A retry with the same `id` counts once.
        """
        amounts = {"tokens": tokens, "usd": usd, "tool_calls": tool_calls}
        names = {"actor": actor, "session": session, "model": model, "tool": tool, "note": note}
        return self._record({"id": id, **amounts, **names})

    def record_usage(
        self,
        response: object = None,
        *,
        model: str | None = None,
        input_tokens: Count | None = None,
        output_tokens: Count | None = None,
        cache_read_tokens: Count | None = None,
        cache_write_tokens: Count | None = None,
        cache_write_1h_tokens: Count | None = None,
        web_searches: Count | None = None,
        tool_calls: Count | None = None,
        id: str | None = None,
        actor: str | None = None,
        session: str | None = None,
        tool: str | None = None,
        note: str | None = None,
    ) -> Verdict:
        """Price and add an Anthropic, OpenAI or Gemini response, or a model's token kinds.

        `input_tokens` leaves out cached tokens. The model's name may also come first.
        """
        if isinstance(response, str) and model is None:
            model, response = response, None
        kinds = {
            "input_tokens": input_tokens,
            "output_tokens": output_tokens,
            "cache_read_tokens": cache_read_tokens,
            "cache_write_tokens": cache_write_tokens,
            "cache_write_1h_tokens": cache_write_1h_tokens,
            "web_searches": web_searches,
        }
        names = {"actor": actor, "session": session, "model": model, "tool": tool, "note": note}
        given = {"id": id, "tool_calls": tool_calls, **kinds, **names}
        if response is not None:
            from forge.pricing.responses import read_response

            return self._record(given, read_response(response, model))
        if all(count is None for count in kinds.values()):
            raise InputError("record_usage needs a response, or a model and its token kinds")
        return self._record(given)

    def check(self) -> Verdict:
        """Return where the budget stands, without writing anything."""
        budgets = self._open()
        return _verdict(checking.check(budgets, self._request(self._labels)), budgets.context)

    def require(self) -> Verdict:
        """Check the budget, and raise `BudgetExceeded` if a ceiling is crossed."""
        verdict = self.check()
        if verdict.exceeded:
            raise BudgetExceeded(verdict)
        return verdict

    def _record(self, given: Mapping[str, object], response: Response | None = None) -> Verdict:
        entry = reported_entry(given, str, response)
        entry = entry._replace(labels=self._labels | entry.labels)
        budgets = self._open()
        outcome = recording.record(budgets, self._request(entry.labels), [entry])
        return _verdict(outcome.judgement, budgets.context)

    def _open(self) -> Budgets:
        context = Context.of_process()
        return open_budgets(with_trusted_policy(self._project, context), context)

    def _request(self, names: Mapping[str, str]) -> Request:
        return Request(self._change, self._overrides, names.get("session"), names.get("actor"))


def _verdict(judgement: Judgement, context: Context) -> Verdict:
    ceilings = tuple(map(_ceiling, judgement.standings))
    return Verdict(
        change=judgement.change,
        **judgement.spend._asdict(),
        usd=Decimal(format_usd(judgement.spend.usd_nanos)),
        status=judgement.status,
        ceilings=ceilings,
        exceeded=tuple(ceiling for ceiling in ceilings if ceiling.status == "exceeded"),
        message=wording.both_lines(judgement),
        notes=(*context.notes, *wording.advice(judgement)),
    )


def _ceiling(standing: Standing) -> Ceiling:
    limit = standing.limit

    def public(amount: int) -> int | Decimal:
        return Decimal(format_usd(amount)) if limit.measure.is_money else amount

    return Ceiling(
        scope=limit.scope.name,
        measure=limit.measure.name,
        limit=public(limit.amount),
        spent=public(standing.spent),
        status=standing.status,
        source=limit.source,
        window=limit.scope.window or None,
        personal=limit.personal,
    )
