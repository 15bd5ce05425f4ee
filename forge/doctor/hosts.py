"""Checks that at least one host is connected, and lets each host diagnose its own hooks."""

from collections.abc import Iterator

from forge.core.context import Context
from forge.hosts import HOSTS, host_named
from forge.hosts.install.diagnosis import diagnose, find_program
from forge.hosts.install.installer import Installer
from forge.hosts.install.setup import Finding
from forge.project.roots import Project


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
        if scope != "user":
            fix += " (or --scope user, which git clean and git stash cannot remove)"
        fix += f". If you removed them on purpose: forge hooks uninstall {name} --scope {scope}"
        yield Finding("warning" if installer.is_connected() else "failure", text, fix)
