"""Changes the text of a JSON file only where its values change, so comments and layout stay."""

import json
import re
from collections.abc import Iterator
from typing import Any

import tree_sitter_json
from tree_sitter import Language, Node, Parser

from forge.hosts.install.settings import without_comments

_PARSER = Parser(Language(tree_sitter_json.language()))


def edited(text: bytes, wanted: dict[str, Any]) -> bytes:
    """Return valid JSON text, which may have comments, changed to hold the wanted object."""
    if not without_comments(text).strip():
        text = (text.rstrip() + b"\n{}\n").lstrip()
    # Each step makes one change and parses again, so no position is ever out of date.
    while True:
        present = json.loads(without_comments(text))
        if present == wanted:
            return text
        text = _TextEditor(text).step(_members(_parse(text))[0], present, wanted)


class _TextEditor:
    """Makes one change to a text, in that text's own indentation and line endings."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        self._newline = b"\r\n" if b"\r\n" in text else b"\n"
        indented = re.search(rb'\n([ \t]+)"', text)
        self._unit = indented[1] if indented else b"  "

    def step(self, node: Node, present: Any, wanted: Any) -> bytes:
        """Return the text with the first difference between two values put right."""
        if isinstance(present, dict) and isinstance(wanted, dict):
            return self._step_in_object(node, present, wanted)
        if isinstance(present, list) and isinstance(wanted, list):
            return self._step_in_list(node, present, wanted)
        value = self._rendered(wanted, self._margin(node))
        return self._text[: node.start_byte] + value + self._text[node.end_byte :]

    def _step_in_object(self, node: Node, present: dict[str, Any], wanted: dict[str, Any]) -> bytes:
        # Of two pairs with one key the last counts, here as in every host.
        pairs = {json.loads(self._source(_members(pair)[0])): pair for pair in _members(node)}
        for key, value in present.items():
            if key not in wanted:
                return self._without(pairs[key])
            if value != wanted[key]:
                return self.step(_members(pairs[key])[1], value, wanted[key])
        key = next(key for key in wanted if key not in present)
        return self._appended(node, self._rendered(key, None) + b": ", wanted[key])

    def _step_in_list(self, node: Node, present: list[Any], wanted: list[Any]) -> bytes:
        for index, item in enumerate(_members(node)):
            if index < len(wanted) and present[index] == wanted[index]:
                continue
            if index == len(wanted) or wanted[index] in present[index + 1 :]:
                return self._without(item)
            return self.step(item, present[index], wanted[index])
        return self._appended(node, b"", wanted[len(present)])

    def _appended(self, node: Node, label: bytes, value: Any) -> bytes:
        """Add a last member, in such a way that `_without` gives the old text back."""
        text, others, source = self._text, _members(node), self._source(node)
        end = len(text[: node.end_byte - 1].rstrip())
        is_bare = source in (b"{}", b"[]")
        if is_bare or b"\n" in source:
            margin = self._margin(node) + self._unit
            if others and others[-1].start_point.row > node.start_point.row:
                margin = self._margin(others[-1])
            added = self._newline + margin + label + self._rendered(value, margin)
            added += self._newline + self._margin(node) if is_bare else b""
        else:
            added = b" " + label + self._rendered(value, None)
        if not others:
            return text[:end] + added + text[end:]
        last = others[-1].end_byte
        return text[:last] + b"," + text[last:end] + added + text[end:]

    def _without(self, member: Node) -> bytes:
        """Remove a member and its comma, and keep any comment from inside it."""
        siblings = member.parent.children if member.parent else []
        commas = [node.start_byte for node in siblings if node.type == ","]
        later = [position for position in commas if position >= member.end_byte]
        before, after = self._text[: member.start_byte], self._text[member.end_byte :]
        if later:
            after = _cut(after, later[0] - member.end_byte)
        elif commas:
            before = _cut(before, commas[-1])
        line_break = self._newline + self._margin(member)
        kept = [line_break + self._source(comment).rstrip() for comment in _comments(member)]
        before = before.rstrip() + b"".join(kept)
        if len(siblings) == 3 and not kept and after.startswith(self._newline):
            return before + after.lstrip()  # Only the brackets are left.
        follows_comment = kept or any(
            node.type == "comment" and self._source(node).startswith(b"//")
            for node in siblings[: siblings.index(member)][-2:]
        )
        # A comment would swallow whatever came to stand on its line.
        if follows_comment and not re.match(rb"[ \t]*\r?\n", after):
            before += line_break
        return before + after

    def _rendered(self, value: Any, margin: bytes | None) -> bytes:
        indent = None if margin is None else self._unit.decode()
        text = json.dumps(value, indent=indent, ensure_ascii=False)
        encoded = text.encode("utf-8", "backslashreplace")
        return encoded.replace(b"\n", self._newline + (margin or b""))

    def _margin(self, node: Node) -> bytes:
        line = self._text[self._text.rfind(b"\n", 0, node.start_byte) + 1 : node.start_byte]
        return line[: len(line) - len(line.lstrip(b" \t"))]

    def _source(self, node: Node) -> bytes:
        return self._text[node.start_byte : node.end_byte]


def _cut(text: bytes, position: int) -> bytes:
    return text[:position] + text[position + 1 :]


def _parse(text: bytes) -> Node:
    """Return the syntax tree of a text. Its nodes give positions, so read values from the text."""
    # The grammar lacks the plus sign of an exponent, and a minus takes the same room.
    return _PARSER.parse(re.sub(rb"(?<=\d[eE])\+", b"-", text)).root_node


def _members(node: Node) -> list[Node]:
    """Return the pairs of an object, the items of a list, or the value of a whole file."""
    return [child for child in node.named_children if child.type != "comment"]


def _comments(node: Node) -> Iterator[Node]:
    """Yield every comment within a node, in order."""
    waiting = [node]
    while waiting:
        current = waiting.pop()
        if current.type == "comment":
            yield current
        waiting += reversed(current.children)
