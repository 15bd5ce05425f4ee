"""Decides which paths are protected, and finds the protected files in a folder."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

from forge.core import system
from forge.guard.limits import Limits

# Stands for text that only running the command would reveal. No real name holds this character.
UNKNOWN = "\ufdd0"
_LONGEST_PATH = 4096


class Protected(NamedTuple):
    """Lists what an agent may not change. Every path is absolute, and need not exist yet.

    `files` are files or whole folders that are Forge's alone. Other tools keep files in the rest,
    so only `*.toml` files are protected below `policy_folders`, and only names that match the
    gitignore-style `store_patterns` are protected in `stores`.
    """

    files: Sequence[str]
    policy_folders: Sequence[str]
    stores: Sequence[str]
    store_patterns: Sequence[str]


def absolute(cwd: str, name: str) -> str:
    """Return the path that a name means in `cwd`, or a path to nowhere if that is not known."""
    name = with_slashes(name)
    path = with_slashes(os.path.join(cwd, name))
    is_unknown = name.startswith(UNKNOWN) or "/.." in path.partition(UNKNOWN)[2]
    if is_unknown or not name or len(path) > _LONGEST_PATH:
        return "/" + UNKNOWN
    return path


def with_slashes(path: str) -> str:
    """Return a path as the guard spells it. On Windows, `C:\\x` and Git's `/c/x` are `C:/x`."""
    if not system.IS_WINDOWS:
        return path
    path = path.replace("\\", "/").removeprefix("//?/")
    return re.sub(r"^/([A-Za-z])(/|$)", r"\1:/", path)


def _normal(*parts: str) -> str:
    return with_slashes(os.path.normpath(os.path.join(*parts)))


def is_top(folder: str) -> bool:
    """Return whether a folder is the root of the file system, or of a drive."""
    return folder == os.path.dirname(folder)


def names_in(folder: str) -> list[str]:
    """Return the sorted names in a folder, or none if it cannot be listed."""
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


class Files:
    """Answers questions about absolute paths during one check, and remembers resolved links."""

    def __init__(
        self, protected: Callable[[], Protected], limits: Limits, env: Mapping[str, str]
    ) -> None:
        self._given = protected
        self.limits, self.env = limits, env
        self._resolved = {"/": "/"}

    def real(self, path: str) -> str:
        """Return the path with every symbolic link resolved."""
        if path not in self._resolved:
            self.limits.check()
            if system.IS_WINDOWS:  # It also has junctions, and a short name for each long one.
                return self._resolved.setdefault(path, with_slashes(os.path.realpath(path)))
            current = "/"
            for name in path.split("/"):
                step = os.path.normpath(os.path.join(current, name))
                if step not in self._resolved:
                    self._resolved[step] = os.path.realpath(step) if os.path.islink(step) else step
                current = self._resolved[step]
            self._resolved[path] = current
        return self._resolved[path]

    def entry(self, path: str) -> str:
        """Return the path with all but its last name resolved, since `rm` deletes a link itself."""
        folder, name = os.path.split(path)
        return _normal(self.real(folder), name)

    def protects(self, path: str) -> bool:
        """Return whether deleting or replacing this very name would change a protected file."""
        return self._is_protected(self.entry(path))

    def is_written_through(self, path: str) -> bool:
        """Return whether writing to the path, which may be a link, changes a protected file."""
        return self.protects(path) or self._is_protected(self.real(path))

    def holds(self, path: str) -> bool:
        """Return whether the path is protected, or is a folder with a protected file in it."""
        path = self.entry(path)
        if self._is_protected(path):
            return True
        if not os.path.lexists(path):
            return self._store_match(path) is not None  # The next hook may create it.
        return any(self.below(path))

    def below(self, path: str, copied_from: str | None = None) -> Iterator[str]:
        """Yield the protected files that exist at or below a path.

        With `copied_from`, yield those that would be written if that folder were copied there.
        """
        path = self.entry(path)
        waiting = [(path, copied_from or path)]
        while waiting:
            self.limits.check()
            path, source = waiting.pop()
            if not os.path.lexists(source):
                continue
            if self._is_protected(path):
                yield path
            for name in self._names_to_search(path, source):
                waiting.append((_normal(path, name), os.path.join(source, name)))

    def is_whole_project(self, path: str) -> bool:
        """Return whether the path is the top of a repository or a project, or lies above one."""
        path = self.real(path)
        if os.path.lexists(os.path.join(path, ".git")):
            return True
        return any(self._is_within(os.path.dirname(store), path) for store in self._own.stores)

    @cached_property
    def _own(self) -> Protected:
        files, policy_folders, stores, patterns = self._given()
        spell = self._spellings
        return Protected(spell(files), spell(policy_folders), spell(stores), patterns)

    @cached_property
    def _fold(self) -> Callable[[str], str]:
        """Gives all spellings of a name one form, if the disk takes them for one."""
        own = self._own
        there = next(filter(os.path.lexists, (*own.stores, *own.files, *own.policy_folders)), "")
        return str.lower if system.IS_WINDOWS or system.ignores_case(there) else str

    def _is_within(self, path: str, folder: str) -> bool:
        """Return whether a normalised path is the folder itself or lies below it."""
        return self._fold(f"{path}/").startswith(self._fold(f"{folder.rstrip('/')}/"))

    def _spellings(self, paths: Sequence[str]) -> list[str]:
        """Spell each path before and after each link on it, since those links matter too."""
        found = set()
        for path in paths:
            folder, rest = _normal(path), ""
            while not is_top(folder):
                found.add(self.real(folder) + rest)
                folder, name = os.path.split(folder)
                rest = f"/{name}{rest}"
        return list(found)

    def _is_protected(self, path: str) -> bool:
        if any(self._is_within(path, file) for file in self._own.files):
            return True
        if self._fold(path).endswith(".toml") and self._is_among_policies(path):
            return True
        return self._store_match(path) == "file"

    def _is_among_policies(self, path: str) -> bool:
        return any(self._is_within(path, folder) for folder in self._own.policy_folders)

    def _store_match(self, path: str) -> str | None:
        """Return "file" for a store's own file, and "folder" for a place that can hold one."""
        match = None
        for store in self._own.stores:
            if not self._is_within(path, store):
                continue
            names = self._fold(path)[len(store) :].split("/")[1:]
            for pattern in self._own.store_patterns:
                parts = pattern.strip("/").split("/")
                if "/" not in pattern.rstrip("/"):  # As in git, it matches at any depth.
                    if any(fnmatchcase(name, parts[0]) for name in names):
                        return "file"
                    match = "folder" if os.path.isdir(path) else match
                elif all(map(fnmatchcase, names, parts)):
                    if len(names) >= len(parts):
                        return "file"
                    match = "folder"
        return match

    def _names_to_search(self, path: str, source: str) -> list[str]:
        """Only the folders that lead to protected files are searched, so big trees cost nothing."""
        roots = [*self._own.files, *self._own.policy_folders, *self._own.stores]
        if self._is_among_policies(path) or self._store_match(path) or self._is_protected(path):
            return [] if os.path.islink(source) and path not in roots else names_in(source)
        rests = (r[len(path.rstrip("/")) + 1 :] for r in roots if self._is_within(r, path))
        return sorted({rest.partition("/")[0] for rest in rests} - {""})
