"""Says which files each program, and each command of git, writes, moves or deletes."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from forge.core.commands import PATCHED_FILE
from forge.guard.calls import ProgramCall, Refused, Rule
from forge.guard.paths import is_top, with_slashes
from forge.guard.uncommitted import keep_edited_hooks, keep_untracked


def _writer(
    *, valued: str = "", only_with: str = "", unless: str = "", script_options: str = ""
) -> Rule:
    """Return the rule for a program that changes the files it is given.

    Each argument lists options, parted by spaces. Those in `valued` take a value. The program
    changes nothing without one of `only_with`, or with one of `unless`. Its first operand is a
    script, unless one of `script_options` gives the script.
    """

    def rule(call: ProgramCall) -> None:
        given = call.arguments(f"{valued} {script_options}")
        if given.has(unless) or (only_with and not given.has(only_with)):
            return
        has_script = script_options and not given.has(script_options)
        call.writes(given.operands[1:] if has_script else given.operands)

    return rule


def _writes_option(names: str) -> Rule:
    return lambda call: call.writes(call.arguments(names).values(names))


def _rm(call: ProgramCall) -> None:
    given = call.arguments()
    call.removes(given.operands, folders=given.has("-r -R --recursive"))


def _trash(call: ProgramCall) -> None:
    call.removes(call.arguments().operands, folders=True)


def _tee(call: ProgramCall) -> str:
    call.writes(call.arguments().operands)
    return call.stdin


def _touch(call: ProgramCall) -> None:
    names = call.arguments("-r -d -t --reference --date").operands
    call.writes([name for name in names if not os.path.exists(call.path(name))])


def _dd(call: ProgramCall) -> None:
    call.writes([word[3:] for word in call.words if word.startswith("of=")])


def _tar(call: ProgramCall) -> None:
    given = call.arguments("-f --file --exclude")
    if given.has("--remove-files"):
        call.removes(given.operands, folders=True)


def _transfers(call: ProgramCall, valued: str = "") -> list[tuple[str, str]]:
    """Pair each source of a program like `cp` with the name that it gets."""
    given = call.arguments(f"-t --target-directory -S --suffix {valued}")
    folders = given.values("-t --target-directory")
    if not folders and len(given.operands) < 2:
        return []
    *sources, target = given.operands + folders[-1:]
    is_folder = target.endswith("/") or len(sources) > 1 or os.path.isdir(call.path(target))
    if given.has("-T --no-target-directory") or not (folders or is_folder):
        return [(source, target) for source in sources]
    return [(s, os.path.join(target, os.path.basename(s.rstrip("/")))) for s in sources]


def _place(call: ProgramCall, transfers: list[tuple[str, str]], *, folders: bool) -> None:
    for source, target in transfers:
        call.writes([target])
        if folders and any(call.files.below(call.files.real(call.path(target)), call.path(source))):
            raise Refused


def _cp(call: ProgramCall) -> None:
    _place(call, _transfers(call), folders=call.arguments().has("-r -R -a --recursive --archive"))


def _install(call: ProgramCall) -> None:
    _place(call, _transfers(call, "-m -o -g --mode --owner --group"), folders=False)


def _ln(call: ProgramCall) -> None:
    transfers = _transfers(call) or _transfers(call._replace(words=[*call.words, "."]))
    _place(call, transfers, folders=True)


def _mv(call: ProgramCall) -> None:
    """Refuse a move that takes a protected file away, or puts another file in its place."""
    transfers = _transfers(call)
    call.removes([source for source, _ in transfers], folders=True)
    _place(call, transfers, folders=True)


def _rsync(call: ProgramCall) -> None:
    given = call.arguments("-e -f --rsh --filter --exclude --include --exclude-from --files-from")
    if given.has("-n --dry-run"):
        return
    names = [name + "." if name.endswith("/") else name for name in given.operands]
    transfers = _transfers(call._replace(words=["--", *names]))
    if given.has("--remove-source-files"):
        call.removes(names[:-1], folders=True)
    if given.has("--delete"):
        call.removes([target for _, target in transfers], folders=True)
    _place(call, transfers, folders=given.has("-r -a --recursive --archive"))


def _chmod(call: ProgramCall) -> None:
    # A mode such as `-r` looks like an option, so the real options are picked out by name.
    words = [word for word in call.words if not re.fullmatch("-[Rcfv]+|--.*", word)]
    mode, *names = words or [""]
    paths = [call.files.real(call.path(name)) for name in names]
    if _takes_away(mode, "r"):
        call.removes(paths, folders=True)
    elif _takes_away(mode, "x"):
        call.removes([path for path in paths if os.path.isdir(path)], folders=True)


def _takes_away(mode: str, permission: str) -> bool:
    """Only the owner's permissions matter, because Forge runs as the owner."""
    if re.fullmatch("[0-7]{1,5}", mode):
        return not int(mode, 8) & {"r": 0o400, "x": 0o100}[permission]
    is_gone = False
    for clause in mode.lower().split(","):
        who = re.split("[-+=]", clause)[0]
        if not who or "u" in who or "a" in who:
            for sign, letters in re.findall("([-+=])([a-z]*)", clause):
                is_gone = sign == "-" if permission in letters else is_gone or sign == "="
    return is_gone


