"""Reads the policy files of a project."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, tzinfo
from pathlib import Path
from typing import Any, NamedTuple

from forge import files
from forge.core.errors import PolicyError
from forge.core.names import MAX_POLICY_BYTES, PROJECT_FILE, policy_file_name
from forge.core.paths import path_of
from forge.core.text import printable, storable
from forge.policy.memory import PolicyMemory
from forge.policy.schema import Document, FileKind, parse_document

#: Raises an `OSError` for a path that must not be read.
PathCheck = Callable[[Path], object]


class Settings(NamedTuple):
    """The values under `[settings]`, with their defaults."""

    timezone: tzinfo = UTC
    policy_dir: str = "policies"
    count_cache_reads: bool = True
    on_error: str = "block"
    actor: str = "os"


class Trusted(NamedTuple):
    """The policy files of a git ref, which are in force instead of those in the work tree."""

    ref: str
    #: Gives the content of a file, by its path from the project's root.
    content: Callable[[str], bytes | None]
    #: Why the ref cannot be read, if it cannot.
    problem: str | None = None

    def read(self, name: str, kind: FileKind) -> Document:
        """Return the valid part of one of the ref's files, and its problems."""
        shown_name, content = f"{printable(self.ref)}:{name}", self.content(name)
        if self.problem:
            return Document(shown_name, {}, (self.problem,), parsed=False)
        return parse_document(content, shown_name, kind) if content else Document(shown_name, {})


class Config(NamedTuple):
    """Holds forge.toml, which is the part of the policy that all changes share."""

    #: Where policy files are looked for: this worktree, then the main one.
    roots: Sequence[Path]
    document: Document
    settings: Settings
    #: Whether this is the user's personal policy, and not a project's.
    personal: bool = False
    trusted: Trusted | None = None
    memory: PolicyMemory | None = None
    check_path: PathCheck = id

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
        return _locate(self.roots, self._change_file_name(change))

    def change_document(self, change: str) -> Document:
        """Return the change's policy file that is in force."""
        if self.personal:
            return Document("", {})
        if self.trusted:
            return self.trusted.read(self._change_file_name(change), "change")
        document = self.read_change_file(self.change_file(change))
        return self.memory.in_force(document, "change") if self.memory else document

    def change_files(self) -> Iterator[Path]:
        """Yield the policy file of every change that has one, and each link that is refused."""
        seen = set()
        for root in self.roots:
            for path in self.policy_folder(root):
                name = os.path.relpath(path, root)
                is_wanted = path.suffix == ".toml" or (path.is_dir() and self._is_refused(path))
                if is_wanted and name not in seen and name != PROJECT_FILE:
                    seen.add(name)
                    yield path

    def policy_folder(self, root: Path) -> list[Path]:
        """Return all that is in one root's folder of policy files, or only it if it is refused."""
        folder = root / self.settings.policy_dir
        if self._is_refused(folder):
            return [folder]
        # Where the folder is the whole repository, other things than policies are linked too.
        return sorted(folder.rglob("*.toml" if folder == root else "*"))

    def _is_refused(self, path: Path) -> bool:
        try:
            self.check_path(path)
        except OSError:
            return True
        return False

    def read_change_file(self, path: Path) -> Document:
        """Return the valid part of a change's file, and its problems."""
        return _read(path, display_name(path, self.roots[0]), "change", self.check_path)

    def _change_file_name(self, change: str) -> str:
        name = f"{self.settings.policy_dir}/{policy_file_name(change)}"
        # Going through UTF-8 gives the same file in every locale.
        return os.fsdecode(name.encode())


def load_config(
    roots: Sequence[Path],
    trusted: Trusted | None = None,
    memory: PolicyMemory | None = None,
    check_path: PathCheck = id,
) -> Config:
    """Read forge.toml. A broken file gives its valid part and its problems, and no error."""
    if trusted:
        document = trusted.read(PROJECT_FILE, "project")
    else:
        path = _locate(roots, PROJECT_FILE)
        document = _read(path, display_name(path, roots[0]), "project", check_path)
        document = memory.in_force(document, "project") if memory else document
    return Config(
        roots, document, _settings(document), trusted=trusted, memory=memory, check_path=check_path
    )


def load_personal_config(path: Path, memory: PolicyMemory | None = None) -> Config:
    """Read the user's personal policy, in the same way as a project's."""
    document = _read(path, storable(str(path)), "personal")
    document = memory.in_force(document, "personal") if memory else document
    return Config([path.parent], document, _settings(document), personal=True, memory=memory)


def refuse(problems: Sequence[str]) -> None:
    """Raise a `PolicyError` that names the first problem, if there is any."""
    if problems:
        more = f" ({len(problems) - 1} more: run forge policy check)" if problems[1:] else ""
        raise PolicyError(problems[0] + more)


def display_name(path: Path, root: Path) -> str:
    """Return a file's name as messages give it, relative to the root."""
    return storable(str(path).removeprefix(f"{root}{os.sep}").replace(os.sep, "/"))


def _locate(roots: Sequence[Path], name: str) -> Path:
    paths = [path_of(root, name) for root in roots]
    return next(filter(os.path.lexists, paths), paths[0]) if paths[1:] else paths[0]


def _read(path: Path, name: str, kind: FileKind, check_path: PathCheck = id) -> Document:
    try:
        check_path(path)
        content = files.read_bytes(path, MAX_POLICY_BYTES)
    except OSError as error:
        problem = f"{name} cannot be read ({error.strerror}). Repair or remove it"
        return Document(name, {}, (problem,), parsed=False)
    return parse_document(content, name, kind) if content else Document(name, {})


def _settings(document: Document) -> Settings:
    return Settings(**document.values.get("settings", {}))
