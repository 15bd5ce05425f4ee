"""Says which command each wrapper starts, and refuses Forge's own commands for people."""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise, takewhile

from forge.core.commands import FOR_PEOPLE
from forge.guard.calls import ProgramCall, Refused, Rule
from forge.guard.paths import UNKNOWN

_FORGE_FLAGS = {
    "--purge",
    "--json",
    "--global",
    "--merged",
    "--all",
    "--dry-run",
    "--help",
    "--statusline",
}
_UV_VALUED = (
    "-p -w --python --with --with-editable --with-requirements --from --project --package --extra "
    "--group --only-group --no-group --env-file --index --index-url --default-index --cache-dir"
)
_FIND_RUNNERS = ("-exec", "-execdir", "-ok", "-okdir")
_FIND_NAME_TESTS = ("-name", "-iname", "-path", "-ipath", "-wholename", "-iwholename", "-empty")
_FIND_ADVICE = (
    "If this find is not meant for Forge's files, start it in a folder that holds none, "
    "or give it a -name that matches none."
)


def _wrapper(
    valued: str = "",
    subcommand: str = "",
    *,
    skipped: int = 0,
    folder_options: str = "",
    script_options: str = "",
) -> Rule:
    """Return the rule for a program that starts another one.

    The command comes after the `subcommand` and `skipped` more operands. The other arguments list
    options, parted by spaces: those that take a value, those that name the folder in which the
    command runs, and those that give the command as shell text.
    """
    valued = f"{valued} {folder_options} {script_options}"

    def rule(call: ProgramCall) -> str | None:
        given = call.arguments(valued, options_first=True)
        if subcommand and given.operands[:1] != [subcommand]:
            return None
        for _ in range(skipped + bool(subcommand)):
            later = call._replace(words=given.operands[1:]).arguments(valued, options_first=True)
            given = later._replace(options=given.options + later.options)
        scripts = given.values(script_options)
        cwd = call.path((given.values(folder_options) or ["."])[-1])
        return call.run(["sh", "-c", scripts[-1]] if scripts else given.operands, cwd)

    return rule


def _forge(call: ProgramCall) -> str | None:
    # A word that follows an option is its value, even if it looks like `-h`.
    words = [
        word
        for before, word in pairwise(["", *call.words])
        if not before.startswith("--") or "=" in before or before in _FORGE_FLAGS
    ]
    command = " ".join([word for word in words if not word.startswith("-")][:2])
    if command == "budget run" and "--" in call.words:
        return call.run(call.words[call.words.index("--") + 1 :], call.cwd)
    if command.partition(" ")[0] in FOR_PEOPLE:
        command = command.partition(" ")[0]
    only_lists = command in ("budget close", "uninstall") and "--dry-run" in words
    if command in FOR_PEOPLE and not (only_lists or "--help" in words or "-h" in words):
        raise Refused
    return None


def _python(call: ProgramCall) -> str | None:
    for position, word in enumerate(call.words):
        if word == "-c":
            break
        name = word.removeprefix("-m").rpartition("/")[2]
        if name in ("forge", "forge-budget", "forge.__main__", "uv", "pipx"):
            return call.run([name.partition(".")[0], *call.words[position + 1 :]], call.cwd)
        if not word.startswith("-") and call.words[position - 1] not in ("-X", "-W"):
            break
    return None


def _uv(call: ProgramCall) -> str | None:
    words = call.words[1:] if call.words and call.words[0] == "tool" else call.words
    return _wrapper(_UV_VALUED, "run", folder_options="--directory")(call._replace(words=words))


def _command(call: ProgramCall) -> str | None:
    given = call.arguments(options_first=True)
    return call.run(["which", *given.operands] if given.has("-v -V") else given.operands, call.cwd)


def _watch(call: ProgramCall) -> str | None:
    words = call.arguments("-n --interval", options_first=True).operands
    return call.run(["sh", "-c", " ".join(words)], call.cwd)


def _xargs(call: ProgramCall) -> None:
    valued = "-I -J -n -P -L -d -s -E -a --max-args --max-procs --delimiter --arg-file"
    given = call.arguments(valued, options_first=True)
    markers = given.values("-I -J") or ["{}"] * given.has("-i --replace")
    if markers and markers[-1]:
        for line in dict.fromkeys(call.stdin.splitlines()):
            call.run([word.replace(markers[-1], line) for word in given.operands], call.cwd)
    elif given.operands:
        by_line = given.has("-0 --null -d --delimiter")
        items = call.stdin.splitlines() if by_line else re.sub("['\"]", "", call.stdin).split()
        call.run([*given.operands, *(items or [UNKNOWN])], call.cwd)


