"""Says when OpenCode loads Forge's plugin, and when it does not. It asks for no trust."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from forge.hosts.install.own_file import OwnFile, plugin
from forge.hosts.install.setup import Finding, Installed, Setup, Site, Version
from forge.hosts.opencode.protocol import PROJECT_PLUGIN
from forge.project.git import find_worktree

_INSTALL = "npm install -g opencode-ai@1"


def _loaded_from(folder: Path) -> list[Path]:
    """OpenCode looks upwards from its folder, as far as the top of the repository."""
    worktree = find_worktree(folder)
    top = worktree.top if worktree else folder.anchor
    return [each / PROJECT_PLUGIN for each in (folder, *folder.parents) if each.is_relative_to(top)]


def _inspect(site: Site, loaded: Mapping[Path, Installed]) -> Iterator[Finding]:
    switches = ["OPENCODE_PURE"]
    if not loaded[site.paths["user"]].commands:
        switches.append("OPENCODE_DISABLE_PROJECT_CONFIG")
    for name in switches:
        if site.context.env.get(name, "").lower() in ("1", "true"):
            text = f"{name} is set, so OpenCode does not load the plugin"
            yield Finding("failure", text, f"unset {name}")


def _version_fault(version: Version) -> Finding | None:
    text = "may not be stopped, because this plugin is written for OpenCode 1"
    return Finding("failure", text, f"{_INSTALL}, or upgrade Forge") if version >= (2,) else None


SETUP = Setup(
    editor=OwnFile(plugin),
    loaded_from=_loaded_from,
    misses=lambda project, scope: "in a submodule, or in a worktree that lacks the file",
    next_steps=["Restart OpenCode. With --pure it skips plugins, and so the budget."],
    inspect=_inspect,
    tested_version=(1, 18, 33),
    update=_INSTALL,
    version_fault=_version_fault,
)
