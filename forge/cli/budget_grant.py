"""Let a stopped agent spend some more, without editing a policy.

Usage:
  forge budget grant [options]

It raises every ceiling that would stop the agent sooner, in the project's budget and in your
personal one. It is for the session that was last stopped in this folder. A grant ends with its
ceiling's day, session or change. It never passes [hard], and `forge budget void` undoes it.

Options:
  --usd AMOUNT      How many more dollars may be spent.
  --tokens N        How many more tokens.
  --tool-calls N    How many more tool calls.
  --count N         How many more subagents the session may start.
  --percent N       How many more percent of a subscription it may use.
  --reason TEXT     Why they are needed.
  --scope SCOPE     Raise only this, crossed or not: change, session, daily, weekly, monthly,
                    rolling, subagent or plan.
  --change NAME     The change. Default: FORGE_CHANGE, else the git branch.
  --session ID      Another session.
  --agent ID        One of the session's subagents.
  --model NAME      Raise the ceilings of this model.
  --actor NAME      Top up this person's allowance.
  --global          Raise only your personal ceilings.
  --org             Raise the organisation's ceilings, from any folder. It needs an approver.
  --policy-ref REF  Read the policy from this git ref. Default: FORGE_POLICY_REF.
  --json            Print one JSON object, with the new events under "grants".

Example:
  forge grant --usd 10
"""

from forge.budget.budgets import Budgets, Request
from forge.budget.check import try_check
from forge.budget.grants import SCOPE_NAMES, GrantRequest, grant
from forge.budget.opening import open_project
from forge.cli.arguments import Arguments, choice
from forge.cli.common import chosen_budgets, request_to
from forge.cli.console import Console, Exit
from forge.cli.hints import latest_session
from forge.core import wording
from forge.core.entries import labels
from forge.core.errors import InputError, storage_faults
from forge.core.scopes import FAN_OUT
from forge.core.spend import COUNT, EVERY_MEASURE
from forge.core.text import printable
from forge.hooks.session import latest_here

_NAMES = ("session", "agent", "model", "actor")


def run(arguments: Arguments, console: Console) -> int:
    """Raise the ceilings, and say whether anything else still stops the agent."""
    asked = _asked(arguments)
    budgets = chosen_budgets(arguments, console).without_unused_project()
    request = request_to(budgets, arguments, needs_change=asked.scope == "change")
    if not arguments["org"]:  # An approver names the session, which ran on another machine.
        with storage_faults():
            request = _for_session(budgets, request, asked, names_change=bool(arguments["change"]))
    grants = grant(budgets, request, asked)
    judgement = try_check(budgets, request).judgement
    crossed = judgement.having("exceeded")
    console.note(*(f"still over budget: {wording.described(each)}" for each in crossed))
    console.note(*wording.remedies(judgement))
    if arguments["json"]:
        console.out_json({**judgement.as_json(), "grants": grants})
        return Exit.OK
    for event in grants:
        console.out(printable(f"Granted: {event['message']} (event {event['id']})"))
    return Exit.OK


def _asked(arguments: Arguments) -> GrantRequest:
    amounts = {
        measure: measure.parse(arguments[measure.name], measure.amount_flag)
        for measure in EVERY_MEASURE.values()
        if arguments[measure.name] is not None
    }
    if not amounts or not all(amounts.values()):
        raise InputError("say how much to grant, with --usd, --tokens or --tool-calls above zero")
    for name in ("reason", *_NAMES):
        if arguments[name] is not None and not arguments[name].strip():
            raise InputError(f"--{name} must not be empty")
    scope = arguments["scope"]
    scope = None if scope is None else choice(scope, SCOPE_NAMES, "--scope")
    named = frozenset(name for name in _NAMES if arguments[name])
    return GrantRequest(amounts, arguments["reason"] or "", scope, named)


def _for_session(
    budgets: Budgets, request: Request, asked: GrantRequest, *, names_change: bool
) -> Request:
    """Return the request with the session that is meant, its model and its subscription."""
    context = budgets.context
    about = {**request.about, **({FAN_OUT.only: "subagent"} if COUNT in asked.amounts else {})}
    state = latest_here(context, prefer_stopped=not asked.scope)
    # A program that reports its own spend has a session too, but no hook has seen that.
    spender = latest_session(open_project(budgets.main.project, context), request.change)
    if not state or (names_change and state.change != request.change):
        return request._replace(session=request.session or spender, about=about)
    session = request.session or (state.name if state.stopped_at else spender or state.name)
    if session == state.name:
        about = labels(model=state.stopped_model) | about
        request = request._replace(plan=state.plan(budgets))
    return request._replace(session=session, about=about)
