"""Checks what really happened: whether hooks saw each host's latest session."""

import os
from collections.abc import Iterator

from forge.budget.budgets import Budgets
from forge.hooks.unwatched import Lookout, Unwatched, describe_silent
from forge.hosts import host_named
from forge.hosts.install.diagnosis import diagnose
from forge.hosts.install.installer import Installer
from forge.hosts.install.setup import Finding
from forge.hosts.launching import likely_cause


def examine_sessions(budgets: Budgets) -> Iterator[tuple[str, Finding]]:
    """Count any unwatched spend, and yield each finding together with its host's name."""
    lookout = Lookout(budgets)
    lookout.catch_up()
    latest = lookout.latest()
    for host in dict.fromkeys(each.session.host for each in lookout.found()):
        found = [each for each in lookout.found() if each.session.host == host]
        cause, fix = _cause(lookout, found[-1])
        spend = "" if host in lookout.problems else " The spend is counted."
        text = f"{lookout.describe(found)}.{spend} Most likely {cause}"
        if found[-1] in latest:
            yield (
                host,
                Finding("failure", text, f"{fix}. This passes once a new session is watched"),
            )
        else:
            yield host, Finding("ok", f"earlier, {text}")
    for host, session in lookout.without_tokens().items():
        fix = "leave out any flag or variable that switches its log off, or else upgrade Forge"
        yield host, Finding("warning", describe_silent(host, session), fix)
    for host, problem in lookout.problems.items():
        if Installer(host_named(host), budgets.main.project, budgets.context).is_connected():
            text = f"some sessions could not be checked or counted: {problem}"
            yield host, Finding("warning", text, "repair that, then run: forge budget import")


def _cause(lookout: Lookout, found: Unwatched) -> tuple[str, str]:
    """Return why hooks did not load in the session's folder, and the fix."""
    host, _, folder, *_ = found.session
    is_there = os.path.isdir(folder)
    for finding in diagnose(lookout.coverage(folder).installer(host)) if is_there else ():
        if finding.level == "failure":
            return f"this is why: {finding.text}", finding.fix
    return likely_cause(host), f"start {host} in the usual way"