def _patch(call: ProgramCall) -> None:
    """Refuse a patch that names a protected file, if the command itself holds the patch."""
    given = call.arguments("-p -i -d -o --input --strip")
    if given.has("--dry-run --check --stat --cached"):
        return
    patch, header = (
        "\n".join([call.stdin, *given.operands]),
        r"(?m)^(?:\+\+\+|---) (?:[ab]/)?([^\t\n]+)",
    )
    call.writes(given.values("-o") or given.operands[:1])
    call.writes([*re.findall(header, patch), *re.findall(PATCHED_FILE, patch)])


def _git(call: ProgramCall) -> str | None:
    """Judge a git command by the rule for its subcommand, in the folder that `-C` names."""
    given = call.arguments("-C -c --git-dir --work-tree --namespace", options_first=True)
    for folder in given.values("-C --work-tree"):
        call = call._replace(cwd=call.path(folder or "."))
    name, *words = given.operands or [""]
    if name not in _GIT_COMMANDS or words[:1] in (["-h"], ["--help"]):
        return None
    return _GIT_COMMANDS[name](call._replace(words=words))


def _git_top(call: ProgramCall) -> str:
    folder = call.files.real(call.cwd)
    while not os.path.lexists(os.path.join(folder, ".git")):
        if is_top(folder):
            return call.cwd
        folder = os.path.dirname(folder)
    return folder


def _git_paths(call: ProgramCall, pathspecs: Sequence[str]) -> list[str]:
    """Git expands globs itself, and its `*` also matches a slash."""
    paths = []
    for pathspec in pathspecs:
        is_from_top = pathspec.startswith(":/")
        folder = call.files.real(_git_top(call) if is_from_top else call.cwd)
        name = pathspec.removeprefix(":/") or "."
        if name == "*":
            paths.append(folder)
        elif any(sign in name for sign in "*?") and len(name) < 256:
            for path in call.files.below(folder):
                relative = with_slashes(os.path.relpath(path, folder))
                if fnmatchcase(relative, name.removeprefix("./")) and not _is_untracked(relative):
                    paths.append(path)
        else:
            paths.append(call._replace(cwd=folder).path(name))
    return paths


def _is_untracked(path: str) -> bool:
    return not {".git", ".forge"}.isdisjoint(path.split("/"))


def _git_overwrite(call: ProgramCall, pathspecs: Sequence[str]) -> None:
    """Restoring the whole tree is ordinary work, like switching branches. Aiming is not."""
    paths = _git_paths(call, pathspecs)
    call.removes([path for path in paths if not call.files.is_whole_project(path)], folders=True)
    keep_edited_hooks(call, paths, "--cached")


def _git_rm(call: ProgramCall) -> None:
    given = call.arguments()
    if not given.has("--cached -n --dry-run"):
        call.removes(_git_paths(call, given.operands), folders=True)


def _git_mv(call: ProgramCall) -> None:
    if not call.arguments().has("-n --dry-run"):
        _mv(call)


def _git_checkout(call: ProgramCall) -> None:
    given = call.arguments()
    if given.has("-b -B --orphan --detach -t --track"):
        return
    if "--" in call.words:
        _git_overwrite(call, call.words[call.words.index("--") + 1 :])
    elif given.operands:
        # The first word may be a branch that is named like a folder, such as `policies`.
        first = given.operands[0]
        is_path = first.endswith(("/", ".", ".toml", ".json"))
        _git_overwrite(call, given.operands if is_path else given.operands[1:])


