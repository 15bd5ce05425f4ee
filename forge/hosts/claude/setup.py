"""What Forge puts in Claude Code's settings."""

import json
import re
from collections.abc import Iterator, Mapping
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from forge.core.commands import FOR_PEOPLE
from forge.core.context import Context
from forge.hosts.claude.protocol import mod_folder
from forge.hosts.install.commands import NAMES
from forge.hosts.install.merged_json import MergedJson
from forge.hosts.install.settings import Settings, managed_only_key, read_text
from forge.hosts.install.setup import (
    MACHINE_SCOPES,
    Choices,
    Finding,
    Installed,
    Setup,
    Site,
    Version,
)
from forge.hosts.install.shells import sh_or_git_bash
from forge.hosts.managed import managed_folder
from forge.project.git import Worktree, find_worktree
from forge.project.roots import Project
from forge.timeouts import HOST_HOOK_SECONDS

_TESTED_VERSION = (2, 1, 358)
_ONLY_MANAGED = "runs only managed hooks"
#: With these words, `claude doctor` says that a fault leaves the rest of its file in force.
_ONE_VALUE_ONLY = re.compile(r"\b(ignored|skipped)\b")


def _entry_fields(event: str, gates: bool) -> Settings:
    return {"timeout": HOST_HOOK_SECONDS} | ({"onFailure": "block"} if gates else {})


def _deny_rules(choices: Choices) -> list[str]:
    # A rule starts with the program, so that a command which only mentions it is not refused.
    rules = [f"Bash({name} {words} *)" for words in FOR_PEOPLE for name in NAMES]
    if choices.scope in MACHINE_SCOPES:  # A path rule would reach into projects without Forge.
        return rules
    paths = ["forge.toml", f"{choices.policy_dir}/**/*.toml", ".claude/settings*.json"]
    paths += [".forge/changes/*/budget*", ".forge/timeline/**", ".forge/index.sqlite*"]
    return rules + [f"Edit(/{path})" for path in paths]


def _mod_files(context: Context) -> dict[Path, str]:
    folder, mod = mod_folder(context), files(__package__).joinpath("mod.js").read_text("utf-8")
    manifest = {"name": "forge-budget", "description": "Asks Forge before each model request"}
    return {
        folder / ".claude-plugin/plugin.json": f"{json.dumps(manifest)}\n",
        folder / "hooks/hooks.json": '{"modules": ["./register.js"]}\n',
        folder / "hooks/register.js": mod,
    }


def _loaded_from(folder: Path) -> list[Path]:
    paths = [folder / ".claude/settings.local.json", folder / ".claude/settings.json"]
    top = _repository_top(find_worktree(folder))
    return [*paths, top / ".claude/settings.local.json"] if top else paths


def _repository_top(worktree: Worktree | None) -> Path | None:
    """Return the folder whose local settings Claude Code loads all over a repository, if any."""
    if worktree and worktree.common_dir.name == ".git":
        return worktree.common_dir.parent
    return worktree.top if worktree and worktree.git_dir == worktree.common_dir else None


def _misses(project: Project, scope: str) -> str:
    if scope == "local" and project.root == _repository_top(project.worktree):
        return "when it starts in a submodule, or in another repository inside this one"
    if project.worktree:
        return "when it starts in a subfolder, or in a worktree that lacks the file"
    return "when it starts in a subfolder"


def _managed_files() -> list[Path]:
    """Return the administrator's files. A later one overrides an earlier one."""
    folder = managed_folder("claude")
    return [folder / "managed-settings.json", *sorted(folder.glob("managed-settings.d/[!.]*.json"))]


def _skips(site: Site, loaded: Mapping[Path, Installed], path: Path) -> Finding | None:
    managed = _managed_files()
    policy = {key: value for each in managed for key, value in loaded[each].settings.items()}
    sources = {key: each for each in managed for key in loaded[each].settings}
    if policy.get("disableAllHooks"):
        fix = "have an administrator put allowManagedHooksOnly in its place, and run: "
        text = f"{sources['disableAllHooks']} sets disableAllHooks"
        return Finding("failure", text, f"{fix}forge hooks install claude --scope managed")
    if path in managed:
        return None
    if key := managed_only_key(policy):
        return site.only_managed_hooks(f"{sources[key]} sets {key}")
    ranked = _by_rank(loaded)
    source = next((each for each in ranked if "disableAllHooks" in ranked[each]), None)
    if source and ranked[source]["disableAllHooks"]:
        return Finding("failure", f"{source} sets disableAllHooks", "remove that key")
    # A project's settings cannot set these variables, and no settings can set the last.
    own = {each: ranked[each] for each in ranked if each in (*managed, site.paths["user"])}
    return (
        _variable(site, "CLAUDE_CODE_SIMPLE", own, _ONLY_MANAGED)
        or _variable(site, "CLAUDE_CODE_SAFE_MODE", own, _ONLY_MANAGED)
        or _variable(site, "CLAUDE_CODE_RESTRICTED", {}, _ONLY_MANAGED)
        or _invalid(site, path)
    )


