"""Follows a script far enough to know each command's arguments, folder and input.

Nothing is run. Every branch and every loop is taken to run once, in the order of the text.
"""

import os
import re
from collections.abc import Callable, Sequence

from tree_sitter import Node

from forge.core.system import program_name
from forge.guard.calls import ProgramCall, Refused, Rule
from forge.guard.launchers import LAUNCHERS
from forge.guard.parsing import Command, Heredoc, Respeller, Word, commands, parse
from forge.guard.paths import UNKNOWN, Files, absolute
from forge.guard.windows import VERBS
from forge.guard.words import BETWEEN_ITEMS, Expander, unescape, unquote
from forge.guard.writers import WRITERS

_DECLARATIONS = {"export", "declare", "typeset", "local", "readonly"}
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=")
_FOLDER_STACK = "<pushd>"  # It is kept with the variables, so that a subshell gets its own.


class Shell:
    """Holds the state of one shell, and raises `Refused` at the first forbidden command.

    The current folder is the variable `PWD`. `texts` holds, by path, what the command has put
    into files and process substitutions so far.
    """

    def __init__(self, files: Files, variables: dict[str, str], texts: dict[str, str]) -> None:
        self._files = files
        self._limits = files.limits
        self._variables = variables
        self._texts = texts
        self._source = b""
        self._heredocs: dict[str, Heredoc] = {}

    def run_script(self, script: str, stdin: str) -> str:
        """Check shell text, and return what it would print as far as that is known."""
        self._limits.check(len(script))
        heredocs: dict[str, Heredoc] = {}
        code = Respeller(script.replace("\0", ""), self._limits, heredocs).code()
        shell = self._reading(code, heredocs)
        return shell._run_nodes([parse(shell._source, self._limits)], stdin)

    def _reading(self, code: str, heredocs: dict[str, Heredoc]) -> "Shell":
        """Return this same shell, variables and all, reading another text."""
        shell = Shell(self._files, self._variables, self._texts)
        shell._source, shell._heredocs = code.encode(errors="replace"), heredocs
        return shell

    def _subshell(self, /, **variables: str) -> "Shell":
        shell = Shell(self._files, {**self._variables, **variables}, self._texts)
        shell._source, shell._heredocs = self._source, self._heredocs
        return shell

    @property
    def _words(self) -> Expander:
        return Expander(self._source, self._variables, self._substitute, self._limits)

    def _path(self, name: str) -> str:
        return absolute(self._variables["PWD"], name)

    def _run_nodes(self, nodes: Sequence[Node], stdin: str) -> str:
        printed, length = [], 0
        piped: str | None = None
        with self._limits:
            for command in commands(nodes, self._source):
                pipes = command.ending in ("|", "|&")
                is_apart = pipes or piped is not None or command.ending == "&"
                shell = self._subshell() if is_apart else self
                output = shell._run_command(command, stdin if piped is None else piped)
                piped = output if pipes else None
                if not pipes:
                    printed.append(output)
                    length += len(output)
                self._limits.check(length)
        return "".join(printed)

    def _run_command(self, command: Command, stdin: str) -> str:
        stdin, stdout = self._redirect(command.redirections, stdin)
        fields: list[str] = []
        assigned: dict[str, str] = {}
        for word in command.words:
            start = word[0].start_byte
            is_assignment = _ASSIGNMENT.match(self._words.written(start, word[-1].end_byte))
            if is_assignment and (not fields or fields[0] in _DECLARATIONS):
                name, _, value = self._words.text(word).partition("=")
                before = self._variables.get(name[:-1], "") if name.endswith("+") else ""
                assigned[name.rstrip("+")] = before + value
            else:
                fields += self._words.fields(word)
        if not fields or fields[0] in _DECLARATIONS:
            self._variables.update(assigned)
            output = ""
        else:
            # The globs of a program without a rule do not matter, and can be slow to expand.
            words = self._glob(fields) if self._rule(unquote(fields[0])) else [UNKNOWN]
            shell = self._subshell(**assigned) if assigned and fields[0] != "read" else self
            output = shell._run(words, stdin)
        output += "".join(self._run_block(block, stdin) for block in command.blocks)
        if stdout is None:
            return output
        if UNKNOWN not in stdout:
            self._texts[stdout] = output
        return ""

    def _glob(self, fields: Sequence[str]) -> list[str]:
        words = self._words
        return [name for field in fields for name in words.glob(field)]

    def _redirect(self, redirections: list[tuple[str, Word]], stdin: str) -> tuple[str, str | None]:
        """Check the redirections, and return the command's input and the file for its output."""
        stdout = None
        for operator, word in redirections:
            if operator.endswith("<<<"):
                stdin = self._words.text(word) + "\n"
                continue
            for name in self._glob(self._words.fields(word)):
                if name in self._heredocs:
                    stdin = self._expand_heredoc(self._heredocs[name])
                elif "<" in operator:
                    stdin = self._texts.get(self._path(name), UNKNOWN)
                elif not (operator.endswith("&") and name.isdigit()):
                    if self._files.is_written_through(self._path(name)):
                        raise Refused
                    stdout = stdout if operator.startswith("2") else self._path(name)
        return stdin, stdout

    def _expand_heredoc(self, heredoc: Heredoc) -> str:
        if not heredoc.expands or not ("$" in heredoc.body or "`" in heredoc.body):
            return heredoc.body
        heredocs: dict[str, Heredoc] = {}
        parts = Respeller(heredoc.body, self._limits, heredocs).body_parts()
        values = {}
        for code in dict.fromkeys(parts[1::2]):
            if code[2:-1].isidentifier() and code[1] == "{":
                values[code] = self._variables.get(code[2:-1], UNKNOWN)
            else:
                shell = self._subshell()._reading(f'echo -n "{code}"', heredocs)
                values[code] = shell._run_nodes([parse(shell._source, self._limits)], "")
        parts[1::2] = [values[code] for code in parts[1::2]]
        self._limits.check(sum(map(len, parts)))
        return "".join(parts)

    def _substitute(self, node: Node) -> str:
        output = self._subshell()._run_nodes(node.children, UNKNOWN)
        if node.type == "command_substitution":
            return output.rstrip("\n") or UNKNOWN
        name = f"/dev/fd/{len(self._texts) + 10}"
        self._texts[name] = output
        return name

    def _run_block(self, block: Node, stdin: str) -> str:
        if block.type in ("subshell", "function_definition"):
            return self._subshell()._run_nodes(block.children, stdin)
        variable = block.child_by_field_name("variable")
        if block.type != "for_statement" or not variable:
            return self._run_nodes(block.children, stdin)
        # The values are expanded only to check the commands in them.
        for value in block.children_by_field_name("value"):
            self._words.text([value])
        self._variables[self._words.text([variable])] = UNKNOWN
        return self._run_nodes(block.children_by_field_name("body"), stdin)

    def _rule(self, program: str) -> Rule | None:
        # A version is no part of the name, as in `python3.12` or `uvx forge-budget@latest`.
        name = program_name(program).lower().partition("@")[0].partition("==")[0]
        name = "python" if name.rstrip("0123456789.") in ("python", "pypy", "py") else name
        if name in _BUILT_IN:
            return lambda call: _BUILT_IN[name](self, call)
        if "/" in program and self._path(program.removeprefix("./")) in self._texts:
            script = self._texts[self._path(program.removeprefix("./"))]
            if script.partition("\n")[0].endswith("sh"):
                return lambda call: self._subshell().run_script(script, call.stdin)
        return _RULES.get(name)

    def _run(self, words: Sequence[str], stdin: str) -> str:
        def run_child(child: Sequence[str], cwd: str) -> str:
            shell = self._subshell(PWD=cwd)
            rest = list(child)
            while rest and _ASSIGNMENT.match(rest[0]) and "==" not in rest[0]:  # As after `env`.
                name, _, value = rest.pop(0).partition("=")
                shell._variables[name] = value
            is_in_this_shell = words[0] in ("builtin", "command", "time")
            return (self if is_in_this_shell else shell)._run(rest, stdin)

        rule = self._rule(words[0]) if words else None
        if not rule:
            return UNKNOWN
        with self._limits:
            output = rule(
                ProgramCall(words[1:], self._variables["PWD"], stdin, self._files, run_child)
            )
        return UNKNOWN if output is None else output

    def _cd(self, call: ProgramCall) -> str:
        name = (call.arguments().operands or [self._variables.get("HOME", UNKNOWN)])[0]
        name = self._variables.get("OLDPWD", UNKNOWN) if name == "-" else name
        self._variables.update(OLDPWD=call.cwd, PWD=os.path.normpath(call.path(name or ".")))
        return ""

    def _pushd(self, call: ProgramCall) -> str:
        stack = self._variables.get(_FOLDER_STACK, "")
        self._variables[_FOLDER_STACK] = stack + BETWEEN_ITEMS + call.cwd
        return self._cd(call)

    def _popd(self, call: ProgramCall) -> str:
        stack, _, folder = self._variables.get(_FOLDER_STACK, "").rpartition(BETWEEN_ITEMS)
        self._variables[_FOLDER_STACK] = stack
        return self._cd(call._replace(words=[folder]))

    def _forget(self, call: ProgramCall) -> str:
        self._variables.update(dict.fromkeys(set(call.arguments().operands) - {"PWD"}, UNKNOWN))
        return ""

    def _eval(self, call: ProgramCall) -> str:
        return self.run_script(" ".join(call.words), call.stdin)

    def _source_file(self, call: ProgramCall) -> str:
        name = call.words[0] if call.words else ""
        is_stdin = name in ("-", "/dev/stdin")
        script = call.stdin if is_stdin else self._texts.get(call.path(name.removeprefix("./")))
        return self.run_script(script, UNKNOWN) if script else UNKNOWN

    def _sh(self, call: ProgramCall) -> str:
        given = call.arguments("-o -O --rcfile --init-file", options_first=True)
        if given.has("-n"):
            return ""
        first, *rest = given.operands if given.operands and not given.has("-s") else ["-"]
        values = rest if given.has("-c") else [first, *rest]
        positional = {str(number): value for number, value in enumerate(values[:10])}
        shell = self._subshell(**positional, **{"@": BETWEEN_ITEMS.join(values[1:])})
        if given.has("-c"):
            return shell.run_script(first, call.stdin)
        return shell._source_file(call._replace(words=[first]))


