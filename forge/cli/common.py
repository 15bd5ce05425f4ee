"""What several commands work out from their arguments in the same way."""

from forge.budget.budgets import Budgets, OpenBudget, Request
from forge.budget.opening import open_budgets, open_project, require_organisation, require_personal
from forge.budget.reported import parse_overrides
from forge.cli.arguments import Arguments, choice, flag
from forge.cli.console import Console
from forge.core.entries import checked_change, labels
from forge.core.errors import InputError
from forge.core.events import EventFilter
from forge.core.text import counted
from forge.policy.config import refuse
from forge.policy.layers import Policy
from forge.project.changes import DEFAULT_CHANGE, current_change, find_change
from forge.project.roots import find_project
from forge.store.base import Store


def open_budget_here(console: Console) -> OpenBudget:
    """Return the budget of the project in which the command was run."""
    return open_project(find_project(console.context), console.context)


def chosen_budgets(arguments: Arguments, console: Console) -> Budgets:
    """Return the one budget that `--global` or `--org` names, and otherwise all that apply here."""
    context = console.context
    project = find_project(context)
    if arguments.get("global") and arguments.get("org"):
        raise InputError("--global and --org exclude each other: give one")
    if arguments.get("org"):
        return Budgets((require_organisation(project, context),))
    if arguments.get("global"):
        return Budgets((require_personal(project, context),))
    return open_budgets(project, context)


def open_request(arguments: Arguments, console: Console) -> tuple[Budgets, Request]:
    """Return the budgets, and whose spend the flags ask about."""
    budgets = chosen_budgets(arguments, console)
    return budgets, request_to(budgets, arguments)


def request_to(budgets: Budgets, arguments: Arguments, *, needs_change: bool = True) -> Request:
    """Return whose spend the flags ask about."""
    overrides, context = parse_overrides(arguments, flag), budgets.context
    config, project, given = budgets.main.config, budgets.main.project, arguments["change"]
    if overrides and not config.limits_changes:
        raise InputError(
            "the personal budget has no ceiling for one change, so --global takes no --max-* flag"
        )
    if given is None and not (config.limits_changes and needs_change):
        change = find_change(project, context) or DEFAULT_CHANGE
    else:
        change = current_change(project, context, given)
    names = labels(session=arguments.get("session"), actor=arguments.get("actor"))
    about = labels(agent=arguments.get("agent"), model=arguments.get("model"))
    request = Request(change, overrides, names.get("session"), names.get("actor"), about)
    _note_idle_files(budgets.main, request.policy(budgets.main))
    return request


def open_history(arguments: Arguments, console: Console) -> tuple[OpenBudget, Store]:
    """Return the budget and its store, for a command that only reads past spend."""
    budget = chosen_budgets(arguments, console).without_unused_project().main
    return budget, readable_store(budget)


def readable_store(budget: OpenBudget) -> Store:
    """Return a budget's store, and say if any spend has yet to reach it."""
    refuse(budget.config.document.problems)
    store, waiting = budget.configured_store(), budget.undelivered()
    if waiting:
        budget.context.note(
            f"these figures leave out {counted(len(waiting), 'write')} that the store has not "
            f"received yet. That spend is saved in {next(iter(waiting)).parent}"
        )
    return store


def selected_change(arguments: Arguments) -> str | None:
    """Return `--change` as a filter. Leaving it out selects every change."""
    given = arguments["change"]
    return None if given is None else checked_change(given, "--change")


def selected_events(arguments: Arguments, budget: OpenBudget, store: Store) -> EventFilter:
    """Return the filter that `--change`, `--session`, `--since` and `--until` describe."""
    from forge.reports.names import whole_session
    from forge.reports.times import between

    if arguments["session"] == "":
        raise InputError("--session must not be empty")
    zone, now = budget.config.settings.timezone, budget.context.now()
    wanted = between(arguments["since"], arguments["until"], zone, now)
    session = session_of(arguments)
    session = session and whole_session(store, session)
    return wanted._replace(change=selected_change(arguments), session=session)


def format_of(arguments: Arguments, accepted: tuple[str, ...]) -> str:
    """Return the output format that `--format` or `--json` asks for."""
    style = choice(arguments["format"] or "table", accepted, "--format")
    if arguments["json"] and arguments["format"] and style != "json":
        raise InputError(f"--json and --format {style} exclude each other: give one")
    return "json" if arguments["json"] else style


def session_of(arguments: Arguments) -> str | None:
    """Return `--session` in the form in which events hold it."""
    return labels(session=arguments["session"]).get("session")


def _note_idle_files(budget: OpenBudget, policy: Policy) -> None:
    """Say so if a policy file is there, and yet sets no ceiling."""
    config, context = budget.config, budget.context
    is_explained = config.has_settings or policy.problems or context.notes.count("policy")
    if config.roots and not is_explained and budget.project.project_file():
        context.note(f"{config.document.name} holds no settings, so it sets no ceiling")
    if policy.expired:
        context.note(f"{policy.change_file.name} expired after {policy.expired}, and is ignored")
