"""Decides which backup in git's folder is a project's, also after the project has been moved.

A backup is named after the path at which its project began. `git mv` and a cleaning can follow one
another before Forge runs again, so each write notes the version of the project's forge.toml. A move
keeps that version, and no copy or checkout has it.
"""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from forge import files
from forge.core.context import Context
from forge.core.names import PROJECT_FILE, folder_name, path_of
from forge.core.text import checksum
from forge.project.git import Worktree, git

_LIST = "projects.json"
_MAX_LIST_BYTES = 16 * 1024 * 1024
_BACKUP_NAME = re.compile(r"store-[\w.%~-]+")


class _Seen(NamedTuple):
    """What is known about the project at one path."""

    backup: str
    version: str


class BackupPlace(NamedTuple):
    """Where a project's backup is."""

    path: Path
    #: The new list of projects, if the present one is out of date.
    news: bytes | None = None

    def remember(self) -> None:
        """Save what finding the backup has shown, if git's folder allows that."""
        if self.news:
            with suppress(OSError):
                files.make_folder(self.path.parent)
                files.replace(self.path.with_name(_LIST), self.news, sync=False)


def usual_backup(worktree: Worktree, inside: str) -> Path:
    """Return the backup of a project that has always been at the path `inside` a worktree."""
    return path_of(worktree.forge_dir, "store" if inside == "." else f"store-{folder_name(inside)}")


def find_backup(worktree: Worktree, inside: str, context: Context) -> BackupPlace:
    """Return the backup of the project that is now at the path `inside` a worktree."""
    usual = usual_backup(worktree, inside)
    if inside == ".":
        return BackupPlace(usual)
    top, known = worktree.main_top, _read_list(worktree)
    last, version = known.get(inside, _Seen(usual.name, "")), _version(top, inside)
    # The main worktree may be on a branch from after a move, and this one from before it.
    is_only_here = not version and os.path.exists(worktree.top / inside / PROJECT_FILE)
    if version == last.version or is_only_here:
        return BackupPlace(path_of(worktree.forge_dir, last.backup))
    if moved_here := [each for each in known.values() if each.version == version]:
        backup = moved_here[0].backup
    elif inside in known and (new_path := _moved_to(top, inside, known, context)):
        known.setdefault(new_path, last)
        backup = f"{usual.name}-{checksum(last.version)}"
    elif inside not in known and (old_path := _moved_from(top, inside, known, context)):
        backup = known[old_path].backup
    else:
        backup = last.backup
    known.pop(inside, None)  # The list runs from the oldest news to the latest.
    news = json.dumps(known | {inside: _Seen(backup, version)}).encode() if version else None
    return BackupPlace(worktree.forge_dir / backup, news)


def _moved_to(top: Path, inside: str, known: dict[str, _Seen], context: Context) -> str | None:
    """Return where the project that was last seen at a path is now, if that is elsewhere."""
    paths, last = list(known), known[inside]
    for later in paths[paths.index(inside) + 1 :]:
        if known[later].backup == last.backup and _version(top, later):
            return later
    if os.path.isdir(top / inside / ".forge/timeline"):  # A move would have taken this along.
        return None
    listing = git(context, top, "-c", "core.fsmonitor=false", "ls-files", "-z", f"*/{PROJECT_FILE}")
    folders = (os.path.dirname(name) for name in listing.split("\0"))
    return next((each for each in folders if _version(top, each) == last.version), None)


def _moved_from(top: Path, inside: str, known: dict[str, _Seen], context: Context) -> str | None:
    """Ask git where a project was, since a pull or an edit gives its forge.toml a new version."""
    gone = [path for path in known if not _version(top, path)]
    if not (gone and _version(top, inside)) or os.path.isdir(top / inside / ".forge/timeline"):
        return None
    path = f"{inside}/{PROJECT_FILE}"
    options = "--no-ext-diff", "--find-renames", "--diff-filter=R", "--name-status", "-z"
    for command in (
        ("diff", *options, "--cached", "--", f"*{PROJECT_FILE}"),
        ("log", *options, "--follow", "--format=", "--", f":(literal){path}"),
    ):
        words = git(context, top, "-c", "core.fsmonitor=false", *command).split("\0")
        for old, new in zip(words[1::3], words[2::3], strict=False):
            path = old if new == path else path
            if os.path.dirname(path) in gone:
                return os.path.dirname(path)
    return None


def _version(top: Path, inside: str) -> str:
    return " ".join(map(str, files.file_version(path_of(top, inside, PROJECT_FILE))))


def _read_list(worktree: Worktree) -> dict[str, _Seen]:
    """Without the list, each project has its usual backup."""
    try:
        content = files.read_bytes(path_of(worktree.forge_dir, _LIST), _MAX_LIST_BYTES) or b"{}"
        known = {path: _Seen(*seen) for path, seen in json.loads(content).items()}
        return {path: seen for path, seen in known.items() if _BACKUP_NAME.fullmatch(seen.backup)}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}
