"""Asks git whether tidying the work tree would remove hooks or a policy that nobody committed."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from forge import files
from forge.core.context import Context, Notes
from forge.guard.calls import ProgramCall, Refused
from forge.project.git import find_worktree, git_bytes

_HOOK = " hooks run "
_MAX_BYTES = 4 * 1024 * 1024
_GIT_SECONDS = 1


def keep_untracked(
    call: ProgramCall, paths: Sequence[str], spared: Sequence[str], *, enters_folders: bool
) -> None:
    """Refuse the call if git neither tracks nor ignores a policy or a hook's file below `paths`.

    Unless it `enters_folders`, git leaves alone a folder in which it tracks nothing.
    """
    listing = ["ls-files", "-z", "--others", "--exclude-standard"]
    listing += [f"--exclude={pattern}" for pattern in spared]
    found = [each for each in _below(call, paths) if each.endswith(".toml") or _has_hooks(each)]
    for path in _listed(call, listing, found):
        folder = os.path.dirname(path)
        if enters_folders or folder in paths or _listed(call, ["ls-files", "-z"], [folder]):
            raise _refusal(path)


def keep_edited_hooks(call: ProgramCall, paths: Sequence[str], source: str) -> None:
    """Refuse the call if a tracked file has hooks that it lacks in `HEAD` or `--cached`."""
    tracked = _listed(call, ["ls-files", "-z"], list(filter(_has_hooks, _below(call, paths))))
    safe = _listed(call, ["grep", "-lzF", "-e", _HOOK, source], tracked)
    for path in set(tracked) - set(safe):
        raise _refusal(path)


def _refusal(path: str) -> Refused:
    return Refused(f"This would undo {path}, which is not committed. Name only the paths you mean.")


def _below(call: ProgramCall, paths: Sequence[str]) -> list[str]:
    return [file for path in paths for file in call.files.below(path)]


def _has_hooks(path: str) -> bool:
    with suppress(OSError):
        is_settings = path.endswith((".json", ".js")) and not os.path.islink(path)
        return is_settings and _HOOK.encode() in (files.read_bytes(Path(path), _MAX_BYTES) or b"")
    return False


def _listed(call: ProgramCall, command: Sequence[str], paths: Sequence[str]) -> list[str]:
    """Return the files that a git command lists among some paths in the call's repository."""
    worktree = find_worktree(Path(call.files.real(call.cwd))) if paths else None
    inside = [each for each in paths if worktree and Path(each).is_relative_to(worktree.top)]
    if not (worktree and inside):
        return []
    context = Context(call.files.env, None, None, Notes()).with_deadline(_GIT_SECONDS)
    # A file monitor is a program that git would run.
    options = ["-c", "core.fsmonitor=false", "--literal-pathspecs"]
    output = git_bytes(context, worktree.top, *options, *command, "--", *inside) or b""
    names = filter(None, os.fsdecode(output).split("\0"))
    return [(worktree.top / name.removeprefix("HEAD:")).as_posix() for name in names]
