"""Finds the budgets that apply to a call: the project's, the user's personal one, or both."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from forge import files
from forge.budget.workspace import Workspace
from forge.core.context import Context
from forge.core.entries import labels
from forge.core.errors import InputError
from forge.core.text import storable
from forge.policy.layers import Overrides, Policy
from forge.policy.memory import GoodFile, PolicyMemory
from forge.project.roots import Project
from forge.project.user import personal_policy_path, state_folder


class Budgets(NamedTuple):
    """The budgets that spend counts against. There is at least one."""

    #: The project's budget comes first. That is also the order in which they are locked.
    all: tuple[Workspace, ...]

    @property
    def main(self) -> Workspace:
        """The budget whose ledger a verdict shows. It is the project's if that is among them."""
        return self.all[0]

    @property
    def context(self) -> Context:
        """The context of the call."""
        return self.main.context

    def without_unused_project(self) -> "Budgets":
        """Return only the personal budget, if there is one and this folder has none of its own."""
        if self.all[1:] and not self.main.project.uses_forge(self.context):
            return Budgets(self.all[1:])
        return self


class Request(NamedTuple):
    """Says whose spend is to be recorded or judged."""

    change: str
    overrides: Overrides = MappingProxyType({})
    session: str | None = None
    #: With None, the budget's own rule names the actor.
    actor: str | None = None
    #: The stores that have logged this session's start. One that no longer knows it has been lost.
    announced_in: Collection[str] = ()
    #: The id of a hold that ends with this write.
    ends_hold: str | None = None

    def policy(self, workspace: Workspace) -> Policy:
        """Return the policy that one budget has for this request."""
        return workspace.policy(self.change, self.overrides, self.actor)

    def subject(self) -> dict[str, str]:
        """Return the event fields that name the session and the actor, as far as they are given."""
        return labels(session=self.session, actor=self.actor)


def open_budgets(project: Project, context: Context, memory: PolicyMemory | None = None) -> Budgets:
    """Return a project's budget, and the personal one if the user has it."""
    personal = open_personal(project, context, memory)
    own = Workspace(project, context, memory)
    return Budgets((own, personal) if personal else (own,))


def open_personal(
    project: Project, context: Context, memory: PolicyMemory | None = None
) -> Workspace | None:
    """Return the user's personal budget, or None if they have no personal policy."""
    path = personal_policy_path(context)
    had_one = memory and memory.had(storable(str(path)))
    if os.path.lexists(path) or had_one or _may_be_hidden(path, context):
        return Workspace(project, context, memory, personal=True)
    return None


def _may_be_hidden(path: Path, context: Context) -> bool:
    """Return whether a personal policy seems to be there, behind a broken link or a closed folder.

    Many containers have a home folder that cannot be read, so there must be some sign of a policy.
    """
    signs = path.parent, state_folder(context) / "timeline"
    return any(map(os.path.lexists, signs)) and files.is_out_of_reach(path)


def require_personal(project: Project, context: Context) -> Workspace:
    """Return the personal budget, for a command that was given `--global`."""
    personal = open_personal(project, context)
    if not personal:
        raise InputError(
            f"you have no personal budget, because {personal_policy_path(context)} does not "
            "exist. Create it with: forge init --global"
        )
    return personal


def policy_memory(
    project: Project, context: Context, files: Mapping[str, GoodFile] | None = None
) -> PolicyMemory:
    """Return the memory of a session or a run, given the good policy files that it has seen."""
    worktree = project.worktree
    return PolicyMemory(files or {}, worktree.position if worktree else str, context)
