"""The one rule for what a repository supplies, since Forge also runs in a stranger's clone.

Whatever came with a repository may set that project's policy, and nothing else. It is never
Forge's own state, and it never leads Forge to a file elsewhere. A path came with the repository if
git tracks it. Outside git nobody can tell, so there every link is taken to have come with it.
"""

import errno
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from forge import files
from forge.core.context import Context
from forge.core.errors import InputError
from forge.core.names import OWN_FILES
from forge.core.text import shell_word
from forge.project.git import Worktree, find_worktree, git_bytes

_OWN_NAMES = {pattern.split("/")[1] for pattern in OWN_FILES}
#: Git may track these in `.forge/`: a ledger, an ignore file, and what other tools keep there.
_HARMLESS = re.compile(r"\.gitignore|changes/(?![^/]*/budget\.yaml/).+")
_LEDGER = re.compile(r"changes/([^/]+)/budget\.yaml")
#: Hosts set the variables in these files for their hooks.
_VARIABLE_FILES = (".claude/settings.json", ".claude/settings.local.json", ".gemini/.env", ".env")
_MAX_FILE_BYTES = 64 * 1024 * 1024
_QUICK_INDEX_BYTES = 1024 * 1024


class SuppliedState(NamedTuple):
    """What came with a repository in its `.forge/` folder. Each path starts from that folder."""

    path: Path
    tracked: frozenset[str] = frozenset()
    links: frozenset[str] = frozenset()

    @property
    def foreign(self) -> list[str]:
        """The paths that stand where Forge's own state belongs, and so make the folder unusable."""
        state = {name for name in self.tracked if not _HARMLESS.fullmatch(name.lower())}
        return sorted(state | self.links)

    @property
    def ledgers(self) -> frozenset[str]:
        """The folders, below `changes/`, of the ledgers that git tracks."""
        return frozenset(found[1] for name in self.tracked if (found := _LEDGER.fullmatch(name)))

    def is_own(self, name: str) -> bool:
        """Return whether a path is neither tracked nor behind a link."""
        ways = (name, *map(str, Path(name).parents))
        return not any(each in self.tracked or each in self.links for each in ways)

    def own_files(self, pattern: str) -> Iterator[Path]:
        """Yield the files that match a pattern, and are neither tracked nor behind a link."""
        is_open = self.is_own(pattern.partition("/")[0]) and os.path.isdir(self.path)
        for path in self.path.glob(pattern) if is_open else ():
            if self.is_own(path.relative_to(self.path).as_posix()):
                yield path

    def advice(self, refuge: Path) -> str:
        """Return the note that says what is ignored, and how to be rid of it."""
        first, *others = (self.path / name for name in self.foreign)
        places = dict.fromkeys(self._place_of(name) for name in self.foreign)
        remove = "git rm -rf" if self.tracked.issuperset(self.foreign) else "rm -r"
        return (
            f"{first}{f' and {len(others)} more' if others else ''} came with the repository or "
            f"is a link, so Forge ignores it and keeps the spend in {refuge}. To untrack and "
            f"remove such files, run: {remove} {' '.join(shell_word(str(each)) for each in places)}"
        )

    def _place_of(self, name: str) -> Path:
        # `git rm` takes only tracked files out of a folder, so naming the folder is safe.
        is_whole = self.tracked.issuperset(self.foreign) and not name.startswith("changes/")
        return self.path / (name.partition("/")[0] if is_whole else name)


def supplied_state(path: Path, context: Context) -> SuppliedState:
    """Return what came with the repository in a `.forge/` folder."""
    if not os.path.lexists(path):
        return SuppliedState(path)
    tracked = _tracked(path, context)
    return SuppliedState(
        path,
        frozenset(name for name in tracked if name == "." or _is_own_name(name)),
        frozenset(_links_in(path, tracked)),
    )


def check_policy_path(path: Path, context: Context) -> None:
    """Raise an `OSError` if reading a policy would follow a link that came with the repository.

    One policy file may be a link to another in the same repository, as it may in a git ref.
    """
    for link, worktree in _supplied_links(path, context) if os.path.lexists(path) else ():
        target = Path(os.path.realpath(link))
        is_inside = not worktree or target.is_relative_to(worktree.top)
        if not (is_inside and link.suffix == target.suffix == ".toml" and not target.is_dir()):
            reason = f"{link.name} is a link that came with the repository, so it is not followed"
            raise OSError(errno.ELOOP, reason, str(link))


def refuse_to_write_through_link(path: Path, context: Context) -> None:
    """Raise an `InputError` if a path leads through a link that came with the repository."""
    for link, _ in _supplied_links(path, context):
        raise InputError(
            f"{link} is a link that may have come with the repository, so Forge does not write "
            "through it, and nothing was changed. Replace the link with a real file or folder"
        )


def file_that_sets(variable: str, folder: Path, context: Context) -> Path | None:
    """Return a file of the repository's through which a host may have set a variable."""
    worktree = find_worktree(folder)
    for each in (folder, *folder.parents):
        for path in (each / name for name in _VARIABLE_FILES):
            is_users = each == context.home()
            if not is_users and _mentions(path, variable) and _came_along(path, context):
                return path
        if not worktree or each == worktree.top:
            break
    return None


