"""Tells the guard which files hold a session's budgets and hooks."""

from forge.budget.budgets import Budgets
from forge.core.names import OWN_FILES, PROJECT_FILE
from forge.core.paths import path_of
from forge.guard import Protected, refusal
from forge.hosts import HOSTS, host_named
from forge.hosts.calls import HookCall
from forge.project.roots import Project
from forge.project.user import personal_policy_path, state_folder


def guard_refusal(budgets: Budgets, call: HookCall) -> str | None:
    """Return why a pending tool call must not run, if it would lift a budget."""
    tool_call, context = call.tool_calls[0], budgets.context
    cwd = call.cwd or str(budgets.main.project.root)
    return refusal(
        lambda: _protected(budgets),
        command=tool_call.command,
        edits=tool_call.edits,
        cwd=cwd,
        env=context.env,
    )


def _protected(budgets: Budgets) -> Protected:
    context, config, project = budgets.context, budgets.main.config, budgets.main.project
    files, policy_folders, stores = [personal_policy_path(context), state_folder(context)], [], []
    if config.personal:  # Outside a Forge project, only the user's own hooks matter.
        project = Project(context.home(), context.home(), None)
    else:
        files += [path_of(root, PROJECT_FILE) for root in project.policy_roots]
        files += [project.worktree.forge_dir] if project.worktree else []
        policy_folders = [
            str(path_of(root, config.settings.policy_dir)) for root in project.policy_roots
        ]
        stores = [str(project.state_dir)]
    for name in HOSTS:
        files += host_named(name).protected_files(project, context)
    return Protected([str(path) for path in files], policy_folders, stores, OWN_FILES)
