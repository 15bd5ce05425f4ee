"""Finds the comments and the values in the text of a JSON file. Import it only to do that."""

import re
from collections.abc import Iterator

import tree_sitter_json
from tree_sitter import Language, Node, Parser

_PARSER = Parser(Language(tree_sitter_json.language()))


def parse(text: bytes) -> Node:
    """Return the syntax tree of a text. Its nodes give positions, so read values from the text."""
    # The grammar lacks the plus sign of an exponent, and a minus takes the same room.
    return _PARSER.parse(re.sub(rb"(?<=\d[eE])\+", b"-", text)).root_node


def members(node: Node) -> list[Node]:
    """Return the pairs of an object, the items of a list, or the value of a whole file."""
    return [child for child in node.named_children if child.type != "comment"]


def comments(node: Node) -> Iterator[Node]:
    """Yield every comment within a node, in order."""
    waiting = [node]
    while waiting:
        current = waiting.pop()
        if current.type == "comment":
            yield current
        waiting += reversed(current.children)


def without_comments(text: bytes) -> bytes:
    """Return a text with blanks for its comments, so that everything else keeps its position."""
    blanked = bytearray(text)
    for comment in comments(parse(text)):
        span = slice(comment.start_byte, comment.end_byte)
        blanked[span] = re.sub(rb"[^\r\n]", b" ", text[span])
    return bytes(blanked)
