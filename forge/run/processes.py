"""Starts a command on any system, and finds the processes that belong to it."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import psutil

from forge.core import system
from forge.core.errors import InputError
from forge.core.text import shown


class Family:
    """A command and all that it has started. Outside Windows, that is its process group."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._seen: list[psutil.Process] = []
        with suppress(psutil.Error):  # It may have ended already.
            self._seen.append(psutil.Process(pid))

    def members(self) -> list[psutil.Process]:
        """Return the processes that are running, each parent before its children on Windows."""
        if not system.IS_WINDOWS:
            return [each for each in psutil.process_iter() if _group_of(each.pid) == self._pid]
        # Windows has no groups, so a process that has outlived its parent must be remembered.
        found: dict[psutil.Process, None] = {}
        for process in self._seen:
            with suppress(psutil.Error):
                if process not in found and process.is_running():
                    found |= dict.fromkeys([process, *process.children(recursive=True)])
        self._seen = list(found)
        return self._seen

    def first_words(self) -> list[str]:
        """Return each member's program and its first argument, since that may be a script."""
        words = []
        for process in self.members():
            with suppress(psutil.Error):
                words += process.cmdline()[:2]
        return words

    def kill(self) -> None:
        """End every member at once."""
        for process in self.members():
            with suppress(psutil.Error):
                process.kill()


def _group_of(pid: int) -> int | None:
    with suppress(OSError):
        return os.getpgid(pid)
    return None


def startable(command: Sequence[str], env: Mapping[str, str]) -> Sequence[str] | str:
    """Return a command as `Popen` needs it. By itself, Windows finds only `.exe` programs."""
    if not system.IS_WINDOWS:
        return command
    words = [os.path.normpath(system.to_start(command[0], env)), *command[1:]]
    if not words[0].lower().endswith((".cmd", ".bat")):
        return words
    if any("\n" in word or "\r" in word for word in words):
        raise InputError(
            f"{shown(words[0])} is a batch file, and Windows cannot give one an argument with a "
            "line break. Pipe that text into the command instead"
        )
    line = " ".join(map(_as_text_for_cmd, words))
    return f'"{env.get("COMSPEC", "cmd.exe")}" /d /e:on /v:off /s /c "{line}"'


def _as_text_for_cmd(word: str) -> str:
    if re.fullmatch(r"[\w./:\\-]+", word):
        return word
    quoted = re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", word)
    # An empty part of %cd% after each percent sign keeps cmd from finding a variable's name.
    return '"' + quoted.replace("%", "%%cd:~,%") + '"'
