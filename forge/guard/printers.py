"""Says what simple programs print, since that can become another command or its arguments."""

import os
import re

from forge.guard.calls import Call, Rule
from forge.guard.paths import UNKNOWN, names_in
from forge.guard.words import unescape


def simple_regex(pattern: str) -> re.Pattern[str] | None:
    """Compile a pattern of `grep` or `find`, unless it is broken or could be slow to match."""
    repeats = sum(map(pattern.count, "*+?|"))
    if len(pattern) > 200 or repeats > 3 or re.search(r"\{|\)[*+]|\[.*[\[&~|]|--", pattern):
        return None
    try:
        return re.compile(re.sub(r"\\([|()])", r"\1", pattern))
    except re.error:
        return None


def _echo(call: Call) -> str:
    words = list(call.words)
    flags = words.pop(0) if words and words[0] in ("-n", "-e", "-en", "-ne") else ""
    text = " ".join(words)
    return (unescape(text) if "e" in flags else text) + ("" if "n" in flags else "\n")


def _printf(call: Call) -> str:
    template, *values = call.arguments(options_first=True).operands or [""]
    first, *pieces = re.split("%[sbqd]", unescape(template))
    call.files.limits.check(len(template) * len(values))
    parts = []
    for start in range(0, len(values) if pieces and values else 1, len(pieces) or 1):
        used = values[start : start + len(pieces)] + [""] * len(pieces)
        parts += [first, *(value + piece for value, piece in zip(used, pieces, strict=False))]
    return "".join(parts)


def _ls(call: Call) -> str:
    given, lines = call.arguments(), []
    for name in given.operands or ["."]:
        call.files.limits.check()
        if given.has("-d") or not os.path.isdir(call.path(name)):
            lines.append(name)
        else:
            lines += [n for n in names_in(call.path(name)) if n[0] != "." or given.has("-a -A")]
    return "\n".join(lines) + "\n"


def _grep(call: Call) -> str | None:
    given = call.arguments()
    if len(given.operands) != 1 or any(name not in ("-v", "-E") for name, _ in given.options):
        return None
    regex = simple_regex(given.operands[0])
    if not regex:
        return None
    kept = []
    for line in call.stdin.splitlines():
        call.files.limits.check()
        if bool(regex.search(line[:200])) != given.has("-v"):
            kept.append(line + "\n")
    return "".join(kept)


def _cat(call: Call) -> str | None:
    return call.stdin if call.arguments().operands in ([], ["-"]) else None


def _last(call: Call) -> str:
    return (call.arguments().operands or [""])[-1]


def _dirname(call: Call) -> str | None:
    return None if UNKNOWN in _last(call) else os.path.dirname(_last(call)) or "."


PRINTERS: dict[str, Rule] = {
    "echo": _echo,
    "printf": _printf,
    "ls": _ls,
    "grep": _grep,
    "cat": _cat,
    "uniq": _cat,
    "pwd": lambda call: call.cwd,
    "which": _last,
    "realpath": lambda call: call.files.real(call.path(_last(call))),
    "readlink": lambda call: call.files.real(call.path(_last(call))),
    "dirname": _dirname,
}
