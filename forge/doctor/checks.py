"""Asks whether enforcement is really on, and gives the fix wherever it is not."""

import os
from collections import deque
from collections.abc import Iterator

from forge.budget import recording
from forge.budget.workspace import Workspace
from forge.core import keys, wording
from forge.core.errors import ForgeError, describe
from forge.core.events import EventFilter
from forge.core.text import counted, shown
from forge.doctor.hosts import examine_hosts
from forge.hosts.installer import Finding
from forge.policy.audit import audit
from forge.policy.layers import Policy
from forge.policy.schema import table_name
from forge.project.changes import DEFAULT_CHANGE, find_change


def examine(workspace: Workspace, change: str | None) -> Iterator[tuple[str, Finding]]:
    """Yield each finding together with its topic."""
    project, context = workspace.project, workspace.context
    if change is None:
        change = find_change(project, context) or DEFAULT_CHANGE
    policy = workspace.policy(change)
    for topic, findings in (
        ("policy", _policy(workspace, policy)),
        ("ceilings", _ceilings(policy)),
        ("store", _store(workspace, policy)),
        ("prices", _prices(workspace)),
    ):
        for finding in findings:
            yield topic, finding
    yield from examine_hosts(project, context)


def _policy(workspace: Workspace, policy: Policy) -> Iterator[Finding]:
    problems, remarks, _ = audit(workspace.config, workspace.context.now())
    problems = list(dict.fromkeys([*problems, *policy.problems]))
    for problem in problems:
        yield Finding("failure", problem, "correct that, then run: forge doctor")
    for remark in remarks:
        yield Finding("warning", remark, "edit or delete that setting")
    if not problems:
        yield Finding("ok", "every policy file is valid")
    if workspace.config.settings.on_error == "allow":
        text = 'on_error is "allow", so agents go on when the budget cannot be checked'
        yield Finding("warning", text, "remove on_error from forge.toml to stop them instead")


def _ceilings(policy: Policy) -> Iterator[Finding]:
    if policy.limits:
        listed = ", ".join(
            f"{limit.scope.name} {limit.measure.name} {limit.measure.format(limit.amount)}"
            for limit in policy.limits
        )
        yield Finding("ok", f"in force for {shown(policy.change)}: {listed}")
    else:
        fix = "run forge init, or set max_usd under [budget] in forge.toml"
        yield Finding("failure", f"nothing limits {shown(policy.change)}", fix)


def _store(workspace: Workspace, policy: Policy) -> Iterator[Finding]:
    folder = workspace.folder.path
    if not workspace.project.uses_forge(workspace.context):
        # Writing `.forge/` here would turn this folder into a project.
        if os.access(folder.parent, os.W_OK):
            yield Finding("ok", f"{folder} can be created")
        else:
            yield Finding("failure", f"{folder} cannot be created", "check the permissions")
        return
    waiting = workspace.undelivered()
    try:
        # Even an empty write rebuilds the index, joins the server and delivers waiting spend.
        judgement = recording.record(workspace, policy._replace(problems=()), []).judgement
        if not workspace.shared_url:
            _probe_timeline(workspace)
            deque(workspace.store.events(EventFilter()), maxlen=0)
    except (ForgeError, OSError) as error:
        yield Finding("failure", describe(error), "repair that, then run: forge doctor")
    else:
        yield Finding("ok", _working_store(workspace))
        if judgement.status == "exceeded":
            yield Finding("warning", "agents are stopped now", wording.verdict_line(judgement))
    yield from _outbox(workspace, waiting)
    for note in workspace.context.notes:
        text, _, fix = note.partition(". ")
        yield Finding("warning", text, fix or "see docs/storage.md and docs/postgresql.md")


def _probe_timeline(workspace: Workspace) -> None:
    timeline = workspace.folder.timeline
    for name in timeline.names()[-1:]:
        timeline.sync(name)


def _working_store(workspace: Workspace) -> str:
    if not workspace.shared_url:
        unused = " (FORGE_STORE_URL is unused without a [store] table)"
        ignored = workspace.context.env.get("FORGE_STORE_URL") and not workspace.config.table(
            "store"
        )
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
        estimates = workspace.store.sums([keys.ESTIMATES])
    except (ForgeError, OSError):
        return  # The findings about the store already say so.
    models = [name.removeprefix(keys.ESTIMATES[0]) for name in sorted(estimates)]
    models = [model for model in models if not workspace.pricer.own_price_for(model)]
    for model in models:
        fix = f"set input, output, cache_read and cache_write under [{table_name('prices', model)}]"
        yield Finding("warning", f"{shown(model)} has been priced by estimate", fix)
    if not models:
        yield Finding("ok", "no model has been priced by estimate")
