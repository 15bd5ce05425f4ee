"""Finds the budgets of a live session, even after its agent or its folder has moved."""

import os
from pathlib import Path

from forge.budget import run_link
from forge.budget.budgets import Budgets, open_budgets, open_personal, policy_memory
from forge.budget.folders import project_folder
from forge.core.context import Context
from forge.core.errors import StoreError
from forge.core.measures import MEASURES
from forge.hooks.session import Session
from forge.hosts.base import Host
from forge.project.git import find_worktree
from forge.project.roots import Project, find_project
from forge.project.supplied import file_that_sets
from forge.store.local.sessions import session_history

#: Any of these variables makes a folder a Forge project.
_PROJECT_VARIABLES = ("FORGE_ROOT", *(measure.variable for measure in MEASURES))
#: These name a place that Forge writes to.
_PLACE_VARIABLES = ("FORGE_ROOT", run_link.VARIABLE)


def session_context(host: Host, context: Context, cwd: str | None = None) -> Context:
    """Return the context in which a host's session is judged.

    Its folder is the one in which the session began. Its environment also has the variables that
    reached the hook under the host's prefix.
    """
    prefix = host.kept_prefix
    hidden = {
        name.removeprefix(prefix): value
        for name, value in (context.env.items() if prefix else ())
        # A host leaves a reference such as $NAME as it is when that variable is not set.
        if name.startswith(prefix) and not value.startswith("$")
    }
    hints = [hint for hint in (context.env.get(host.project_variable), cwd, context.folder) if hint]
    folders = [os.path.join(context.folder or os.sep, hint) for hint in hints if "\0" not in hint]
    folder = next(filter(os.path.isdir, folders), None) or next(iter(folders), None)
    env = {**hidden, **context.env} if hidden else context.env
    return _without_supplied_places(context._replace(env=env, folder=folder))


def _without_supplied_places(context: Context) -> Context:
    """Drop each variable by which a repository's settings would have Forge write outside it."""
    for name in _PLACE_VARIABLES:
        if not (context.env.get(name) and context.folder):
            continue
        folder = Path(os.path.realpath(context.folder))
        worktree, place = find_worktree(folder), os.path.realpath(folder / context.env[name])
        is_inside = Path(place).is_relative_to(worktree.main_top if worktree else folder)
        is_harmless = is_inside and name == "FORGE_ROOT"
        if not is_harmless and (source := file_that_sets(name, folder, context)):
            context.note(f"{name} is ignored, because the repository sets it, in {source}")
            context = context._replace(env={k: v for k, v in context.env.items() if k != name})
    return context


def session_budgets(session: Session, context: Context) -> Budgets | None:
    """Return the budgets that apply to a session, or None if there are none."""
    state = session.state
    has_lost_root = state.in_project and state.root and not os.path.isdir(state.root)
    if has_lost_root and not context.env.get("FORGE_ROOT"):
        project, context = _successor(session, context)
    else:
        project = find_project(context, state.root)
    is_same = state.main_root == str(project.main_root) or state.root == str(project.root)
    memory = policy_memory(project, context, state.policies if is_same else None)
    has_variable = any(name in context.env for name in _PROJECT_VARIABLES)
    if (is_same and state.in_project) or has_variable or project.uses_forge(context):
        return open_budgets(project, context, memory)
    personal = open_personal(project, context, memory)
    return Budgets((personal,)) if personal else None


def _successor(session: Session, context: Context) -> tuple[Project, Context]:
    """Return the project that a session goes on in once its first folder has gone."""
    state = session.state
    if context.folder and os.path.isdir(context.folder):
        here = find_project(context)
        folder = project_folder(here, context)
        is_same = str(here.main_root) == state.main_root
        if is_same or session_history(folder, session.name, may_write=False).started:
            return here, context
    if state.main_root and os.path.isdir(state.main_root):
        # The main worktree is on another branch, whose ceilings were never this session's.
        env = {"FORGE_CHANGE": state.change or "", **context.env}
        return find_project(context, state.main_root), context._replace(env=env)
    raise StoreError(
        f"the folder {Path(state.root or '')}, whose budget this session had, has been moved or "
        "removed. Start a new session in the project's present folder"
    )
