"""What several commands work out from their arguments in the same way."""

from forge.budget.reported import parse_overrides
from forge.budget.workspace import Workspace
from forge.cli.arguments import Arguments, choice, flag
from forge.cli.console import Console
from forge.core.entries import checked_change, labels
from forge.core.errors import InputError
from forge.core.events import EventFilter
from forge.core.text import counted
from forge.policy.config import refuse
from forge.policy.layers import Policy
from forge.project.changes import current_change
from forge.project.roots import find_project
from forge.store.base import Store


def open_workspace(console: Console) -> Workspace:
    """Return the budget of the project in which the command was run."""
    return Workspace(find_project(console.context), console.context)


def open_policy(arguments: Arguments, console: Console) -> tuple[Workspace, Policy]:
    """Return the budget, and the policy for `--change` and the `--max-*` flags."""
    overrides = parse_overrides(arguments, flag)
    workspace = open_workspace(console)
    policy = workspace.policy(
        current_change(workspace.project, console.context, arguments["change"]), overrides
    )
    config = workspace.config
    explained = policy.problems or console.context.notes.count("policy")
    if not (config.has_settings or explained) and workspace.project.project_file():
        console.note(f"{config.document.name} holds no settings, so it sets no ceiling")
    if policy.expired:
        console.note(f"{policy.change_file.name} expired after {policy.expired}, and is ignored")
    return workspace, policy


def open_history(console: Console) -> tuple[Workspace, Store]:
    """Return the budget and its store, for a command that only reads past spend."""
    workspace = open_workspace(console)
    refuse(workspace.config.document.problems)
    store = workspace.configured_store()
    if waiting := workspace.undelivered():
        console.note(
            f"these figures leave out {counted(waiting, 'write')} that PostgreSQL has not received "
            f"yet. That spend is saved in {workspace.outbox.path}"
        )
    return workspace, store


def selected_change(arguments: Arguments) -> str | None:
    """Return `--change` as a filter. Leaving it out selects every change."""
    given = arguments["change"]
    return None if given is None else checked_change(given, "--change")


def selected_events(arguments: Arguments, workspace: Workspace) -> EventFilter:
    """Return the filter that `--change`, `--session`, `--since` and `--until` describe."""
    from forge.reports.times import between

    if arguments["session"] == "":
        raise InputError("--session must not be empty")
    zone, now = workspace.config.settings.timezone, workspace.context.now()
    wanted = between(arguments["since"], arguments["until"], zone, now)
    return wanted._replace(change=selected_change(arguments), session=session_of(arguments))


def format_of(arguments: Arguments, accepted: tuple[str, ...]) -> str:
    """Return the output format that `--format` or `--json` asks for."""
    style = choice(arguments["format"] or "table", accepted, "--format")
    if arguments["json"] and arguments["format"] and style != "json":
        raise InputError(f"--json and --format {style} exclude each other: give one")
    return "json" if arguments["json"] else style


def session_of(arguments: Arguments) -> str | None:
    """Return `--session` in the form in which events hold it."""
    return labels(session=arguments["session"]).get("session")
