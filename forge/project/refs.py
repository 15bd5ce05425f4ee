"""Reads policy files out of a git ref, and caches them so that a hook need not start git."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from forge import files
from forge.core.context import Context
from forge.core.names import MAX_POLICY_BYTES, PROJECT_FILE, folder_name
from forge.core.text import shell_word, shown
from forge.project.git import Worktree, git, git_bytes, git_refusal

#: This is a name or a commit, perhaps followed by steps back such as `~1` or `^`.
_REF = re.compile(r"(?P<name>[^\x00-\x20\x7f~^:?*\[\\-][^\x00-\x20\x7f~^:?*\[\\]*)([~^]\d*)*")
_MAX_REF_CHARACTERS = 500
#: These are the places in which git looks for a name, in its own order.
_REF_FILES = (
    "{}",
    "refs/{}",
    "refs/tags/{}",
    "refs/heads/{}",
    "refs/remotes/{}",
    "refs/remotes/{}/HEAD",
)
_SHARED_REF_FILES = ("packed-refs", "reftable/tables.list")
#: Every policy file has one of these words. They keep other programs' TOML out of the cache.
_POLICY_WORDS = re.compile(rb"(?i)budget|max_|expires")
_MAX_CACHE_BYTES = 64 * 1024 * 1024


class RefFiles(NamedTuple):
    """The policy files in one git ref."""

    ref: str
    #: Each file's content by its path from the top of the repository, one character a byte.
    contents: Mapping[str, str]
    #: Why the ref cannot be read, if it cannot.
    problem: str | None = None
    #: The file and the content of a cache that `save` has yet to write.
    unsaved: tuple[Path, bytes] | None = None

    def content(self, name: str) -> bytes | None:
        """Return one file's content, or None if the ref has no such file."""
        text = self.contents.get(name)
        return None if text is None else text.encode("latin-1")

    def save(self) -> None:
        """Cache what was read. If that is not allowed, the next call starts git again."""
        if self.unsaved:
            path, content = self.unsaved
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                files.replace(path, content, sync=False)


def read_ref(worktree: Worktree | None, ref: str, context: Context) -> RefFiles:
    """Return the policy files in a ref. A bad or missing ref gives a problem, and no error."""
    found = _REF.fullmatch(ref) if len(ref) <= _MAX_REF_CHARACTERS else None
    if not found or ".." in ref or "@{" in ref or ref.startswith("/"):
        problem = (
            f"{shown(ref)} is not a git ref. Name a branch, tag or commit, such as origin/main"
        )
        return RefFiles(ref, {}, problem)
    if not worktree:
        problem = f"the policy ref {shown(ref)} needs a git repository, and there is none here"
        return RefFiles(ref, {}, f"{problem}. Run this in one, or give no policy ref")
    path = worktree.forge_dir / "refs" / f"{folder_name(ref)}.json"
    version = repr([*_versions(worktree, found["name"])])
    with suppress(OSError, ValueError, TypeError, LookupError):
        cached = json.loads(files.read_bytes(path, _MAX_CACHE_BYTES) or b"")
        if cached["version"] == version:
            return RefFiles(ref, dict(cached["contents"]))
    contents = _read_with_git(worktree, ref, context)
    if contents is None:
        return RefFiles(ref, {}, _missing(worktree, ref, found["name"], context))
    cache = json.dumps({"version": version, "contents": contents}).encode()
    return RefFiles(ref, contents, unsaved=(path, cache))


def _versions(worktree: Worktree, name: str, depth: int = 0) -> Iterator[object]:
    """Yield the state of every file that could decide which commit a name stands for."""
    for folder in dict.fromkeys((worktree.git_dir, worktree.common_dir)):
        yield [files.file_version(folder / each) for each in _SHARED_REF_FILES]
        for pattern in _REF_FILES:
            with suppress(OSError):
                target = os.fsdecode(
                    (folder / pattern.format("HEAD" if name == "@" else name)).read_bytes()
                ).strip()
                yield pattern, target
                if target.startswith("ref: ") and depth < 3:
                    yield from _versions(worktree, target.removeprefix("ref: "), depth + 1)


def _read_with_git(worktree: Worktree, ref: str, context: Context) -> dict[str, str] | None:
    def run(*arguments: str, given: bytes = b"") -> bytes | None:
        return git_bytes(context, worktree.top, "--no-replace-objects", *arguments, given=given)

    commit = (run("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}") or b"").strip()
    listing = run("ls-tree", "-r", "-z", "--name-only", commit.decode()) if commit else None
    if listing is None:
        return None
    names = [name for name in listing.split(b"\0") if name.endswith(b".toml") and b"\n" not in name]
    wanted = b"".join(b"%s:%s\n" % (commit, name) for name in names)
    output = run("cat-file", "--batch", "--follow-symlinks", given=wanted)
    if output is None:
        return None
    contents, position = {}, 0
    for name in names:
        header_end = output.index(b"\n", position)
        size = output[position:header_end].rpartition(b" ")[2]
        if not size.isdigit():  # A partial clone may lack the file.
            return None
        position = header_end + int(size) + 2
        content = output[header_end + 1 : position - 1][: MAX_POLICY_BYTES + 1]
        if name.endswith(PROJECT_FILE.encode()) or _POLICY_WORDS.search(content):
            contents[os.fsdecode(name)] = content.decode("latin-1")
    return contents


def _missing(worktree: Worktree, ref: str, name: str, context: Context) -> str:
    if refusal := git_refusal(context, worktree.top):
        return f"the policy ref {shown(ref)} cannot be read, because git says: {refusal}"
    remotes = git(context, worktree.top, "remote").split() or ["origin"]
    remote, _, branch = name.removeprefix("refs/remotes/").partition("/")
    if remote in remotes and branch:
        wanted = f"+refs/heads/{branch}:refs/remotes/{remote}/{branch}"
    else:
        remote = "origin" if "origin" in remotes else remotes[0]
        wanted = name if re.fullmatch("[0-9a-f]{40,}", name) else f"{name}:{name}"
    return (
        f"the policy ref {shown(ref)} is not in this clone, as happens in a shallow one. "
        f"Fetch it with `git fetch {shell_word(remote)} {shell_word(wanted)}`, or check its name"
    )
