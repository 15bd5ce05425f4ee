"""Says when OpenCode loads Forge's plugin, and when it does not. It asks for no trust."""

from collections.abc import Mapping
from pathlib import Path

from forge.hosts.install.own_file import OwnFile, plugin
from forge.hosts.install.settings import read_text
from forge.hosts.install.setup import Finding, Installed, Setup, Site, Version
from forge.hosts.opencode.protocol import PROJECT_PLUGIN
from forge.project.git import find_worktree

_TESTED_SECOND_VERSION = (2, 2, 5)


def _loaded_from(folder: Path) -> list[Path]:
    """OpenCode looks upwards from its folder, as far as the top of the repository."""
    worktree = find_worktree(folder)
    top = worktree.top if worktree else folder.anchor
    return [each / PROJECT_PLUGIN for each in (folder, *folder.parents) if each.is_relative_to(top)]


def _skips(site: Site, loaded: Mapping[Path, Installed], path: Path) -> Finding | None:
    """Say why OpenCode would not load one copy of the plugin."""
    scope = "user" if path == site.paths["user"] else "project"
    is_second_version = site.version >= (2,)
    if is_second_version and b"\nexport default " not in read_text(path):
        text = f"OpenCode 2 does not load {path}, because that is written for OpenCode 1"
        return Finding("failure", text, f"forge hooks install opencode --scope {scope}")
    switches = [] if is_second_version else ["OPENCODE_PURE"]
    if scope == "project":
        switches += ["OPENCODE_DISABLE_PROJECT_CONFIG"]
        switches += ["OPENCODE_CONFIG_PROJECT_DISABLE"] * is_second_version
    for name in switches:
        if site.context.env.get(name, "").lower() in ("1", "true"):
            text = f"{name} is set, so OpenCode does not load the plugin"
            return Finding("failure", text, f"unset {name}")
    return None


def _version_fault(version: Version) -> Finding | None:
    if version < (1, 2):
        return Finding("failure", "does not start with this plugin, and keeps no database to meter")
    if version >= (3,):
        return Finding("failure", "is newer than any that this plugin knows", "upgrade Forge")
    if (2,) <= version < _TESTED_SECOND_VERSION:
        return Finding("warning", "is older than any version 2 known to obey these hooks")
    return None


SETUP = Setup(
    editor=OwnFile(plugin),
    loaded_from=_loaded_from,
    misses=lambda project, scope: "in a submodule, or in a worktree that lacks the file",
    next_steps=["Restart OpenCode. With --pure, version 1 skips plugins, and so the budget."],
    inspect=lambda site, loaded: (),
    skips=_skips,
    tested_version=(1, 18, 33),
    update="opencode upgrade",
    version_fault=_version_fault,
)