def _by_rank(loaded: Mapping[Path, Installed]) -> dict[Path, Settings]:
    """Return the settings with those that win first: managed, local, project and then user."""
    own = sorted(loaded, key=lambda path: path.name != "settings.local.json")
    return {path: loaded[path].settings for path in (*reversed(_managed_files()), *own)}


def _variable(
    site: Site, name: str, ranked: Mapping[Path, Settings], effect: str
) -> Finding | None:
    """Return a finding if a variable is on. A value in the settings wins over the shell's."""
    places = {str(path): settings.get("env") for path, settings in ranked.items()}
    for place, variables in (places | {"the shell": site.context.env}).items():
        if isinstance(variables, Mapping) and name in variables:
            if str(variables[name]).strip().lower() not in ("1", "true", "yes", "on"):
                break
            text = f"{name} is set in {place}, so Claude Code {effect}"
            return Finding("failure", text, f"unset {name} there")
    return None


def _invalid(site: Site, path: Path) -> Finding | None:
    """Ask Claude Code whether it rejects a file, which it does for one value of the wrong type."""
    if site.version < _TESTED_VERSION:  # An older `claude doctor` may wait for a key.
        return None
    # It gets a copy in a folder that it does not trust, and so obeys nothing that is in the file.
    with TemporaryDirectory() as scratch:
        copy = Path(scratch, "project/.claude/settings.json")
        copy.parent.mkdir(parents=True)
        copy.write_bytes(read_text(path))
        report = site.run(
            ["claude", "doctor"],
            folder=str(copy.parents[1]),
            CLAUDE_CONFIG_DIR=scratch,
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
            npm_config_cache=scratch,
        )
    faults = re.findall(
        r"(?m)[/\\]project[/\\]\.claude[/\\]settings\.json \u203a (.+)", report.stdout
    )
    if fatal := [fault for fault in faults if not _ONE_VALUE_ONLY.search(fault)]:
        text = f"Claude Code skips all of {path}, which has an invalid setting ({fatal[0][:200]})"
        return Finding("failure", text, "correct it. `claude doctor` lists all invalid settings")
    return None


def _inspect(site: Site, loaded: Mapping[Path, Installed]) -> Iterator[Finding]:
    effect = "writes no log, and no tokens are counted"
    if finding := _variable(site, "CLAUDE_CODE_SKIP_PROMPT_HISTORY", _by_rank(loaded), effect):
        yield finding


def _version_fault(version: Version) -> Finding | None:
    if version < (2, 1, 120):
        return Finding("failure", "lacks PostToolBatch, so it ignores these hooks")
    if version < _TESTED_VERSION:
        return Finding("warning", "may stop a request late, and miss subagents' output tokens")
    return None


SETUP = Setup(
    editor=MergedJson(
        gating_events=("UserPromptSubmit", "PreToolUse", "PostToolBatch", "PreCompact"),
        other_events=(
            "SessionStart",
            "ConfigChange",
            "Stop",
            "StopFailure",
            "SubagentStop",
            "SessionEnd",
        ),
        entry_fields=_entry_fields,
        deny_rules=_deny_rules,
        status_line_key="statusLine",
        # The prompt's hook keeps its shell, which can say what to do if Forge is missing.
        events_without_shell=("PreToolUse", "PostToolBatch"),
    ),
    shell=sh_or_git_bash,
    loaded_from=_loaded_from,
    misses=_misses,
    next_steps=[
        "If Claude Code asks whether to trust the folder, say yes.",
        "--bare and --safe-mode skip hooks, and so the budget.",
    ],
    inspect=_inspect,
    shared_files=_mod_files,
    without_shared_files="a subscription's usage counts as dollars, and subagents stop later",
    skips=_skips,
    managed_files=_managed_files,
    tested_version=_TESTED_VERSION,
    update="claude update",
    version_fault=_version_fault,
)
