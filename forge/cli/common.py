"""What several commands work out from their arguments in the same way."""

from forge.cli.arguments import Arguments, flag
from forge.core.entries import labels
from forge.policy.layers import Policy
from forge.project import current_change, find_project
from forge.service.reported import parse_overrides
from forge.service.workspace import Workspace


def open_workspace(notes: list[str]) -> Workspace:
    return Workspace(find_project(), notes)


def open_policy(arguments: Arguments, notes: list[str]) -> tuple[Workspace, Policy]:
    """The policy for `--change` and the `--max-*` flags."""
    overrides = parse_overrides(arguments, flag)
    workspace = open_workspace(notes)
    policy = workspace.policy(current_change(workspace.project, arguments["change"]), overrides)
    if policy.expired:
        notes.append(f"{policy.change_file.name} expired after {policy.expired}, and is ignored")
    return workspace, policy


def session_of(arguments: Arguments) -> str | None:
    return labels(session=arguments["session"]).get("session")