def _find(call: ProgramCall) -> None:
    """Try the actions of a `find` on each protected file that it may reach."""
    words = [word for word in call.words if word not in ("-H", "-L", "-P", "-E")]
    starts = list(takewhile(lambda word: word[:1] != "-" and word not in ("(", "!"), words))
    expression, actions, rest = [], [], iter(words[len(starts) :])
    for word in rest:
        if word in _FIND_RUNNERS:
            actions.append(list(takewhile(lambda each: each not in (";", "+"), rest)))
        elif word == "-delete":
            actions.append(["rm", "--", "{}"])
        expression.append({"-not": "!", "-or": "-o"}.get(word, word))
    for action in actions:
        # The command may be forbidden whichever file it is given.
        call.run([word.replace("{}", UNKNOWN) for word in action], call.cwd)
        try:
            for name in _reached(call, starts or ["."], _selecting(expression)):
                call.run([word.replace("{}", name) for word in action], call.cwd)
        except Refused:
            raise Refused(_FIND_ADVICE) from None


def _selecting(expression: Sequence[str]) -> list[str]:
    """Drop the tests that name what `find` leaves alone, which are negated or pruned."""
    kept: list[str] = []
    rest = iter(expression)
    for word in rest:
        if word == "!":
            if next(rest, "") == "(":
                list(takewhile(lambda each: each != ")", rest))
        elif word == "-o" and kept[-1:] == ["-prune"]:
            kept = []
        else:
            kept.append(word)
    return kept


def _reached(call: ProgramCall, starts: Sequence[str], tests: Sequence[str]) -> Iterator[str]:
    """Yield the protected files, and the folders on the way to them, that the tests may match."""
    pairs = list(pairwise([*tests, ""]))
    patterns = [(test, value[:1000]) for test, value in pairs if test in _FIND_NAME_TESTS]
    # Beside an `-o`, a type may hold for only one of the choices.
    kinds = next((v for t, v in pairs if t in ("-type", "-xtype") and "-o" not in tests), "df")
    depth = next((int(v) for t, v in pairs if t == "-maxdepth" and re.fullmatch("[0-9]", v)), None)
    for start in starts:
        top, names = call.files.real(call.path(start)), set()
        for path in call.files.below(top):
            steps = [step for step in path[len(top) :].split("/") if step][:depth]
            names |= {os.path.join(start, *steps[:end]) for end in range(len(steps) + 1)}
        for name in names:
            call.files.limits.check()
            is_wanted = not patterns or any(_matches(name, *pattern) for pattern in patterns)
            if is_wanted and ("d" if os.path.isdir(call.path(name)) else "f") in kinds:
                yield name


def _matches(path: str, test: str, pattern: str) -> bool:
    if test == "-empty":  # An empty file holds no budget.
        return False
    if test.startswith("-i"):
        path, pattern = path.lower(), pattern.lower()
    is_name = test in ("-name", "-iname")
    return fnmatchcase(os.path.basename(path.rstrip("/")) if is_name else path, pattern)


LAUNCHERS: dict[str, Rule] = {
    "forge": _forge,
    "forge-budget": _forge,
    "python": _python,
    "uv": _uv,
    "uvx": _wrapper(_UV_VALUED, folder_options="--directory"),
    "pipx": _wrapper("--spec --python --pip-args --index-url", "run"),
    **dict.fromkeys(("poetry", "pdm", "pipenv", "hatch", "rye", "pixi"), _wrapper("-e", "run")),
    **dict.fromkeys(
        ("conda", "mamba", "micromamba"),
        _wrapper("-n -p --name --prefix", "run", folder_options="--cwd"),
    ),
    "direnv": _wrapper(subcommand="exec", skipped=1),
    "npx": _wrapper("-p --package", script_options="-c"),
    "sudo": _wrapper("-u -g -p -C --user --group", folder_options="-D --chdir"),
    "doas": _wrapper("-u"),
    "su": _wrapper(skipped=1, script_options="-c --command"),
    "env": _wrapper("-u --unset", folder_options="-C --chdir", script_options="-S --split-string"),
    "timeout": _wrapper("-s -k --signal --kill-after", skipped=1),
    "flock": _wrapper("-w -E --timeout", skipped=1, script_options="-c --command"),
    "script": _wrapper(skipped=1, script_options="-c --command"),
    "taskset": _wrapper(skipped=1),
    "nice": _wrapper("-n --adjustment"),
    "ionice": _wrapper("-c -n"),
    "stdbuf": _wrapper("-i -o -e"),
    "strace": _wrapper("-e -o -s"),
    "time": _wrapper("-f -o"),
    "exec": _wrapper("-a"),
    **dict.fromkeys(
        ("nohup", "setsid", "builtin", "busybox", "caffeinate", "unbuffer"), _wrapper()
    ),
    # After `time` or a syntax error, the parser takes these keywords for programs.
    **dict.fromkeys(("{", "!", "if", "then", "else", "do", "coproc"), _wrapper()),
    "command": _command,
    "watch": _watch,
    "xargs": _xargs,
    "find": _find,
}
