"""Asks whether enforcement is really on, and gives the fix wherever it is not."""

import os
from collections import deque
from collections.abc import Iterator, Sequence

from forge.budget import recording
from forge.budget.budgets import Budgets, Request
from forge.budget.workspace import Workspace
from forge.core import wording
from forge.core.errors import ForgeError, StoreError, describe
from forge.core.events import EventFilter
from forge.core.scopes import BY_USE, Span
from forge.core.text import counted, shown
from forge.doctor.hosts import examine_hosts
from forge.hosts.install.setup import Finding
from forge.policy.audit import audit
from forge.policy.layers import Policy
from forge.policy.values import table_name
from forge.project.changes import DEFAULT_CHANGE, find_change
from forge.store.tables import AMOUNTS
from forge.timeline.outlet import Outlet


def examine(budgets: Budgets, change: str | None) -> Iterator[tuple[str, Finding]]:
    """Yield each finding together with its topic."""
    project, context = budgets.main.project, budgets.context
    request = Request(change or find_change(project, context) or DEFAULT_CHANGE)
    budgets = budgets.without_unused_project()
    policies = [request.policy(workspace) for workspace in budgets.all]
    for workspace, policy in zip(budgets.all, policies, strict=True):
        yield from (("policy", finding) for finding in _policy(workspace, policy))
    yield "ceilings", _ceilings(policies)
    for workspace in reversed(budgets.all):
        yield from (("store", finding) for finding in _store(workspace, request))
    for note in context.notes:
        text, _, fix = note.partition(". ")
        yield "store", Finding("warning", text, fix or "see docs/storage.md and docs/postgresql.md")
    yield from (("prices", finding) for finding in _prices(budgets.main))
    yield from examine_hosts(project, context)


def _policy(workspace: Workspace, policy: Policy) -> Iterator[Finding]:
    config = workspace.config
    problems, remarks, _ = audit(config, workspace.context.now())
    problems = list(dict.fromkeys([*problems, *policy.problems]))
    for problem in problems:
        yield Finding("failure", problem, "correct that, then run: forge doctor")
    for remark in remarks:
        yield Finding("warning", remark, "edit or delete that setting")
    if not problems:
        which = (
            f"your personal policy, {config.document.name},"
            if config.personal
            else "every policy file"
        )
        yield Finding("ok", f"{which} is valid")
    outer = None if config.personal else workspace.project.outer_policy()
    if outer:
        text = f"{workspace.project.root} is a project of its own, so {outer} does not apply here"
        yield Finding(
            "warning", text, "put the ceilings that you want into this project's forge.toml"
        )
    if workspace.config.settings.on_error == "allow":
        text = 'on_error is "allow", so agents go on when the budget cannot be checked'
        yield Finding(
            "warning", text, f"remove on_error from {config.document.name} to stop them instead"
        )


def _ceilings(policies: Sequence[Policy]) -> Finding:
    change, limits = (
        shown(policies[0].change),
        [limit for each in policies for limit in each.limits],
    )
    if not limits:
        fix = "run forge init or forge init --global, or set max_usd in the policy"
        return Finding("failure", f"nothing limits {change}", fix)
    listed = [
        f"{'personal ' if limit.personal else ''}{limit.scope.label} "
        f"{limit.measure.name} {limit.measure.format(limit.amount)}"
        for limit in limits
    ]
    listed += ["the breaker"] * any(each.config.table("breaker") for each in policies)
    return Finding("ok", f"in force for {change}: {', '.join(listed)}")


def _store(workspace: Workspace, request: Request) -> Iterator[Finding]:
    folder = workspace.folder.path
    if not (workspace.config.personal or workspace.project.uses_forge(workspace.context)):
        # Writing `.forge/` here would turn this folder into a project.
        if os.access(folder.parent, os.W_OK):
            yield Finding("ok", f"{folder} can be created")
        else:
            yield Finding("failure", f"{folder} cannot be created", "check the permissions")
        return
    waiting = len(workspace.undelivered())
    try:
        # Even an empty write rebuilds the index, joins the server and delivers waiting spend.
        with Outlet(workspace.context) as outlet:
            outcome = recording.try_record(Budgets((workspace,)), request, [], outlet)
        for _, error in outcome.faults:
            if isinstance(error, StoreError):
                raise error
        if not workspace.shared_url:
            _probe_timeline(workspace)
            deque(workspace.store.events(EventFilter()), maxlen=0)
    except (ForgeError, OSError) as failure:
        yield Finding("failure", describe(failure), "repair that, then run: forge doctor")
    else:
        yield Finding("ok", _working_store(workspace))
        if outcome.judgement.status == "exceeded":
            yield Finding(
                "warning", "agents are stopped now", wording.verdict_line(outcome.judgement)
            )
        vault = workspace.folder.vault
        if vault and not os.access(vault.path, os.W_OK):
            text = f"{vault.path} cannot be written, so git clean -x would erase the spend"
            yield Finding("warning", text, "check the permissions of that folder")
    yield from _outbox(workspace, waiting)


def _probe_timeline(workspace: Workspace) -> None:
    timeline = workspace.folder.timeline
    for name in timeline.names()[-1:]:
        timeline.sync(name)


def _working_store(workspace: Workspace) -> str:
    if not workspace.shared_url:
        unused = " (FORGE_STORE_URL is unused without a [store] table)"
        has_url = workspace.context.env.get("FORGE_STORE_URL") and not workspace.config.personal
        ignored = has_url and not workspace.config.table("store")
        return f"{workspace.folder.path} is writable{unused if ignored else ''}"
    from forge.store.postgres.connection import address

    project = shown(workspace.origin.project)
    return f"connected to {address(workspace.shared_url)} as project {project}"


def _outbox(workspace: Workspace, waited: int) -> Iterator[Finding]:
    outbox = workspace.outbox
    if waiting := len(outbox.waiting()):
        text = f"waiting to be sent: {counted(waiting, 'write')} in {outbox.path}"
        yield Finding("failure", text, "reach the server, then run: forge doctor")
    elif workspace.shared_url:
        yield Finding(
            "ok", "no spend is waiting" + (f" ({waited} just delivered)" if waited else "")
        )
    for path in outbox.refused():
        fix = "record what it holds under a new --id if it is real spend, then delete it"
        yield Finding("warning", f"{path} was refused by the server", fix)


def _prices(workspace: Workspace) -> Iterator[Finding]:
    try:
        sums = workspace.store.sums(Span(BY_USE), by_period=False)
    except (ForgeError, OSError):
        return  # The findings about the store already say so.
    column = AMOUNTS.index("estimated_usd_nanos")
    estimated = {each.labels["model"] or "" for each in sums if each.amounts[column]}
    models = [model for model in sorted(estimated) if not workspace.pricer.own_price_for(model)]
    for model in models:
        fix = f"set input, output, cache_read and cache_write under [{table_name('prices', model)}]"
        yield Finding("warning", f"{shown(model)} has been priced by estimate", fix)
    if not models:
        yield Finding("ok", "no model has been priced by estimate")
