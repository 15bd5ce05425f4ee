"""What Forge needs in a host's settings, and how to tell whether the host will honour it."""

import codecs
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
    #: What the person must know or do after installing.
    next_steps: Sequence[str]
    #: The settings files, besides the user's, that the host loads when it starts in a folder.
    loaded_from: Callable[[Path], Sequence[Path]]
    #: When the host does not load the hooks of a scope other than the user's, given that scope.
    misses: Callable[[Installer, str], str]
    #: Whether the hooks in these settings files, which the host loads here, will run.
    inspect: Callable[[Installer, Mapping[Path, Settings]], Iterable[Finding]]
    #: What is wrong with a version older than each of these, oldest first.
    version_limits: Sequence[tuple[str, Finding]]
    #: `permissions.deny` rules, given the scope and the folder of policy files.
    deny_rules: Callable[[str, str], Sequence[str]] = lambda scope, policy_dir: ()
    #: The rules that the first release wrote, given the same.
    released_rules: Callable[[str, str], Sequence[str]] = lambda scope, policy_dir: ()
    #: Files of Forge's own to put beside the settings file.
    extra_files: Mapping[str, str] = {}
    #: Whether the host accepts comments in its settings.
    allows_comments: bool = False
    #: The setting that holds the status line, if Forge can fill it.
    status_line_key: str = ""

    def read(self, path: Path) -> Settings:
        """Return the content of a settings file as this host reads it."""
        return read_settings(path, allows_comments=self.allows_comments)


def read_text(path: Path) -> bytes:
    """Return the text of a settings file. A missing file counts as empty."""
    return (files.read_bytes(path, MAX_SETTINGS_BYTES) or b"").removeprefix(codecs.BOM_UTF8)


def read_settings(path: Path, *, allows_comments: bool = False) -> Settings:
    """Return the content of a settings file. A missing file counts as empty."""
    text = read_text(path)
    try:
        settings = _decoded(text, allows_comments)
    except (ValueError, RecursionError) as error:
        kind, step = "plain JSON", "Correct it or remove its comments, which its host rejects"
        if allows_comments:
            kind, step = "valid JSON", "Correct it"
        raise InputError(
            f"{path} is not {kind} ({error}), and was left as it is. {step}, then try again"
        ) from None
    if not isinstance(settings, dict):
        raise InputError(f"{path} should hold a JSON object. Correct it, then try again")
    return settings


def _decoded(text: bytes, allows_comments: bool) -> object:
    try:
        return json.loads(text.decode().rstrip() or "{}", parse_constant=_refuse_constant)
    except json.JSONDecodeError:
        if not allows_comments:
            raise
    from forge.hosts.json_hooks.syntax import without_comments

    return _decoded(without_comments(text), allows_comments=False)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")
