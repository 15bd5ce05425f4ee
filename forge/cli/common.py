"""What several commands work out from their arguments in the same way."""

from datetime import tzinfo

from forge.budget.reported import parse_overrides
from forge.budget.workspace import Workspace
from forge.cli.arguments import Arguments, choice, flag
from forge.core.entries import checked_change, labels
from forge.core.errors import InputError
from forge.core.events import EventFilter
from forge.core.text import counted
from forge.policy.config import refuse
from forge.policy.layers import Policy
from forge.project import current_change, find_project
from forge.store.base import Store


def open_workspace(notes: list[str]) -> Workspace:
    return Workspace(find_project(), notes)


def open_policy(arguments: Arguments, notes: list[str]) -> tuple[Workspace, Policy]:
    """The policy for `--change` and the `--max-*` flags."""
    overrides = parse_overrides(arguments, flag)
    workspace = open_workspace(notes)
    policy = workspace.policy(current_change(workspace.project, arguments["change"]), overrides)
    config = workspace.config
    if not (config.has_settings or policy.problems or notes) and workspace.project.project_file():
        notes.append(f"{config.document.name} holds no settings, so it sets no ceiling")
    if policy.expired:
        notes.append(f"{policy.change_file.name} expired after {policy.expired}, and is ignored")
    return workspace, policy


def open_history(notes: list[str]) -> tuple[Workspace, Store]:
    """For commands that only read what all changes have spent."""
    workspace = open_workspace(notes)
    refuse(workspace.config.document.problems)
    store = workspace.configured_store()
    if waiting := workspace.backlog():
        notes.append(f"left out: {counted(waiting, 'write')} waiting in {workspace.outbox.path}")
    return workspace, store


def selected_change(arguments: Arguments) -> str | None:
    """`--change` as a filter, where leaving it out means every change."""
    given = arguments["change"]
    return None if given is None else checked_change(given, "--change")


def selected_events(arguments: Arguments, zone: tzinfo) -> EventFilter:
    from forge.reports.times import between

    if arguments["session"] == "":
        raise InputError("--session must not be empty")
    wanted = between(arguments["since"], arguments["until"], zone)
    return wanted._replace(change=selected_change(arguments), session=session_of(arguments))


def format_of(arguments: Arguments, accepted: tuple[str, ...]) -> str:
    style = choice(arguments["format"] or "table", accepted, "--format")
    if arguments["json"] and arguments["format"] and style != "json":
        raise InputError(f"--json and --format {style} exclude each other: give one")
    return "json" if arguments["json"] else style


def session_of(arguments: Arguments) -> str | None:
    return labels(session=arguments["session"]).get("session")
