"""Reads the policy files of a project."""

import os
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, tzinfo
from pathlib import Path
from typing import Any, NamedTuple

from forge import files
from forge.core.errors import PolicyError
from forge.core.names import PROJECT_FILE, policy_file_name
from forge.core.text import storable
from forge.policy.schema import MAX_FILE_BYTES, Document, parse_document


class Settings(NamedTuple):
    """The values under `[settings]`, with their defaults."""

    timezone: tzinfo = UTC
    policy_dir: str = "policies"
    count_cache_reads: bool = True
    on_error: str = "block"


class Config(NamedTuple):
    """Holds forge.toml, which is the part of the policy that all changes share."""

    #: Where policy files are looked for: this worktree, then the main one.
    roots: Sequence[Path]
    document: Document
    settings: Settings

    @property
    def has_settings(self) -> bool:
        """Whether forge.toml exists and holds anything valid."""
        return bool(self.document.values)

    def table(self, name: str) -> Mapping[str, Any]:
        """Return one table of forge.toml. A missing table is empty."""
        table: Mapping[str, Any] = self.document.values.get(name, {})
        return table

    def source(self, table: str) -> str:
        """Return the words that tell a person where a table is, such as "[daily] in forge.toml"."""
        return f"[{table}] in {self.document.name}"

    def change_file(self, change: str) -> Path:
        """Return a change's policy file, or the place where a new one goes."""
        name = f"{self.settings.policy_dir}/{policy_file_name(change)}"
        # Going through UTF-8 gives the same file in every locale.
        return _locate(self.roots, os.fsdecode(name.encode()))

    def change_files(self) -> Iterator[Path]:
        """Yield the policy file of every change that has one."""
        seen = set()
        for root in self.roots:
            for path in sorted((root / self.settings.policy_dir).rglob("*.toml")):
                name = os.path.relpath(path, root)
                if name not in seen and name != PROJECT_FILE:
                    seen.add(name)
                    yield path

    def read_change_file(self, path: Path) -> Document:
        """Return the valid part of a change's file, and its problems."""
        return _read(path, self.roots[0], per_change=True)


def load_config(roots: Sequence[Path]) -> Config:
    """Read forge.toml. A broken file gives its valid part and its problems, and no error."""
    document = _read(_locate(roots, PROJECT_FILE), roots[0], per_change=False)
    return Config(roots, document, Settings(**document.values.get("settings", {})))


def refuse(problems: Sequence[str]) -> None:
    """Raise a `PolicyError` that names the first problem, if there is any."""
    if problems:
        more = f" ({len(problems) - 1} more: run forge policy check)" if problems[1:] else ""
        raise PolicyError(problems[0] + more)


def display_name(path: Path, root: Path) -> str:
    """Return a file's name as messages give it, relative to the root."""
    return storable(str(path).removeprefix(f"{root}{os.sep}").replace(os.sep, "/"))


def _locate(roots: Sequence[Path], name: str) -> Path:
    paths = [root / name for root in roots]
    return next(filter(os.path.lexists, paths), paths[0]) if paths[1:] else paths[0]


def _read(path: Path, root: Path, *, per_change: bool) -> Document:
    name = display_name(path, root)
    try:
        content = files.read_bytes(path, MAX_FILE_BYTES)
    except OSError as error:
        problem = f"{name} cannot be read ({error.strerror}). Repair or remove it"
        return Document(name, {}, (problem,), parsed=False)
    return parse_document(content, name, per_change=per_change) if content else Document(name, {})
