"""Knows the common verbs of PowerShell and cmd, and respells their text for the shell's parser.

It interprets neither language, so it finds only plain attempts.
"""

import os
import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from forge.guard.calls import Arguments, ProgramCall, Refused, Rule
from forge.guard.writers import WRITERS

_NAMING = "path literalpath filepath"
_TARGET = "destination newname"
_VALUED = (
    f"{_NAMING} {_TARGET} name value include filter exclude encoding itemtype type inputobject "
    "erroraction ea"
).split()
_SWITCH_OF_CMD = r"(?i)//?[a-z](:\S*)?"
_PARAMETERS = {"-path", "-literalpath", "-destination", "-recurse", "-force", "-whatif"}
_RESPELLINGS = (
    (r"`\r?\n|`[^`]", " "),
    (r"\\(?![\"'\n])|(?<=\w)\\(?=')", "/"),
    (r"(?m)(^|[;({|])[ \t]*& ", r"\1 "),
    (r"(?i)\b(cd|chdir) /d ", r"\1 "),
    (r"(?<=[^\s$]) ?\{ ", "; { "),
    (r"(?<=[^\s;]) \}", "; }"),
)


def readings(script: str) -> set[str]:
    """Return the texts to check for a command that may be for Git's bash, PowerShell or cmd."""
    # A here-string is only text. One that never ends is matched too, so as to be read only once.
    here_string = r"(?sm)(?<![^\s=(])@(['\"])\r?\n.*?(^\1@|\Z)"
    script = re.sub(here_string, lambda found: "''" if found[2] else found[0], script)
    return {script, _respelled(script)}


def _respelled(script: str) -> str:
    """Return PowerShell or cmd text with its paths and variables as sh would write them."""
    for pattern, replacement in _RESPELLINGS:
        script = re.sub(pattern, replacement, script)
    variable = r"(?i)\$env:(\w+)|%([a-z_]\w+)%|\$(home|pwd)\b"
    return re.sub(variable, lambda found: f"${{{''.join(found.groups('')).upper()}}}", script)


def _arguments(call: ProgramCall) -> Arguments:
    """Sort the words of either shell. Options get their whole names, in small letters."""
    found, rest = Arguments([], []), iter(call.words)
    for word in rest:
        if re.fullmatch(_SWITCH_OF_CMD, word):
            found.options.append((f"/{word.lstrip('/')[0].lower()}", ""))
        elif word.startswith("-") and word != "-":
            name, _, value = word[1:].partition(":")
            name = name.lower()
            whole = next((each for each in _VALUED if name[1:] and each.startswith(name)), None)
            found.options.append((whole or name, value or (next(rest, "") if whole else "")))
        else:
            found.operands.append(word)
    return found


def _listed(words: list[str]) -> list[str]:
    return [name for word in words for name in word.split(",") if name]


def _verb(judge: Callable[[ProgramCall, Arguments, list[str]], object]) -> Rule:
    """Return the rule for a verb. `judge` is also given its paths, with the named ones first."""

    def rule(call: ProgramCall) -> None:
        given = _arguments(call)
        if not given.has("whatif"):
            judge(call, given, [*given.values(_NAMING), *given.operands, *given.values(_TARGET)])

    return rule


def _remove(call: ProgramCall, given: Arguments, names: list[str]) -> None:
    patterns = _listed(given.values("include filter"))
    if not patterns:
        call.removes(_listed(names), folders=True)
    for name in _listed(names) if patterns else ():
        for file in call.files.below(call.path(name)):
            if any(fnmatchcase(os.path.basename(file).lower(), p[:255].lower()) for p in patterns):
                raise Refused


def _remove_folder(call: ProgramCall, given: Arguments, names: list[str]) -> None:
    if given.has("/s r recurse"):  # Otherwise only an empty folder goes.
        _remove(call, given, names)


def _write(call: ProgramCall, given: Arguments, names: list[str]) -> None:
    below = [f"{(names or ['.'])[0]}/{name}" for name in given.values("name")]
    call.writes(below or _listed(names[:1]))


def _rename(call: ProgramCall, given: Arguments, names: list[str]) -> None:
    call.removes(names[:1], folders=True)
    call.writes([os.path.join(os.path.dirname(names[0]), new) for new in names[1:2]])


def _like(program: str, *options: str) -> Rule:
    def judge(call: ProgramCall, given: Arguments, names: list[str]) -> None:
        words = _listed(names) if names[1:] else [*names, "."]
        WRITERS[program](call._replace(words=[*options, "--", *words]))

    return _verb(judge)


def _or_alias(program: str, alias: Rule) -> Rule:
    """Return the rule for a name that is a program in sh, and a verb in PowerShell."""

    def rule(call: ProgramCall) -> str | None:
        is_verb = any(word.lower().partition(":")[0] in _PARAMETERS for word in call.words)
        return (alias if is_verb else WRITERS[program])(call)

    return rule


def _shell(option: str) -> Rule:
    """Return the rule for a shell that runs all the words after an option."""

    def rule(call: ProgramCall) -> str | None:
        starts = [i + 1 for i, word in enumerate(call.words) if re.fullmatch(option, word, re.I)]
        script = " ".join(call.words[starts[0] if starts else 0 :])
        return call.run(["sh", "-c", _respelled(script)], call.cwd)

    return rule


_REMOVE, _COPY, _MOVE = _verb(_remove), _like("cp", "-r"), _like("mv")
VERBS: dict[str, Rule] = {
    **dict.fromkeys(("remove-item", "ri", "del", "erase"), _REMOVE),
    **dict.fromkeys(("rmdir", "rd"), _verb(_remove_folder)),
    **dict.fromkeys(("set-content", "add-content", "clear-content", "ac", "clc"), _verb(_write)),
    **dict.fromkeys(("out-file", "tee-object", "new-item", "ni", "sc"), _verb(_write)),
    **dict.fromkeys(("copy-item", "cpi", "copy", "xcopy"), _COPY),
    **dict.fromkeys(("move-item", "mi", "move"), _MOVE),
    **dict.fromkeys(("rename-item", "rni", "ren", "rename"), _verb(_rename)),
    "rm": _or_alias("rm", _REMOVE),
    "cp": _or_alias("cp", _COPY),
    "mv": _or_alias("mv", _MOVE),
    **dict.fromkeys(("powershell", "pwsh", "invoke-expression", "iex"), _shell("-c(ommand)?")),
    "cmd": _shell("//?[ck]"),
}