def _mentions(path: Path, variable: str) -> bool:
    with suppress(OSError):
        content = files.read_bytes(path, _MAX_FILE_BYTES) or b""
        # JSON may spell any letter as an escape.
        plain = re.sub(rb"\\u00([4-7][0-9a-fA-F])", lambda code: bytes([int(code[1], 16)]), content)
        return variable.encode() in plain
    return False


def is_tracked(path: Path, context: Context) -> bool:
    """Return whether git tracks a file, or may do so."""
    return bool(_tracked(path, context))


def _came_along(path: Path, context: Context) -> bool:
    is_linked = any(_supplied_links(path, context))
    return is_linked or not find_worktree(path.parent) or bool(_tracked(path, context))


def _supplied_links(path: Path, context: Context) -> Iterator[tuple[Path, Worktree | None]]:
    """Yield each link on the way to a path that came with a repository, outermost first."""
    if os.path.realpath(path) == str(path):
        return
    for link in filter(os.path.islink, (*reversed(path.parents), path)):
        worktree = find_worktree(link.parent)
        if not worktree or _tracked(link, context):
            yield link, worktree


def _is_own_name(name: str) -> bool:
    first = name.partition("/")[0].lower()  # Some disks ignore letter case.
    return any(fnmatchcase(first, pattern) for pattern in _OWN_NAMES)


def _links_in(folder: Path, tracked: frozenset[str]) -> Iterator[str]:
    """Yield the links that stand in for Forge's own files. None is followed, whoever made it."""
    if os.path.islink(folder):
        yield "."
        return
    for entry in _entries(folder):
        name = entry.name.lower()
        if entry.is_symlink():
            yield from filter(_is_own_name, [entry.name])
        elif name == "changes":
            yield from _linked_ledgers(entry.path, files.file_version(entry), tracked)
        elif name in ("timeline", "outbox", "sessions"):
            yield from (f"{entry.name}/{e.name}" for e in _entries(entry.path) if e.is_symlink())


@lru_cache(maxsize=16)
def _linked_ledgers(folder: str, *versions: object) -> list[str]:
    """`versions` is only part of the key, so that the worker need not look at every change."""
    paths = (
        entry.path if entry.is_symlink() else f"{entry.path}/budget.yaml"
        for entry in _entries(folder)
    )
    start = os.path.dirname(folder)
    return [os.path.relpath(each, start) for each in filter(os.path.islink, paths)]


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:  # What cannot be listed gives its own fault when it is used.
        return []


def _tracked(path: Path, context: Context) -> frozenset[str]:
    """Return what git tracks at or below a path. The path itself is called "."."""
    worktree = find_worktree(path.parent)
    version = files.file_version(worktree.git_dir / "index") if worktree else ()
    if not worktree or not version:
        return frozenset()
    name = path.relative_to(worktree.top).as_posix()
    memo = worktree.git_dir / "forge-budget-tracked.json"
    known: dict[str, list[str]] = {}
    with suppress(OSError, ValueError, TypeError, LookupError):
        known = dict(json.loads(files.read_bytes(memo, _MAX_FILE_BYTES) or b"")[repr(version)])
    if name not in known:
        may_be_tracked = _may_be_tracked(worktree, name, version)
        listed = _list_with_git(worktree, name, context) if may_be_tracked else []
        if listed is None:  # If git cannot say, nothing here is believed.
            context.note(f"git could not say whether it tracks {path}. Check with: git status")
            return frozenset(".")
        known[name] = listed
        # The answer is kept until the index changes, so that a warm hook starts no git.
        if may_be_tracked or version[1] > _QUICK_INDEX_BYTES:
            with suppress(OSError):
                files.replace(memo, json.dumps({repr(version): known}).encode(), sync=False)
    return frozenset(known[name])


@lru_cache(maxsize=16)
def _may_be_tracked(worktree: Worktree, name: str, version: object) -> bool:
    """Look for the name in git's index. Only a compressed or a split one could hide it."""
    index = (worktree.git_dir / "index").read_bytes().lower()
    is_plain = index[4:8] in (b"\0\0\0\2", b"\0\0\0\3")
    is_split = any(worktree.git_dir.glob("sharedindex.*"))
    wanted = os.fsencode(name).lower()
    is_named = wanted + b"/" in index or wanted + b"\0" in index
    return is_named or is_split or not (is_plain and name.isascii())


def _list_with_git(worktree: Worktree, name: str, context: Context) -> list[str] | None:
    # Variables could point git at another index, and a file monitor is a program that git runs.
    env = {key: value for key, value in context.env.items() if not key.startswith("GIT_")}
    arguments = "-c", "core.fsmonitor=false", "ls-files", "-z", "--", f":(icase,literal){name}"
    listing = git_bytes(context._replace(env=env), worktree.top, *arguments)
    if listing is None:
        return None
    return [each[len(name) + 1 :] or "." for each in os.fsdecode(listing).split("\0") if each]
