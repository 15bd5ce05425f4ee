"""Parses shell code with tree-sitter, and lists the commands in it in the order they run.

Syntax that the parser misreads is first respelled as syntax that means the same. The parser loses
its place in many valid heredocs, such as `cat <<EOF > a | b`, and is slow in long ones. So their
bodies are taken out, and `<<EOF` becomes a plain redirection from a numbered name. It also misreads
`$a/$b/c`, backticks and some backslashes.
"""

import re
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

_IN_TEXT = r"""\\.|`(?:[^`\\]|\\.)*+`|\$\(|\$\{[^{}$`"'\n]*+\}|\$\$|\$[A-Za-z_]\w*|\$[0-9@*]"""
_IN_CODE = r"""|\$'(?:[^'\\]|\\.)*+'?|'[^']*+'?|\$?"|[()\n]|(?<![^\s;&|(])#[^\n]*|<<+|<>|\|\|?"""
_TEXT = re.compile(_IN_TEXT + '|"', re.DOTALL | re.ASCII)
_CODE = re.compile(_IN_TEXT + _IN_CODE, re.DOTALL | re.ASCII)
_DELIMITER = r"""(-?)[ \t]*+((?:'[^'\n]*'|"[^"\n]*"|\\.|[^\s;&|<>()'"\\])++)"""

Word = list[Node]


class Command(NamedTuple):
    """Holds one simple command or block, and the operator that follows it, such as `|`."""

    words: list[Word]
    redirections: list[tuple[str, Word]]
    blocks: list[Node]
    ending: str = ""


def _load_grammar() -> Language:
    """Load the compiled grammar alone, because its package adds 9 ms to a hook with no worker."""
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


class Heredoc(NamedTuple):
    """Holds the body of a heredoc, and says whether the shell expands what is in it."""

    body: str
    expands: bool


class Respeller:
    """Reads through one text, and collects the heredocs that it takes out."""

    def __init__(self, text: str, limits: Limits, heredocs: dict[str, Heredoc]) -> None:
        self._text = text
        self._limits = limits
        self._heredocs = heredocs
        self._position = 0
        self._awaited: list[tuple[str, str, bool]] = []

    def code(self, *, in_brackets: bool = False, is_arithmetic: bool = False) -> str:
        """Return the respelled code up to the end of the text, or through the closing bracket."""
        parts: list[str] = []
        with self._limits:
            while token := self._next(_CODE, parts):
                if token == ")" and in_brackets:
                    return "".join(parts) + ")"
                if token == "|":
                    self._limits.count_pipe()
                parts.append(self._respell_in_code(token, is_arithmetic))
        return "".join(parts)

    def body_parts(self) -> list[str]:
        """Split a heredoc's body into plain text and respelled expansions, which alternate."""
        parts: list[str] = []
        plain: list[str] = []
        while token := self._next(_TEXT, plain):
            if token[0] in "$`":
                parts += ["".join(plain), self._respell_expansion(token)]
                plain.clear()
            elif token != "\\\n":
                plain.append(token[1] if token in ("\\$", "\\`", "\\\\") else token)
        return [*parts, "".join(plain)]

    def _next(self, tokens: re.Pattern[str], passed: list[str]) -> str:
        self._limits.check()
        found = tokens.search(self._text, self._position)
        passed.append(self._text[self._position : found.start() if found else None])
        self._position = found.end() if found else len(self._text)
        return found[0] if found else ""

    def _respell_in_code(self, token: str, is_arithmetic: bool) -> str:
        if token == "\\\n" or token[0] == "#":
            return ""
        if token[0] == "\\":
            return '"\'"' if token[1] == "'" else f"'{token[1]}'"
        if token in ('"', '$"'):
            return self._quoted()
        if token == "' '":  # In a pattern of `case`, the parser loses one of these quotes.
            return '" "'
        if token == "(":
            return "(" + self._bracketed(is_arithmetic)
        if token == "\n":
            self._take_bodies()
        if token == "<<":
            return "+" if is_arithmetic else self._start_heredoc()
        if token[0] == "<":
            return {"<>": ">>", "<<<": "<<<"}.get(token, " ")
        return self._respell_expansion(token)

    def _respell_expansion(self, token: str) -> str:
        if token == "$(":
            return "$(" + self._bracketed(False)
        if token[0] == "`":
            inner = re.sub(r"\\([`$\\])", r"\1", token[1:-1])
            return f"$( {Respeller(inner, self._limits, self._heredocs).code()} )"
        if token[0] == "$" and token[1] not in "{'$":
            return f"${{{token[1:]}}}"
        return token

    def _bracketed(self, is_arithmetic: bool) -> str:
        is_arithmetic = is_arithmetic or self._text.startswith("(", self._position)
        return self.code(in_brackets=True, is_arithmetic=is_arithmetic)

    def _quoted(self) -> str:
        parts = ['"']
        while (token := self._next(_TEXT, parts)) not in ('"', ""):
            if token != "\\\n":
                parts.append(self._respell_expansion(token))
        return "".join(parts) + '"'

    def _start_heredoc(self) -> str:
        found = re.compile(_DELIMITER).match(self._text, self._position)
        if not found:
            return " "
        self._position = found.end()
        name = f"/dev/heredoc/{len(self._heredocs)}"
        delimiter = re.sub(r"""['"\\]""", "", found[2])
        self._heredocs[name] = Heredoc("", expands=delimiter == found[2])
        # Of several heredocs in a row, only the last is the command's input.
        is_overridden = self._text[self._position : self._position + 4].lstrip(" ")[:2] == "<<"
        self._awaited.append((name, delimiter, bool(found[1])))
        return " " if is_overridden else f"<{name} "

    def _take_bodies(self) -> None:
        for name, delimiter, strips_tabs in self._awaited:
            lines = []
            while self._position < len(self._text):
                start = self._position
                self._position = self._text.find("\n", start) + 1 or len(self._text)
                line = self._text[start : self._position]
                line = line.lstrip("\t") if strips_tabs else line
                if line.startswith(delimiter):
                    rest = line[len(delimiter) :]
                    if rest in ("", "\n", ")", ")\n") or rest.startswith(')"'):
                        self._position -= len(rest) if rest != "\n" else 0
                        break
                lines.append(line)
            self._heredocs[name] = self._heredocs[name]._replace(body="".join(lines))
        self._awaited.clear()
