"""Says when pi loads Forge's extension. It loads a project's only from a trusted folder."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from pathlib import Path

from forge.core.context import Context
from forge.hosts.install.own_file import OwnFile, plugin
from forge.hosts.install.settings import Settings, read_settings
from forge.hosts.install.setup import Finding, Installed, Setup, Site
from forge.hosts.pi.protocol import PROJECT_PLUGIN, user_folder

_TRUST = "start pi here and trust the folder with /trust"


def _inspect(site: Site, loaded: Mapping[Path, Installed]) -> Iterator[Finding]:
    for extension in (path for path, installed in loaded.items() if installed.commands):
        for folder in dict.fromkeys([extension.parents[1], site.paths["project"].parents[1]]):
            yield from _exclusions(extension, folder / "settings.json")
    if loaded[site.paths["user"]].commands:
        return
    if _is_trusted(site.context):
        yield Finding("ok", "pi trusts this folder")
    else:
        yield Finding("failure", "pi does not trust this folder, so it loads no hook", _TRUST)


def _exclusions(extension: Path, settings: Path) -> Iterator[Finding]:
    names = extension.name, f"extensions/{extension.name}", str(extension)
    rules = _read(settings).get("extensions")
    for rule in map(str, rules if isinstance(rules, list) else ()):
        pattern = rule[1:].removeprefix("./")
        if rule.startswith(("-", "!")) and any(fnmatch(name, pattern) for name in names):
            text = f"{settings} switches the extension off"
            yield Finding("failure", text, f'remove "{rule}" from its "extensions"')


def _is_trusted(context: Context) -> bool:
    own, here = user_folder(context), context.cwd()
    decisions = _read(own / "trust.json")
    for folder in (here, *here.parents):
        decision = decisions.get(str(folder))
        if isinstance(decision, bool):
            return decision
    return _read(own / "settings.json").get("defaultProjectTrust") == "always"


def _read(path: Path) -> Settings:
    return read_settings(path, "trailing commas")


SETUP = Setup(
    editor=OwnFile(plugin),
    loaded_from=lambda folder: [folder / PROJECT_PLUGIN],
    misses=lambda project, scope: (
        "in a subfolder, in a worktree that lacks the file, or until you /trust the folder"
    ),
    next_steps=["Restart pi. With --no-extensions it skips extensions, and so the budget."],
    inspect=_inspect,
    tested_version=(1, 10, 0),
    update="npm install -g @earendil-works/pi-coding-agent",
)
