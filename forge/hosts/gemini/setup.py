"""What Forge puts in Gemini CLI's settings."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from forge.core.context import Context
from forge.hosts.gemini.host import user_folder
from forge.hosts.installer import Finding, Installer
from forge.hosts.json_hooks.settings import (
    HOOK_TIMEOUT_SECONDS,
    Settings,
    Setup,
    read_settings,
)

_TRUST = "start gemini here and trust the folder, or set GEMINI_CLI_TRUST_WORKSPACE=true"


def _next_steps(scope: str) -> list[str]:
    if scope == "user":
        return []
    return [
        f"Gemini runs a project's hooks only in a trusted folder: {_TRUST}.",
        "It skips them with --skip-trust, or if started in a subfolder; --scope user avoids both.",
    ]


def _inspect(installer: Installer, settings: Mapping[Path, Settings]) -> Iterator[Finding]:
    for path, values in settings.items():
        switches = values.get("hooksConfig")
        if isinstance(switches, dict) and (
            switches.get("enabled") is False or "forge-budget" in str(switches.get("disabled"))
        ):
            yield Finding("failure", f"{path} disables the hooks", "remove hooksConfig from it")
    if "hooks run gemini" in str(settings.get(installer.paths["user"])):
        return
    if _is_trusted(installer.project.root, installer.context):
        yield Finding("ok", "Gemini trusts this folder")
    else:
        yield Finding("failure", "Gemini does not trust this folder, so it loads no hook", _TRUST)


def _is_trusted(project: Path, context: Context) -> bool:
    if context.env.get("GEMINI_CLI_TRUST_WORKSPACE") == "true":
        return True
    rules = read_settings(user_folder(context) / "trustedFolders.json")
    for folder in sorted(rules, key=len, reverse=True):
        reach = Path(folder).parent if rules[folder] == "TRUST_PARENT" else Path(folder)
        if project.is_relative_to(os.path.realpath(reach)):
            return bool(rules[folder] != "DO_NOT_TRUST")
    return False


SETUP = Setup(
    gating_events=("BeforeAgent", "BeforeModel", "BeforeTool"),
    other_events=("AfterTool", "AfterAgent", "SessionEnd"),
    entry_fields=lambda event, gates: {"timeout": HOOK_TIMEOUT_SECONDS * 1000},
    next_steps=_next_steps,
    inspect=_inspect,
    version_limits=(
        (
            "0.72.0",
            Finding(
                "warning",
                "is older than any version known to obey these hooks",
                "update it: npm install -g @google/gemini-cli",
            ),
        ),
    ),
    identifies_calls=False,
)
