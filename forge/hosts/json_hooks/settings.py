"""What Forge needs in a host's settings, and how to tell whether the host will honour it."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from forge import files
from forge.core.errors import InputError
from forge.hosts.installer import Finding, Installer

MAX_SETTINGS_BYTES = 4 * 1024 * 1024
HOOK_TIMEOUT_SECONDS = 10

Settings = dict[str, Any]


class Setup(NamedTuple):
    """Describes what Forge puts in one host's settings."""

    #: Events at which an objection stops something. The first is the one for a new prompt.
    gating_events: Sequence[str]
    #: Events that only meter or inform, and must never block.
    other_events: Sequence[str]
    #: What a hook entry holds besides its command, given its event and whether that gates.
    entry_fields: Callable[[str, bool], Settings]
    #: What the person must know or do after installing, given the scope.
    next_steps: Callable[[str], Sequence[str]]
    #: Whether the hooks in these settings files will run.
    inspect: Callable[[Installer, Mapping[Path, Settings]], Iterable[Finding]]
    #: What is wrong with a version older than each of these, oldest first.
    version_limits: Sequence[tuple[str, Finding]]
    #: `permissions.deny` rules, given the scope and the folder of policy files.
    deny_rules: Callable[[str, str], Sequence[str]] = lambda scope, policy_dir: ()
    #: Files of Forge's own to put beside the settings file.
    extra_files: Mapping[str, str] = {}
    #: With no ids in its payloads, a host that runs two copies of the hook counts each call twice.
    identifies_calls: bool = True


def read_settings(path: Path) -> Settings:
    """Return the content of a settings file. A missing file counts as empty."""
    try:
        text = (files.read_bytes(path, MAX_SETTINGS_BYTES) or b"").decode("utf-8-sig")
        settings = json.loads(text.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not plain JSON ({error}), and was left as it is. "
            "Correct it or remove its comments, then try again"
        ) from None
    if not isinstance(settings, dict):
        raise InputError(f"{path} should hold a JSON object. Correct it, then try again")
    return settings
