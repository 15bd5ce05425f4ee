"""Parses shell code with tree-sitter, and lists the commands in it in the order they run."""

import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.machinery import ExtensionFileLoader, PathFinder
from typing import NamedTuple

from tree_sitter import Language, Node, Parser

from forge.guard.limits import MAX_CODE_BYTES, Limits, PastLimit

# The parser nests these differently from the shell, so only the order of their parts is used.
_FLATTENED = {
    *("program", "list", "pipeline", "redirected_statement", "negated_command", "command"),
    *("declaration_command", "unset_command", "variable_assignment", "variable_assignments"),
    *("file_redirect", "herestring_redirect", "do_group", "elif_clause", "else_clause"),
    *("command_name", "case_item", "ERROR"),
}
_BLOCKS = {
    *("subshell", "compound_statement", "function_definition", "if_statement", "case_statement"),
    *("for_statement", "c_style_for_statement", "while_statement"),
}
_REDIRECTIONS = {"<", "<<<", "<&", ">", ">>", ">|", ">&", "&>", "&>>"}
_SEPARATORS = {
    *(";", "&", "&&", "||", "|", "|&", "!", "(", ")", "{", "}", "$(", "<(", ">(", ";;", ";&"),
    *("if", "then", "elif", "else", "fi", "while", "until", "do", "done", "case", "in", "esac"),
}
_CHUNK_BYTES = 512

Word = list[Node]


class Command(NamedTuple):
    """Holds one simple command or block, and the operator that follows it, such as `|`."""

    words: list[Word]
    redirections: list[tuple[str, Word]]
    blocks: list[Node]
    ending: str = ""


def _load_grammar() -> Language:
    """Load the compiled grammar alone, because importing its package takes ten times as long."""
    package = PathFinder.find_spec("tree_sitter_bash", sys.path)
    folders = package.submodule_search_locations if package else None
    spec = PathFinder.find_spec("tree_sitter_bash._binding", folders or [])
    if spec and isinstance(spec.loader, ExtensionFileLoader):
        module = spec.loader.create_module(spec)
        spec.loader.exec_module(module)
    else:
        module = import_module("tree_sitter_bash")
    return Language(module.language())


_BASH = _load_grammar()


def parse(source: bytes, limits: Limits) -> Node:
    """Return the syntax tree of respelled code. Code with syntax errors still has a tree."""
    if len(source) > MAX_CODE_BYTES:
        raise PastLimit(f"it has more than {MAX_CODE_BYTES:,} bytes outside heredocs")

    def read(offset: int, _: object) -> bytes:
        # Some broken code takes quadratic time. Ending the input early stops the parser.
        return b"" if limits.is_out_of_time() else source[offset : offset + _CHUNK_BYTES]

    tree = Parser(_BASH).parse(source if len(source) <= _CHUNK_BYTES else read)
    limits.check()
    return tree.root_node


def commands(nodes: Sequence[Node], source: bytes) -> Iterator[Command]:
    """Yield the commands that these nodes hold. A block is yielded whole."""
    command, end, descriptor = Command([], [], []), 0, ""
    word: Word | None = None
    for node in _flatten(nodes):
        kind, gap = node.type, source[end : node.start_byte] if end else b""
        end = node.end_byte
        if kind in _SEPARATORS or b"\n" in gap:
            if any(command):
                yield command._replace(ending=kind if kind in _SEPARATORS else "")
            command, word = Command([], [], []), None
        if kind == "file_descriptor":
            descriptor = source[node.start_byte : end].decode(errors="replace")
        elif kind in _REDIRECTIONS:
            word = []
            command.redirections.append((descriptor + kind, word))
            descriptor = ""
        elif kind in _BLOCKS:
            command.blocks.append(node)
        elif kind not in _SEPARATORS:
            if word is None or (word and gap):
                word = []
                command.words.append(word)
            word.append(node)
    if any(command):
        yield command


def _flatten(nodes: Sequence[Node]) -> Iterator[Node]:
    waiting = list(reversed(nodes))
    while waiting:
        node = waiting.pop()
        if node.type in _FLATTENED:
            waiting += reversed(node.children)
        elif node.type != "comment" and not node.is_missing:
            yield node
