"""Works out which settings a host loads in a folder, and says what each scope misses."""

from pathlib import Path

from forge.hosts.installer import Installer
from forge.hosts.json_hooks.settings import Setup
from forge.project.git import find_worktree


def loaded_files(installer: Installer, setup: Setup) -> list[Path]:
    """Return the settings files that the host would load if it started in the caller's folder."""
    return [*setup.loaded_from(installer.context.cwd()), installer.paths["user"]]


def known_files(installer: Installer, setup: Setup) -> list[Path]:
    """Return every file whose hooks a person may expect to hold here, loaded or not."""
    project, context = installer.project, installer.context
    paths = [*installer.paths.values(), *loaded_files(installer, setup)]
    if project.worktree:
        for root in (project.main_root, project.worktree.top):
            there = project._replace(root=root, worktree=find_worktree(root))
            paths += installer.host.hook_files(there, context).values()
    return list(dict.fromkeys(paths))


def gaps(installer: Installer, setup: Setup, scope: str) -> list[str]:
    """Return sentences that say what the hooks of a scope miss, and how to avoid that."""
    if installer.paths[scope] == installer.paths["user"]:
        return []
    host = installer.host
    sentences = [f"{host.title} does not load {scope} hooks {setup.misses(installer, scope)}."]
    if installer.project.worktree:
        until = "" if scope == "local" else " until they are committed"
        sentences.append(f"git clean -fdx and git stash --all remove them{until}.")
    command = f"forge hooks install {host.name} --scope user"
    return [*sentences, f"For hooks that load in every folder and stay there, run: {command}"]
