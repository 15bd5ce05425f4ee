"""Asks whether enforcement is really on, and gives the fix wherever it is not."""

import os
from collections import deque
from collections.abc import Iterator, Sequence

from forge.budget.budgets import Budgets, OpenBudget, Request
from forge.budget.check import try_check
from forge.budget.record import try_record
from forge.core import wording
from forge.core.context import Context
from forge.core.errors import ForgeError, StoreError, describe
from forge.core.events import EventFilter
from forge.core.plans import USED_UP
from forge.core.scopes import BY_USE, Span
from forge.core.spend import PERCENT
from forge.core.text import counted, shown
from forge.core.verdict import Judgement
from forge.doctor.alerts import deliver_alerts
from forge.doctor.server import examine_server
from forge.doctor.sessions import examine_sessions
from forge.hosts import HOSTS, host_named
from forge.hosts.install.diagnosis import diagnose, find_program
from forge.hosts.install.installer import Installer
from forge.hosts.install.setup import MACHINE_SCOPES, Finding
from forge.policy.audit import audit
from forge.policy.layers import Policy
from forge.policy.values import table_name
from forge.policy.writing import ceiling_tables
from forge.project.changes import DEFAULT_CHANGE, find_change
from forge.project.git import git_refusal
from forge.project.roots import Project
from forge.store.tables import AMOUNTS
from forge.timeline.publishing import Publisher


def examine(
    budgets: Budgets, change: str | None, *, repair: bool = False
) -> Iterator[tuple[str, Finding]]:
    """Yield each finding together with its topic."""
    project, context = budgets.main.project, budgets.context
    request = Request(change or find_change(project, context) or DEFAULT_CHANGE)
    budgets = budgets.without_unused_project()
    policies = [request.policy(budget) for budget in budgets.all]
    for budget, policy in zip(budgets.all, policies, strict=True):
        yield from (("policy", finding) for finding in _policy(budget, policy))
    yield from (("git", finding) for finding in _repository(project, request.change, context))
    yield "ceilings", _ceilings(policies)
    if any(policy.config.judges_plans for policy in policies):
        known = " and ".join(host.title for host in map(host_named, HOSTS) if host.reports_plan)
        text = (
            f"a subscription's percent is known for {known}. Other hosts' usage counts as dollars"
        )
        yield "ceilings", Finding("ok", text)
    for budget in reversed(budgets.storing_spend().all):
        findings = list(_store(budget, request))
        yield from (("store", finding) for finding in findings)
        if budget.shared_url and all(each.level != "failure" for each in findings):
            yield from examine_server(budget, repair=repair)
    for budget in (each for each in budgets.all if each.member):
        judgement = try_check(Budgets((budget,)), request).judgement
        if judgement.status == "exceeded":
            yield "ceilings", _stopped(judgement)
    for budget in budgets.all:
        if budget.config.spans_projects or project.uses_forge(context):
            yield from (("alerts", finding) for finding in deliver_alerts(budget))
    for note in context.notes:
        text, _, fix = note.partition(". ")
        yield "store", Finding("warning", text, fix or "see docs/storage.md and docs/postgresql.md")
    yield from (("prices", finding) for finding in _prices(budgets.main))
    yield from examine_hosts(project, context)
    yield from examine_sessions(budgets)


def _policy(budget: OpenBudget, policy: Policy) -> Iterator[Finding]:
    config = budget.config
    problems, remarks, _ = audit(config, budget.context.now())
    problems = list(dict.fromkeys([*problems, *policy.problems]))
    for problem in problems:
        yield Finding("failure", problem, "correct that, then run: forge doctor")
    for remark in remarks:
        yield Finding("warning", remark, "edit or delete that setting")
    if not problems:
        which = {
            "project": "every policy file",
            "organisation": config.document.name,
            "personal": f"your personal policy, {config.document.name},",
        }[config.kind]
        yield Finding("ok", f"{which} is valid")
    outer = None if config.spans_projects else budget.project.outer_policy()
    if outer:
        text = f"{budget.project.root} is a project of its own, so {outer} does not apply here"
        yield Finding(
            "warning", text, "put the ceilings that you want into this project's forge.toml"
        )
    if budget.config.settings.on_error == "allow":
        text = 'on_error is "allow", so agents go on when the budget cannot be checked'
        yield Finding(
            "warning", text, f"remove on_error from {config.document.name} to stop them instead"
        )


def _repository(project: Project, change: str, context: Context) -> Iterator[Finding]:
    """Say what keeps Forge from telling one change from another, or from asking git."""
    top = project.worktree.top if project.worktree else None
    if top and (refusal := git_refusal(context, top)):
        text = f"git refuses to read this repository, and says: {refusal}"
        yield Finding("warning", text, "do as git says, so that Forge can read refs and branches")
    folders = [top] if top else [project.root, *project.root.parents]
    if change in ("detached", DEFAULT_CHANGE) and any((f / ".jj").is_dir() for f in folders):
        text = f"Jujutsu checks out no git branch, so all work here is billed to {shown(change)}"
        yield Finding("warning", text, "set FORGE_CHANGE to a name for each piece of work")


def _ceilings(policies: Sequence[Policy]) -> Finding:
    change, limits = (
        shown(policies[0].change),
        [limit for each in policies for limit in each.limits],
    )
    percents = [
        f"{' '.join(names)} percent {percent}"
        for each in policies
        for names, table in ceiling_tables(each.config).items()
        if (percent := table.get(PERCENT.key)) not in (None, USED_UP)
    ]
    if not (limits or percents):
        fix = "run forge init or forge init --global, or set max_usd in the policy"
        return Finding("failure", f"nothing limits {change}", fix)
    listed = [
        f"{'' if limit.budget == 'project' else f'{limit.budget} '}{limit.scope.label} "
        f"{f'{limit.scope.pattern} ' if limit.scope.pattern else ''}"
        f"{limit.measure.name} {limit.measure.format(limit.amount)}"
        for limit in limits
    ]
    listed += percents + ["the breaker"] * any(each.config.table("breaker") for each in policies)
    return Finding("ok", f"in force for {change}: {', '.join(listed)}")


