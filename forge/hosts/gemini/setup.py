"""What Forge puts in Gemini CLI's settings."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from forge.core.context import Context
from forge.core.errors import InputError
from forge.core.spend import MEASURES
from forge.hosts.gemini.protocol import HOST, user_folder
from forge.hosts.install.commands import PROGRAM
from forge.hosts.install.merged_json import MergedJson
from forge.hosts.install.settings import Settings, read_settings
from forge.hosts.install.setup import Finding, Installed, Setup, Site
from forge.hosts.install.shells import bash_or_powershell
from forge.project.roots import Project
from forge.timeouts import HOST_HOOK_SECONDS

_TRUST = "start gemini here and trust the folder, or set GEMINI_CLI_TRUST_WORKSPACE=true"
_TRUST_LEVELS = ("TRUST_FOLDER", "TRUST_PARENT", "DO_NOT_TRUST")
#: These values make Gemini distrust every folder, whatever else is set.
_DISTRUSTING = {"GEMINI_RESTRICTED_MODE": "true", "GEMINI_CLI_TRUST_WORKSPACE": "false"}
#: Under GitHub Actions, Gemini hides these from its hooks, as it always does a URL with a password.
_HIDDEN_VARIABLES = (
    *(
        f"FORGE_{name}"
        for name in ("ACTOR", "CHANGE", "POLICY_REF", "ROOT", "STORE_URL", "WEBHOOK_URL")
    ),
    *(measure.variable for measure in MEASURES),
    "GITHUB_HEAD_REF",
    "GITHUB_REF_NAME",
    "XDG_CONFIG_HOME",
    "XDG_STATE_HOME",
)


def _entry_fields(event: str, gates: bool) -> Settings:
    # Gemini fills in each $NAME when it loads its settings, so the file never holds a value.
    passed_on = {HOST.kept_prefix + name: f"${name}" for name in _HIDDEN_VARIABLES}
    return {"name": PROGRAM, "timeout": HOST_HOOK_SECONDS * 1000, "env": passed_on}


def _misses(project: Project, scope: str) -> str:
    worktrees = ", in a worktree that lacks the file," if project.worktree else ""
    return f"when it starts in a subfolder{worktrees} or with --skip-trust in an untrusted folder"


def _inspect(site: Site, loaded: Mapping[Path, Installed]) -> Iterator[Finding]:
    system, moved = site.paths["managed"], site.context.env.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH")
    defaults = Path(moved or system.parent / "system-defaults.json")
    ranked = {
        path: read_settings(path, "comments") for path in (system, site.paths["user"], defaults)
    }
    for path, values in (ranked | {path: each.settings for path, each in loaded.items()}).items():
        switches = values.get("hooksConfig")
        if isinstance(switches, dict) and (
            switches.get("enabled") is False or "forge-budget" in str(switches.get("disabled"))
        ):
            yield Finding("failure", f"{path} disables the hooks", "remove hooksConfig from it")
    yield _check_trust(site.context, ranked.values(), has_user_hooks=site.has_machine_hooks(loaded))


def _check_trust(context: Context, ranked: Iterable[Settings], *, has_user_hooks: bool) -> Finding:
    untrusted = "Gemini does not trust this folder, so it loads no hook"
    for name, value in _DISTRUSTING.items():
        if context.env.get(name) == value:
            return Finding("failure", f"{name} is {value}, and {untrusted}", f"unset {name}")
    level: str | None = "TRUST_FOLDER"
    if context.env.get("GEMINI_CLI_TRUST_WORKSPACE") != "true" and _asks_for_trust(ranked):
        level = _trust_level(context)
    if level is None and has_user_hooks:
        # Gemini will not work here until it has an answer, and --skip-trust loads these hooks.
        text = "Gemini will ask whether to trust this folder, and loads no hook if you say no"
        return Finding("warning", text, _TRUST)
    if level in (None, "DO_NOT_TRUST"):
        return Finding("failure", untrusted, _TRUST)
    return Finding("ok", "Gemini trusts this folder")


def _asks_for_trust(ranked: Iterable[Settings]) -> bool:
    """Return whether folder trust is on. The first file that says so wins; a project has no say."""
    for settings in ranked:
        value: object = settings
        for key in ("security", "folderTrust", "enabled"):
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            return bool(value)
    return True


def _trust_level(context: Context) -> str | None:
    """Return the level of the longest rule that covers the caller's folder, if any does."""
    moved, here = context.env.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH"), context.cwd()
    path = here / moved if moved else user_folder(context) / "trustedFolders.json"
    rules = read_settings(path, "comments")
    for folder, level in rules.items():
        if level not in _TRUST_LEVELS:
            raise InputError(f"{path} gives {folder} a trust level that Gemini does not know")
    for folder in sorted(rules, key=len, reverse=True):
        reach = (here / folder).parent if rules[folder] == "TRUST_PARENT" else here / folder
        if here.is_relative_to(os.path.realpath(reach)):
            return str(rules[folder])
    return None


SETUP = Setup(
    editor=MergedJson(
        gating_events=("BeforeAgent", "BeforeModel", "BeforeTool"),
        other_events=("AfterTool", "AfterAgent", "SessionEnd"),
        entry_fields=_entry_fields,
        dialect="comments",
    ),
    loaded_from=lambda folder: [folder / ".gemini/settings.json"],
    misses=_misses,
    next_steps=["In each new folder, say yes when Gemini asks whether to trust it."],
    inspect=_inspect,
    shell=bash_or_powershell,
    tested_version=(0, 72, 0),
    update="npm install -g @google/gemini-cli",
)
