"""Expands words as the shell does: quotes, variables, braces, `~` and globs.

Until the last step, each quoted character that would be special is swapped for a stand-in that
no real text holds. That is how `"*"` stays a plain star.
"""

import os
import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase

from tree_sitter import Node

from forge.guard.limits import Limits
from forge.guard.parsing import Word
from forge.guard.paths import UNKNOWN, absolute, names_in

BETWEEN_ITEMS = "\ufdd1"  # It parts the items of an array, even in quotes.
_QUOTED = "\ufdd2"  # It keeps an empty quoted word from vanishing.
_STAND_INS = {special: chr(0xFDD3 + index) for index, special in enumerate("{},~*?[] \t\n")}
_PARAMETER = re.compile(r"\$\{(\w+|[@*])(?:\[([@*]|[0-9]{1,4})\])?(:?[-=?]|%|##?)?(.*)\}", re.S)
_LONGEST_NAME = 255


class Expander:
    """Expands the words of one parsed text.

    `substitute` is given each command substitution, and returns the text that takes its place.
    """

    def __init__(
        self,
        source: bytes,
        variables: Mapping[str, str],
        substitute: Callable[[Node], str],
        limits: Limits,
    ) -> None:
        self._source = source
        self._variables = variables
        self._substitute = substitute
        self._limits = limits

    def written(self, start: int, end: int) -> str:
        """Return the text between two byte offsets, as it is written."""
        return self._source[start:end].decode(errors="replace")

    def text(self, word: Word) -> str:
        """Return a word as one string, as an assignment takes it."""
        text = self._join(word)
        name, sign, value = text.partition("=")
        return unquote(self._with_home(name) + sign + self._with_home(value))

    def fields(self, word: Word) -> list[str]:
        """Return the arguments that a word becomes. They still need `glob` or `unquote`."""
        done, waiting = [], [self._join(word)]
        while waiting:
            text = waiting.pop()
            self._limits.check()
            braces = re.search(r"\{([^{},]*,[^{}]*)\}", text) if "{" in text else None
            if braces:
                before, after = text[: braces.start()], text[braces.end() :]
                self._limits.check(len(text) * braces[1].count(","))
                waiting += [before + choice + after for choice in reversed(braces[1].split(","))]
            else:
                done += self._with_home(text).replace(BETWEEN_ITEMS, " ").split()
        return done

    def glob(self, field: str) -> list[str]:
        """Return the names that a field matches, or the field itself if it matches none."""
        if not _is_pattern(field):
            return [unquote(field)]
        cwd, found = self._variables["PWD"], [""]
        for part in field.split("/"):
            if _is_pattern(part) and len(part) <= _LONGEST_NAME:
                found = [f"{at}{name}/" for at in found for name in self._matches(cwd, at, part)]
            else:
                found = [f"{at}{unquote(part)}/" for at in found]
            self._limits.check()
        names = [name[:-1] for name in found if os.path.lexists(absolute(cwd, name[:-1]))]
        return names or [unquote(field)]

    def _matches(self, cwd: str, folder: str, part: str) -> list[str]:
        self._limits.check()
        for special in "*?[":
            part = part.replace(_STAND_INS[special], f"[{special}]")
        pattern = unquote(part).replace("[^", "[!")
        names = names_in(absolute(cwd, folder or "."))
        return [n for n in names if fnmatchcase(n, pattern) and (n[0] != "." or pattern[0] == ".")]

    def _with_home(self, text: str) -> str:
        if text == "~" or text.startswith("~/"):
            return _quote(self._variables.get("HOME", UNKNOWN)) + text[1:]
        if text.startswith("of=~/"):  # The shell expands this too, and `dd` relies on it.
            return "of=" + self._with_home(text[3:])
        return text

    def _join(self, nodes: list[Node]) -> str:
        parts, length = [], 0
        for node in nodes:
            parts.append(self._expand(node))
            length += len(parts[-1])
            self._limits.check(length)
        return "".join(parts)

    def _expand(self, node: Node) -> str:
        kind, written = node.type, self.written(node.start_byte, node.end_byte)
        if kind == "raw_string":
            return _quote(written[1:-1])
        if kind == "ansi_c_string":
            return _quote(unescape(written[2:-1]))
        if not node.child_count:
            return written
        if kind in ("command_substitution", "process_substitution"):
            return _quote(self._substitute(node), "{},~")
        with self._limits:
            if kind == "string":
                return _quote(self._string(node))
            if kind == "concatenation":
                return self._join(node.children)
            if kind == "expansion":
                return self._parameter(node, written)
            if kind == "array":
                fields = [field for item in node.named_children for field in self.fields([item])]
                return _quote(BETWEEN_ITEMS.join(n for field in fields for n in self.glob(field)))
            self._run_substitutions(node)
        return UNKNOWN

    def _string(self, node: Node) -> str:
        parts, position, length = [], node.start_byte + 1, 0
        for child in node.named_children:
            if child.type != "string_content":
                # The parser counts the blanks before an expansion as a part of it.
                start = max(self._source.find(b"$", child.start_byte, child.end_byte), position)
                parts += [self._plain(position, start), self._expand(child)]
                position = child.end_byte
                length += len(parts[-1])
                self._limits.check(length)
        return "".join(parts) + self._plain(position, node.end_byte - 1)

    def _plain(self, start: int, end: int) -> str:
        text = self.written(start, end)
        return re.sub(r'\\([$`"\\])', r"\1", text) if "\\" in text else text

    def _parameter(self, node: Node, written: str) -> str:
        found = _PARAMETER.fullmatch(written.lstrip())
        name, index, operator, rest = found.groups("") if found else ("", "", "", UNKNOWN)
        value = self._variables.get("@" if name == "*" else name)
        if operator[-1:] in ("-", "=") and not value:
            return self._join(node.named_children[1:])
        self._run_substitutions(node)
        if value is None or (rest and not operator):
            return UNKNOWN
        if index.isdigit():
            value = "".join(value.split(BETWEEN_ITEMS)[int(index) : int(index) + 1])
        if operator[:1] in ("%", "#"):
            value = _trimmed(value, operator, rest)
        return _quote(value, "{},~")

    def _run_substitutions(self, node: Node) -> None:
        waiting = node.named_children
        while waiting:
            child = waiting.pop()
            if child.type in ("command_substitution", "process_substitution"):
                self._substitute(child)
            else:
                waiting += child.named_children


def unquote(field: str) -> str:
    """Return a field as the program receives it, without treating it as a glob."""
    if field.isascii():
        return field
    for special, stand_in in _STAND_INS.items():
        field = field.replace(stand_in, special)
    return field.replace(_QUOTED, "")


def unescape(text: str) -> str:
    """Return the text with the common backslash escapes of `$'...'` and `echo -e` replaced."""
    for escape, character in (("n", "\n"), ("t", "\t"), ("0", "\n"), ("'", "'")):
        text = text.replace("\\" + escape, character)
    return text


def _quote(text: str, specials: str = "") -> str:
    for special in specials or _STAND_INS:
        text = text.replace(special, _STAND_INS[special])
    return text if text or specials else _QUOTED


def _is_pattern(field: str) -> bool:
    return "*" in field or "?" in field or "[" in field


def _trimmed(value: str, operator: str, pattern: str) -> str:
    """Handle `${name%.bak}`, `${name#./}` and `${name##*/}`. Other patterns are not followed."""
    if (operator, pattern) == ("##", "*/"):
        return value.rpartition("/")[2]
    if _is_pattern(pattern) or "$" in pattern:
        return UNKNOWN
    return value.removesuffix(pattern) if operator == "%" else value.removeprefix(pattern)
