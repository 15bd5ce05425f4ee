"""Says which git commands change protected files in the work tree."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase

from forge.guard.calls import Call, Refused, Rule
from forge.guard.writers import apply_patch, move


def git(call: Call) -> str | None:
    """Judge a git command by the rule for its subcommand, in the folder that `-C` names."""
    given = call.arguments("-C -c --git-dir --work-tree --namespace", options_first=True)
    for folder in given.values("-C --work-tree"):
        call = call._replace(cwd=call.path(folder or "."))
    name, *words = given.operands or [""]
    if name not in _SUBCOMMANDS or words[:1] in (["-h"], ["--help"]):
        return None
    return _SUBCOMMANDS[name](call._replace(words=words))


def _top(call: Call) -> str:
    folder = call.files.real(call.cwd)
    while not os.path.lexists(os.path.join(folder, ".git")):
        if not folder.strip("/"):
            return call.cwd
        folder = os.path.dirname(folder)
    return folder


def _paths(call: Call, pathspecs: Sequence[str]) -> list[str]:
    """Git expands globs itself, and its `*` also matches a slash."""
    paths = []
    for pathspec in pathspecs:
        is_from_top = pathspec.startswith(":/")
        folder = call.files.real(_top(call) if is_from_top else call.cwd)
        name = pathspec.removeprefix(":/") or "."
        if name == "*":
            paths.append(folder)
        elif any(sign in name for sign in "*?") and len(name) < 256:
            for path in call.files.below(folder):
                relative = os.path.relpath(path, folder)
                if fnmatchcase(relative, name.removeprefix("./")) and not _is_untracked(relative):
                    paths.append(path)
        else:
            paths.append(call._replace(cwd=folder).path(name))
    return paths


def _is_untracked(path: str) -> bool:
    return not {".git", ".forge"}.isdisjoint(path.split("/"))


def _overwrite(call: Call, pathspecs: Sequence[str]) -> None:
    """Restoring the whole tree is ordinary work, like switching branches. Aiming is not."""
    paths = [path for path in _paths(call, pathspecs) if not call.files.is_whole_project(path)]
    call.removes(paths, folders=True)


def _rm(call: Call) -> None:
    given = call.arguments()
    if not given.has("--cached -n --dry-run"):
        call.removes(_paths(call, given.operands), folders=True)


def _mv(call: Call) -> None:
    if not call.arguments().has("-n --dry-run"):
        move(call)


def _checkout(call: Call) -> None:
    given = call.arguments()
    if given.has("-b -B --orphan --detach -t --track"):
        return
    if "--" in call.words:
        _overwrite(call, call.words[call.words.index("--") + 1 :])
    elif given.operands:
        # The first word may be a branch that is named like a folder, such as `policies`.
        first = given.operands[0]
        is_path = first.endswith(("/", ".", ".toml", ".json"))
        _overwrite(call, given.operands if is_path else given.operands[1:])


def _restore(call: Call) -> None:
    given = call.arguments("-s --source")
    if given.has("-W --worktree") or not given.has("-S --staged"):
        _overwrite(call, given.operands)


def _clean(call: Call) -> None:
    given = call.arguments("-e --exclude")
    if given.has("-n --dry-run"):
        return
    paths = _paths(call, given.operands or ["."])
    spared = [pattern.strip("/") for pattern in given.values("-e --exclude")]
    takes_ignored = given.has("-x -X")
    call.removes(paths, folders=takes_ignored and not (spared and given.has("-x")))
    if not takes_ignored:
        return
    for path in paths:
        for file in call.files.below(path):
            names = os.path.relpath(file, call.files.real(_top(call))).split("/")
            is_spared = any(fnmatchcase(name, each[:255]) for name in names for each in spared)
            # A policy is normally committed, and git never cleans its own folder.
            if not (is_spared or file.endswith(".toml") or ".git" in names):
                raise Refused


def _stash(call: Call) -> None:
    given = call.arguments("-m --message")
    action, *rest = given.operands if call.words and call.words[0][:1] != "-" else ["", ""]
    if given.has("-a --all") and action in ("", "push", "save"):
        pathspecs = {"": given.operands, "push": rest, "save": []}[action]
        call.removes(_paths(call, pathspecs or [":/"]), folders=True)


_SUBCOMMANDS: dict[str, Rule] = {
    "rm": _rm,
    "mv": _mv,
    "checkout": _checkout,
    "restore": _restore,
    "clean": _clean,
    "stash": _stash,
    "apply": apply_patch,
    "rev-parse": lambda call: _top(call) if "--show-toplevel" in call.words else None,
    "ls-files": lambda call: "\n".join(_paths(call, call.arguments("-x").operands)) or None,
}
