"""Refuses an agent's plain attempts to lift its own budget. It is a fence, not a sandbox."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from glob import glob
from itertools import pairwise
from pathlib import Path

from forge.core.names import PROJECT_FILE
from forge.hosts import HOSTS
from forge.hosts.calls import ToolCall
from forge.policy.config import Config
from forge.store.local.folder import OWN_FILES

_FOR_PEOPLE = {("budget", "reset"), ("budget", "void"), ("policy", "set"), ("hooks", "uninstall")}
_SHELLS = {"sh", "bash", "zsh", "dash", "eval"}
_WRAPPERS = {"sudo", "env", "command", "exec", "nohup", "time", "xargs", "git", "then", "do", "{"}
_CHANGE_EVERY_FILE = {"rm", "rmdir", "unlink", "tee", "truncate", "shred", "checkout", "restore"}
_COPY_OR_MOVE = {"cp", "mv", "ln", "install", "rsync"}
_HOST_SETTINGS = re.compile(
    rf"/\.({'|'.join(HOSTS)})(/(settings[\w.]*\.json|hooks\.json|rules/forge-budget\.rules))?$"
)
_MAX_COMMAND_CHARACTERS = 20_000
_HEREDOC_BODY = re.compile(r"(<<-? *['\"]?(\w+)['\"]?[^\n]*)\n.*?(\n\s*\2(?=\n|\Z)|\Z)", re.DOTALL)


class Guard:
    def __init__(self, config: Config, cwd: str | None) -> None:
        self._config = config
        self._cwd = cwd or str(config.roots[0])

    def refusal(self, call: ToolCall) -> str | None:
        if any(map(self._is_protected, call.edits)) or self._forbids(call.command):
            return (
                "Refused by Forge: only a person may reset the budget, or change its policy, "
                "ledger or hooks. Go on without that, or ask the user to do it."
            )
        return None

    def _forbids(self, command: str, depth: int = 0) -> bool:
        for words in _simple_commands(command):
            program, arguments = _program(words)
            if _asks_forge_for_more(words):
                return True
            if program in _SHELLS and depth < 3:
                if any(self._forbids(script, depth + 1) for script in arguments):
                    return True
            elif program == "cd" and arguments:
                self._cwd = os.path.join(self._cwd, os.path.expanduser(arguments[-1]))
            if any(map(self._is_protected, _written_files(words, program, arguments, self._cwd))):
                return True
        return False

    def _is_protected(self, name: str) -> bool:
        path = os.path.realpath(os.path.join(self._cwd, os.path.expanduser(name)))
        if _HOST_SETTINGS.search(path.replace(os.sep, "/")):
            return True
        for root in self._config.roots:
            policies = os.path.normpath(root / self._config.settings.policy_dir)
            own = {str(root / PROJECT_FILE), str(root / ".forge"), policies} - {str(root)}
            if any(fnmatch(each, path) for each in own) or _is_store_file(path, root / ".forge"):
                return True
            if Path(path).is_relative_to(policies) and path.endswith((".toml", "*")):
                return True
        return False


def _is_store_file(path: str, folder: Path) -> bool:
    """Forge's own files and the folders that hold them. Other tools keep files there too."""
    if not Path(path).is_relative_to(folder):
        return False
    parts = Path(path).relative_to(folder).parts
    return any(
        all(
            fnmatch(part, own) or fnmatch(own.strip("*"), part)
            for part, own in zip(parts, pattern.strip("/").split("/"), strict=False)
        )
        for pattern in OWN_FILES
    )


def _simple_commands(command: str) -> Iterator[list[str]]:
    command = _HEREDOC_BODY.sub(r"\1", command.replace("\\\n", ""))[:_MAX_COMMAND_CHARACTERS]
    lexer = shlex.shlex(command, posix=True, punctuation_chars="();<>|&\n`")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        tokens = list(lexer)
    except ValueError:  # an unclosed quote
        tokens = command.split()
    words: list[str] = []
    for token in tokens:
        if token and not token.strip("();|&\n`"):
            yield words
            words = []
        else:
            words.append(token)
    yield words


def _program(words: Sequence[str]) -> tuple[str, Sequence[str]]:
    for position, word in enumerate(words):
        name = os.path.basename(word)
        if name not in _WRAPPERS and "=" not in word and not word.startswith("-"):
            return name, words[position + 1 :]
    return "", ()


def _asks_forge_for_more(words: Sequence[str]) -> bool:
    return any(
        os.path.basename(word) in ("forge", "forge-budget")
        and tuple(words[position + 1 : position + 3]) in _FOR_PEOPLE
        # Only straight after the command, since further on it could be an option's value.
        and not {"--help", "-h"} & set(words[position + 3 : position + 4])
        for position, word in enumerate(words)
    )


def _written_files(
    words: Sequence[str], program: str, arguments: Sequence[str], cwd: str
) -> list[str]:
    written = [name for sign, name in pairwise(words) if sign in (">", ">>", "&>", ">|")]
    end = next(
        (i for i, word in enumerate(arguments) if word[:1] in ("<", ">", "&")), len(arguments)
    )
    names = [word for word in arguments[:end] if not word.startswith("-")]
    letters = _option_letters(arguments)
    in_place = "i" in letters or any(word.startswith("--in-place") for word in arguments)
    if program == "checkout" and "b" in letters.lower():  # its words are branches
        return written
    if program in _CHANGE_EVERY_FILE or (program in ("sed", "perl") and in_place):
        return written + names
    if program == "clean":
        return written + _cleaned_ignored_files(arguments[:end])
    if program in _COPY_OR_MOVE and names:
        *sources, target = names
        written += sources if program == "mv" else []
        if not os.path.isdir(os.path.join(cwd, target)):
            return [*written, target]
        expanded = (n for s in sources for n in (glob(s, root_dir=cwd) if "*" in s else [s]))
        return written + [os.path.join(target, os.path.basename(name)) for name in expanded]
    return written


def _option_letters(arguments: Sequence[str]) -> str:
    """Not those of a value that is joined to its option, as in `-e/limit/p`."""
    return "".join(found[1] for word in arguments if (found := re.match(r"-([a-zA-Z]+)", word)))


def _cleaned_ignored_files(arguments: Sequence[str]) -> list[str]:
    """Where `git clean -x` would delete. What follows `-e` is spared, and is no place to clean."""
    takes_pattern = re.compile(r"-[a-df-zA-Z]*e|--exclude").fullmatch
    words = [word for before, word in pairwise(["", *arguments]) if not takes_pattern(before)]
    letters = _option_letters([word.partition("e")[0] for word in words])
    if "x" not in letters.lower() or "n" in letters or "--dry-run" in words:
        return []
    return [word for word in words if not word.startswith("-")] or [".forge"]