def _store(budget: OpenBudget, request: Request) -> Iterator[Finding]:
    folder = budget.folder.path
    if not (budget.config.spans_projects or budget.project.uses_forge(budget.context)):
        # Writing `.forge/` here would turn this folder into a project.
        if os.access(folder.parent, os.W_OK):
            yield Finding("ok", f"{folder} can be created")
        else:
            yield Finding("failure", f"{folder} cannot be created", "check the permissions")
        return
    waiting = len(budget.undelivered())
    try:
        # Even an empty write rebuilds the index, joins the server and delivers waiting spend.
        with Publisher(budget.context) as publisher:
            outcome = try_record(Budgets((budget,)), request, [], publisher)
        for _, error in outcome.faults:
            if isinstance(error, StoreError):
                raise error
        if not budget.shared_url:
            _probe_timeline(budget)
            deque(budget.store.events(EventFilter()), maxlen=0)
    except (ForgeError, OSError) as failure:
        yield Finding("failure", describe(failure), "repair that, then run: forge doctor")
    else:
        yield Finding("ok", _working_store(budget))
        if outcome.judgement.status == "exceeded":
            yield _stopped(outcome.judgement)
        backup = budget.folder.backup
        if backup and not os.access(backup.path, os.W_OK):
            text = f"{backup.path} cannot be written, so git clean -x would erase the spend"
            yield Finding("warning", text, "check the permissions of that folder")
    yield from _outbox(budget, waiting)


def _stopped(judgement: Judgement) -> Finding:
    return Finding("warning", "agents are stopped now", wording.verdict_line(judgement))


def _probe_timeline(budget: OpenBudget) -> None:
    timeline = budget.folder.timeline
    for name in timeline.names()[-1:]:
        timeline.sync(name)


def _working_store(budget: OpenBudget) -> str:
    if not budget.shared_url:
        unused = " (FORGE_STORE_URL is unused without a [store] table)"
        has_url = budget.context.env.get("FORGE_STORE_URL") and not budget.config.spans_projects
        ignored = has_url and not budget.config.table("store")
        return f"{budget.folder.path} is writable{unused if ignored else ''}"
    from forge.store.postgres.connection import address

    project = shown(budget.origin.project)
    return f"connected to {address(budget.shared_url)} as project {project}"


def _outbox(budget: OpenBudget, waited: int) -> Iterator[Finding]:
    outboxes = dict.fromkeys([budget.outbox, *budget.outboxes])
    if waiting := [path for outbox in outboxes for path in outbox.waiting()]:
        text = f"waiting to be sent: {counted(len(waiting), 'write')} in {waiting[0].parent}"
        yield Finding("failure", text, "reach the server, then run: forge doctor")
    elif budget.shared_url:
        yield Finding(
            "ok", "no spend is waiting" + (f" ({waited} just delivered)" if waited else "")
        )
    for path in sorted(path for outbox in outboxes for path in outbox.waiting(".refused")):
        fix = "record what it holds under a new --id if it is real spend, then delete it"
        yield Finding("warning", f"{path} was refused by the server", fix)


def _prices(budget: OpenBudget) -> Iterator[Finding]:
    try:
        sums = budget.store.sums(Span(BY_USE), by_period=False)
    except (ForgeError, OSError):
        return  # The findings about the store already say so.
    column = AMOUNTS.index("estimated_usd_nanos")
    estimated = {each.labels["model"] or "" for each in sums if each.amounts[column]}
    models = [model for model in sorted(estimated) if not budget.pricer.own_price_for(model)]
    for model in models:
        fix = f"set input, output, cache_read and cache_write under [{table_name('prices', model)}]"
        yield Finding("warning", f"{shown(model)} has been priced by estimate", fix)
    if not models:
        yield Finding("ok", "no model has been priced by estimate")


def examine_hosts(project: Project, context: Context) -> Iterator[tuple[str, Finding]]:
    """Yield each finding about a host, together with that host's name."""
    connected, unconnected = False, []
    for name in HOSTS:
        installer = Installer(host_named(name), project, context)
        lost = list(_lost_hooks(installer))
        for finding in (*diagnose(installer), *lost):
            yield name, finding
        if installer.is_connected():
            connected = True
        elif not lost and find_program(name, context):
            unconnected.append(name)
    for name in unconnected:
        text = f"{host_named(name).title} is on this machine, but Forge's hooks are not installed"
        yield name, Finding("warning", text, f"forge hooks install {name}")
    if not connected:
        first, *others = unconnected or HOSTS
        fix = f"forge hooks install {first}" + (
            f" (or one of {', '.join(others)})" if others else ""
        )
        yield "hooks", Finding("failure", "no host is connected, so nothing stops an agent", fix)


def _lost_hooks(installer: Installer) -> Iterator[Finding]:
    name = installer.host.name
    for scope in installer.lost_scopes():
        text = f"the hooks that were installed in {installer.paths[scope]} are missing"
        fix = f"forge hooks install {name} --scope {scope}"
        if scope not in MACHINE_SCOPES:
            fix += " (or --scope user, which git clean and git stash cannot remove)"
        fix += f". If you removed them on purpose: forge hooks uninstall {name} --scope {scope}"
        yield Finding("warning" if installer.is_connected() else "failure", text, fix)
