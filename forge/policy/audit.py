"""Checks every policy file of a project, not only those of one change."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from forge import files
from forge.core.names import MAX_POLICY_BYTES
from forge.core.spend import MEASURE_BY_KEY
from forge.policy.config import Config, display_name
from forge.policy.layers import expiry
from forge.policy.patterns import ambiguity
from forge.policy.values import table_name

_MISTAKEN_ENDINGS = ("", ".toml", ".tml", ".txt", ".yaml", ".yml", ".json", ".ini")


class Audit(NamedTuple):
    """What checking all of a project's policy files has found."""

    problems: list[str]
    #: What is valid, and yet does not do what it seems to.
    remarks: list[str]
    change_files: int


def audit(config: Config, now: datetime) -> Audit:
    """Check every policy file of a project."""
    problems, remarks = list(config.document.problems), []
    paths = config.change_files() if config.limits_changes else ()
    documents = [config.read_change_file(path) for path in paths]
    for document in documents:
        problems += document.problems
        if last_day := expiry(config, document, now):
            remarks.append(f"{document.name} expired after {last_day}, and is ignored")
        budget = document.values.get("budget", {})
        for key in MEASURE_BY_KEY:
            hard = config.table("hard").get(key)
            if hard is not None and key in budget and (budget[key] is None or budget[key] > hard):
                remarks.append(f"{document.name}: {key} is above [hard], which holds instead")
    for model, rates in config.table("prices").items():
        if "cache_read" not in rates:
            table = table_name("prices", model)
            remarks.append(f"[{table}] has no cache_read, so cache reads cost as much as input")
    remarks += _never_applied(config) if config.roots else ()
    folder = config.table("settings").get("policy_dir")
    if folder and not any((root / folder).is_dir() for root in config.roots):
        remarks.append(f"policy_dir names {folder}, and there is no such folder yet")
    return Audit(problems, remarks, len(documents))


def ambiguous_patterns(config: Config) -> Iterator[str]:
    """Yield a remark for each pattern that could be read in two ways."""
    for parent in ("changes", "actors"):
        for pattern in config.table(parent):
            if reading := ambiguity(pattern):
                yield f"[{table_name(parent, pattern)}] is ambiguous: {reading}"


def _never_applied(config: Config) -> Iterator[str]:
    """Yield a remark for each file of ceilings whose name no change would look up."""
    root = config.roots[0]
    folder = root / config.settings.policy_dir
    if folder == root:  # Searching the whole repository would take too long.
        return
    for path in config.policy_folder(root):
        name = display_name(path, root)
        if path.suffix == ".toml":
            if "%2f" in path.stem.lower().removeprefix("%2f"):
                yield f"{name} never applies: for each / in a change's name, use a folder"
        elif path.suffix.lower() in _MISTAKEN_ENDINGS and _mentions_ceiling(path, config):
            yield f"{name} never applies: a change's file is TOML, and its name ends in .toml"


def _mentions_ceiling(path: Path, config: Config) -> bool:
    with suppress(OSError):
        config.check_path(path)
        content = (files.read_bytes(path, MAX_POLICY_BYTES) or b"").lower()
        return any(key.encode() in content for key in MEASURE_BY_KEY)
    return False
