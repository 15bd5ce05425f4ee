"""The shell commands through which hosts call Forge: how they are written, and recognised."""

import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

PROGRAM = "forge-budget"
NAMES = ("forge", PROGRAM)

#: No more of a command is parsed, since the time for that grows faster than its length.
_MAX_COMMAND = 16 * 1024
#: One word of a shell command, as `shlex.quote` writes it. It never backtracks.
_WORD = r"""(?:"'"|'[^']*'|[^\s'=;&|])++"""
_FORGE = rf"{_WORD}(( -P)? -m forge)?"
_NOT_INSTALLED = (
    "forge-budget is not installed, so the spend budget of this project is not enforced"
)


def calls_forge(command: str, host: str) -> bool:
    """Return whether a command runs Forge for a host, in any way."""
    return bool(re.search(rf"forge(-budget)?(\.exe)?['\"]? hooks run {host}\b", command))


def is_own(command: str, host: str) -> bool:
    """Return whether a command only calls Forge, so that replacing it loses nothing."""
    call = rf"{_FORGE} hooks run {host}( \|\| exit [12])?"
    committed = rf"if command -v {PROGRAM} [^;]*; then {call}; else echo [^;]*; echo [^;]*; fi"
    direct = rf"{_WORD} -SP {_WORD} {host} \|\| exit [12]"
    shape = rf"{call}|{committed}|if \[ -f {_WORD} \]; then {direct}; else {call}; fi"
    return calls_forge(command, host) and bool(re.fullmatch(shape, command.strip()))


def is_strict(commands: Iterable[str], host: str) -> bool:
    """Return whether some commands stop a teammate who has not installed Forge."""
    return hook_command(host, "project", gates=True, strict=True, warns=False) in commands


def programs_of(commands: Iterable[str]) -> list[str]:
    """Return the programs that some hook commands start as Forge."""
    programs = set()
    for command in set(commands):
        with suppress(ValueError):  # A person may have written the command.
            words = [word for word in shlex.split(command[:_MAX_COMMAND]) if word != "-P"]
            start = words.index("hooks") - 1
            is_module = start > 1 and words[start - 1] == "-m"
            programs.add(words[start - 2] if is_module else words[start])
    return sorted(programs)


def hook_command(host: str, scope: str, *, gates: bool, strict: bool, warns: bool) -> str:
    """Return the shell command for one hook. `gates` says that its event can stop an agent."""
    # To every host, exit 2 is an objection and exit 1 is none: so a crash closes only the gates.
    tail = f"hooks run {host} || exit {2 if gates else 1}"
    if scope != "project":
        return _by_quickest_way(tail)
    if strict:
        return f"{PROGRAM} {tail}"
    reply = json.dumps({"systemMessage": _NOT_INSTALLED} if warns else {})
    return (
        f"if command -v {PROGRAM} >/dev/null 2>&1; then {PROGRAM} {tail}; "
        f"else echo '{_NOT_INSTALLED}' >&2; echo '{reply}'; fi"
    )


def status_line_command(scope: str) -> str:
    """Return the shell command for the status line, which names Forge as the hooks do."""
    return f"{PROGRAM if scope == 'project' else _own_program()} statusline"


def is_own_status_line(command: str) -> bool:
    """Return whether a status line's command is one that `install` writes."""
    names_forge = re.search(rf"((^|/){PROGRAM}(\.exe)?'?| -m forge) statusline$", command)
    return bool(names_forge and re.fullmatch(rf"{_FORGE} statusline", command))


def _by_quickest_way(tail: str) -> str:
    """Return a command that starts the worker's client directly, where there is a worker."""
    program = _own_program()
    if not _can_start_directly():
        return f"{program} {tail}"
    launcher = shlex.quote(str(Path(__file__).parents[2] / "launch.py"))
    direct = f"{shlex.quote(sys.executable)} -SP {launcher} {tail.removeprefix('hooks run ')}"
    # The launcher's path holds Python's version, so an upgrade may move it.
    return f"if [ -f {launcher} ]; then {direct}; else {program} {tail}; fi"


def _can_start_directly() -> bool:
    """Return whether Python alone can run Forge. A wrapper, such as Nix's, may add libraries."""
    schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
    plain = [Path(sysconfig.get_path("scripts", scheme)).resolve() for scheme in schemes]
    script = _own_script()
    return sys.platform == "linux" and script is not None and Path(script).resolve().parent in plain


def _own_program() -> str:
    """Return Forge's full path, since a host started from an editor has another PATH."""
    script = _own_script()
    # Without -P, Python would run a `forge` folder of whatever repository the agent is in.
    return shlex.quote(script) if script else f"{shlex.quote(sys.executable)} -P -m forge"


def _own_script() -> str | None:
    folders = (os.path.dirname(os.path.abspath(sys.argv[0])), sysconfig.get_path("scripts"))
    return next(filter(None, (shutil.which(PROGRAM, path=folder) for folder in folders)), None)