def _echo(call: ProgramCall) -> str:
    words = list(call.words)
    flags = words.pop(0) if words and words[0] in ("-n", "-e", "-en", "-ne") else ""
    text = " ".join(words)
    return (unescape(text) if "e" in flags else text) + ("" if "n" in flags else "\n")


_RULES: dict[str, Rule] = {
    **WRITERS,
    **LAUNCHERS,
    **VERBS,
    # What these print can become another command, or its arguments.
    "echo": _echo,
    "cat": lambda call: call.stdin if call.arguments().operands in ([], ["-"]) else None,
    "pwd": lambda call: call.cwd,
    "which": lambda call: "".join(call.arguments().operands[-1:]),
}
_BUILT_IN: dict[str, Callable[[Shell, ProgramCall], str]] = {
    **dict.fromkeys(("cd", "chdir", "set-location", "sl"), Shell._cd),
    **dict.fromkeys(("pushd", "push-location"), Shell._pushd),
    **dict.fromkeys(("popd", "pop-location"), Shell._popd),
    "unset": Shell._forget,
    "read": Shell._forget,
    "eval": Shell._eval,
    "source": Shell._source_file,
    ".": Shell._source_file,
    **dict.fromkeys(("sh", "bash", "zsh", "dash", "ksh", "ash", "fish"), Shell._sh),
}
