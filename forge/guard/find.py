"""Works out what `find` would do, by trying its expression on the protected files alone."""

import os
import re
import time
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import takewhile

from forge.guard.calls import Call
from forge.guard.paths import UNKNOWN, is_within
from forge.guard.printers import simple_regex

_RUNNERS = {"-exec", "-execdir", "-ok", "-okdir"}
_WITHOUT_VALUE = {
    *("-delete", "-print", "-print0", "-prune", "-quit", "-ls", "-depth", "-xdev", "-mount"),
    *("-empty", "-true", "-false", "-readable", "-writable", "-executable", "-follow"),
    *("-nouser", "-nogroup", "-daystart", "-noleaf"),
}
_OPERATORS = {"-or": "-o", "-not": "!", "-and": "-a", ",": "-o"}
_SIZE_UNITS = {"c": 1, "k": 2**10, "M": 2**20, "G": 2**30}

_Term = tuple[str, Sequence[str]]


def find(call: Call) -> str:
    """Refuse a `find` that would change a protected file, and return those that it would print."""
    words = [word for word in call.words if word not in ("-H", "-L", "-P", "-E")]
    starts = list(takewhile(lambda word: word[:1] != "-" and word not in ("(", "!"), words))
    terms = _terms(words[len(starts) :])
    for name, values in terms:
        if name in _RUNNERS:  # The command may be forbidden whichever file it is given.
            call.run([word.replace("{}", UNKNOWN) for word in values], call.cwd)
    if not any(name in {"-delete", "-print", "-print0", *_RUNNERS} for name, _ in terms):
        terms = [("(", []), *terms, (")", []), ("-print", [])]
    depths = {name: int(v[0]) for name, v in terms if v and re.fullmatch("[0-9]{1,9}", v[0])}
    printed = [UNKNOWN]
    for start in starts or ["."]:
        pruned: list[str] = []
        for names in _candidates(call, start):
            shown = os.path.join(start, *names)
            is_in_range = depths.get("-mindepth", 0) <= len(names) <= depths.get("-maxdepth", 999)
            if is_in_range and not any(is_within(shown, folder) for folder in pruned):
                _Visit(call, shown, printed, pruned).evaluate(terms)
    return "\n".join(printed) + "\n"


def _terms(words: Sequence[str]) -> list[_Term]:
    terms: list[_Term] = []
    rest = iter(words)
    for word in rest:
        name = _OPERATORS.get(word, word)
        if name in _RUNNERS:
            terms.append((name, list(takewhile(lambda each: each not in (";", "+"), rest))))
        elif name in _WITHOUT_VALUE or name in ("(", ")", "!", "-o"):
            terms.append((name, []))
        elif name != "-a":
            terms.append((name, [next(rest, "")]))
    return terms


def _candidates(call: Call, start: str) -> list[tuple[str, ...]]:
    """List the protected files below a start and the folders on the way, parents first."""
    top = call.files.real(call.path(start))
    found: set[tuple[str, ...]] = set()
    for path in call.files.below(top):
        names = tuple(filter(None, path[len(top) :].split("/")))
        found.update(names[:depth] for depth in range(len(names) + 1))
    return sorted(found)


class _Visit:
    """Applies the expression to one file."""

    def __init__(self, call: Call, shown: str, printed: list[str], pruned: list[str]) -> None:
        self._call = call
        self._shown = shown
        self._path = call.path(shown)
        self._printed = printed
        self._pruned = pruned

    def evaluate(self, terms: Sequence[_Term]) -> None:
        """Go through the terms, and skip those that `find` would skip."""
        # `holds` is for the terms since the last `-o`, and `settled` means an earlier choice won.
        holds, settled, negated = True, False, False
        outer: list[tuple[bool, bool, bool]] = []
        for name, values in terms:
            if name == "!":
                negated = not negated
            elif name == "-o":
                holds, settled = True, settled or holds
            elif name == "(":
                outer.append((holds, settled, negated))
                holds, settled, negated = True, settled or not holds, False
            elif name == ")" and outer:
                result = holds or settled
                holds, settled, negated = outer.pop()
                holds, negated = holds and result != negated, False
            else:
                if holds and not settled:
                    holds = self._act(name, values) != negated
                negated = False

    def _act(self, name: str, values: Sequence[str]) -> bool:
        self._call.files.limits.check()
        if name == "-delete":
            self._call.removes([self._shown], folders=False)
        elif name in ("-print", "-print0"):
            self._printed.append(self._shown)
        elif name == "-prune":
            self._pruned.append(self._shown)
        elif name in _RUNNERS:
            self._call.run([word.replace("{}", self._shown) for word in values], self._call.cwd)
            return not values or values[0] not in ("grep", "test", "[")  # Their answer is unknown.
        else:
            return self._test(name, values[0][:1000] if values else "")
        return True

    def _test(self, name: str, value: str) -> bool:
        shown = self._shown
        if name in ("-iname", "-ipath", "-iwholename", "-iregex"):
            name, value, shown = "-" + name[2:], value.lower(), shown.lower()
        if name == "-name":
            return fnmatchcase(os.path.basename(shown.rstrip("/")), value)
        if name in ("-path", "-wholename"):
            return fnmatchcase(shown, value)
        if name == "-regex":
            regex = simple_regex(value)
            return bool(regex and regex.fullmatch(shown))
        if name in ("-type", "-xtype"):
            return ("d" if os.path.isdir(self._path) else "f") in value
        if name in ("-size", "-mtime", "-mmin"):
            return self._measures(name, value)
        # An empty file holds no budget, so `-empty` is never taken to match.
        return name not in ("-empty", "-false", "-nouser", "-nogroup", "-lname", "-executable")

    def _measures(self, name: str, value: str) -> bool:
        wanted = re.fullmatch("([-+]?)([0-9]{1,18})([a-zA-Z]?)", value)
        try:
            status = os.lstat(self._path)
        except (OSError, ValueError):
            return False
        if not wanted or (name, wanted[1], wanted[2]) == ("-size", "", "0"):
            return False
        if name == "-size":
            amount = -(-status.st_size // _SIZE_UNITS.get(wanted[3], 512))
        else:
            amount = int((time.time() - status.st_mtime) // (60 if name == "-mmin" else 86400))
        number = int(wanted[2])
        return {"+": amount > number, "-": amount < number, "": amount == number}[wanted[1]]