def _git_restore(call: ProgramCall) -> None:
    given = call.arguments("-s --source")
    if given.has("-W --worktree") or not given.has("-S --staged"):
        _git_overwrite(call, given.operands)


def _git_clean(call: ProgramCall) -> None:
    given = call.arguments("-e --exclude")
    if given.has("-n --dry-run"):
        return
    paths = _git_paths(call, given.operands or ["."])
    spared = [pattern.strip("/") for pattern in given.values("-e --exclude")]
    takes_ignored = given.has("-x -X")
    call.removes(paths, folders=takes_ignored and not (spared and given.has("-x")))
    if not takes_ignored:
        enters_folders = given.has("-d") or bool(given.operands)
        keep_untracked(call, paths, given.values("-e --exclude"), enters_folders=enters_folders)
        return
    for path in paths:
        for file in call.files.below(path):
            names = with_slashes(os.path.relpath(file, call.files.real(_git_top(call)))).split("/")
            is_spared = any(fnmatchcase(name, each[:255]) for name in names for each in spared)
            # A policy is normally committed, and git never cleans its own folder.
            if not (is_spared or file.endswith(".toml") or ".git" in names):
                raise Refused


def _git_stash(call: ProgramCall) -> None:
    given = call.arguments("-m --message")
    action, *rest = given.operands if call.words and call.words[0][:1] != "-" else ["", ""]
    if action not in ("", "push", "save"):
        return
    pathspecs = {"": given.operands, "push": rest, "save": []}[action]
    paths = _git_paths(call, pathspecs or [":/"])
    if given.has("-a --all"):
        call.removes(paths, folders=True)
    if given.has("-u --include-untracked"):
        keep_untracked(call, paths, [], enters_folders=True)
    if not given.has("-S --staged"):
        keep_edited_hooks(call, paths, "--cached" if given.has("-k --keep-index") else "HEAD")


def _git_reset(call: ProgramCall) -> None:
    if call.arguments().has("--hard"):
        keep_edited_hooks(call, _git_paths(call, [":/"]), "HEAD")


_GIT_COMMANDS: dict[str, Rule] = {
    "rm": _git_rm,
    "mv": _git_mv,
    "checkout": _git_checkout,
    "restore": _git_restore,
    "clean": _git_clean,
    "stash": _git_stash,
    "reset": _git_reset,
    "apply": _patch,
    "rev-parse": lambda call: _git_top(call) if "--show-toplevel" in call.words else None,
    "ls-files": lambda call: "\n".join(_git_paths(call, call.arguments("-x").operands)) or None,
}

WRITERS: dict[str, Rule] = {
    "git": _git,
    "rm": _rm,
    "unlink": _rm,
    **dict.fromkeys(("trash", "trash-put", "rimraf"), _trash),
    "mv": _mv,
    "cp": _cp,
    "ln": _ln,
    "install": _install,
    "rsync": _rsync,
    "tee": _tee,
    "touch": _touch,
    "dd": _dd,
    "tar": _tar,
    "chmod": _chmod,
    "patch": _patch,
    "apply_patch": _patch,
    "truncate": _writer(valued="-s -r --size --reference"),
    **dict.fromkeys(("shred", "sponge", "chown", "chattr", "setfacl"), _writer()),
    **dict.fromkeys(("ed", "ex", "vi", "vim", "nvim", "nano"), _writer(valued="-c", unless="-R")),
    **dict.fromkeys(
        ("sed", "gsed"),
        _writer(only_with="-i --in-place", script_options="-e -f --expression --file"),
    ),
    **dict.fromkeys(
        ("perl", "ruby"), _writer(valued="-M -m -I -r", only_with="-i", script_options="-e -E")
    ),
    **dict.fromkeys(
        ("awk", "gawk"), _writer(valued="-i -v -F", only_with="-i", script_options="-f")
    ),
    **dict.fromkeys(("yq", "tomlq"), _writer(only_with="-i --inplace --in-place")),
    **dict.fromkeys(("gzip", "bzip2", "xz"), _writer(unless="-c -k -l -t --stdout --keep")),
    **dict.fromkeys(("sort", "curl"), _writes_option("-o --output")),
    "wget": _writes_option("-O --output-document"),
}
