"""The Python API. It shares the command line's code path, and prints nothing."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal, cast

from forge.budget import recording
from forge.budget.reported import KINDS, parse_overrides, reported_entry
from forge.budget.workspace import Workspace
from forge.core.amounts import format_usd
from forge.core.entries import labels
from forge.core.errors import InputError
from forge.core.responses import Response
from forge.core.verdict import Judgement, Standing
from forge.project import current_change, find_project, project_at

Count = int | str
Dollars = Decimal | int | float | str
Status = Literal["ok", "warning", "exceeded"]


@dataclass(frozen=True, kw_only=True)
class Ceiling:
    """One ceiling in force. Dollars are `Decimal`; tokens and tool calls are `int`."""

    #: "change", "session", "daily" or "monthly".
    scope: str
    #: "tokens", "usd" or "tool_calls".
    measure: str
    limit: int | Decimal
    spent: int | Decimal
    status: Status
    source: str


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """A change's totals, and where they stand."""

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
    """Raised by `Budget.require`. It is no `ForgeError`, so that handling faults never hides it."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)
        self.verdict = verdict


class Budget:
    """One change's budget. Safe to share between threads; every call rereads the policy."""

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
        """Left out, `change` and `root` are found as on the command line."""
        ceilings = {"max_tokens": max_tokens, "max_usd": max_usd, "max_tool_calls": max_tool_calls}
        self._overrides = parse_overrides(ceilings, str)
        self._project = find_project() if root is None else project_at(root, "root")
        self._change = current_change(self._project, change, "change")
        self._labels = labels(actor=actor, session=session)

    @property
    def change(self) -> str:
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
        """Add spend, then judge. A retry with the same `id` counts once."""
        return self._record(locals())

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
        given = dict(locals())
        if isinstance(response, str) and model is None:
            given["model"], response = response, None
        if response is not None:
            from forge.pricing.responses import read_response

            return self._record(given, read_response(response, model))
        if all(given[kind] is None for kind in KINDS):
            raise InputError("record_usage needs a response, or a model and its token kinds")
        return self._record(given)

    def check(self) -> Verdict:
        """Judge without writing anything."""
        workspace = Workspace(self._project, [])
        policy = workspace.policy(self._change, self._overrides)
        outcome = recording.check(workspace, policy, self._labels.get("session"))
        return _verdict(outcome.judgement, workspace.notes)

    def require(self) -> Verdict:
        """Like `check`, but raises `BudgetExceeded` when over budget."""
        if (verdict := self.check()).exceeded:
            raise BudgetExceeded(verdict)
        return verdict

    def _record(self, given: Mapping[str, object], response: Response | None = None) -> Verdict:
        entry = reported_entry(given, str, response)
        entry = entry._replace(labels=self._labels | entry.labels)
        workspace = Workspace(self._project, [])
        policy = workspace.policy(self._change, self._overrides)
        outcome = recording.record(workspace, policy, [entry], entry.labels.get("session"))
        return _verdict(outcome.judgement, workspace.notes)


def _verdict(judgement: Judgement, notes: list[str]) -> Verdict:
    ceilings = tuple(map(_ceiling, judgement.standings))
    return Verdict(
        change=judgement.change,
        **judgement.spend._asdict(),
        usd=Decimal(format_usd(judgement.spend.usd_nanos)),
        status=cast(Status, judgement.status),
        ceilings=ceilings,
        exceeded=tuple(ceiling for ceiling in ceilings if ceiling.status == "exceeded"),
        message=f"{judgement.ledger_line()}\n{judgement.verdict_line()}",
        notes=(*notes, *judgement.advice()),
    )


def _ceiling(standing: Standing) -> Ceiling:
    scope, measure, amount, source = standing.limit[:4]
    limit, spent = (
        Decimal(format_usd(value)) if measure == "usd" else value
        for value in (amount, standing.spent)
    )
    status = cast(Status, standing.status)
    return Ceiling(
        scope=scope, measure=measure, limit=limit, spent=spent, status=status, source=source
    )
