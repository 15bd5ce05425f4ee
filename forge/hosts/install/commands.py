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

from forge.hosts.base import Answer, HookCall
from forge.hosts.install.setup import Choices, Site

PROGRAM = "forge-budget"
NAMES = ("forge", PROGRAM)

#: No more of a command is parsed, since the time for that grows faster than its length.
_MAX_COMMAND = 16 * 1024
#: One word of a shell command, as `shlex.quote` writes it. It never backtracks.
_WORD = r"""(?:"'"|'[^']*'|[^\s'=;&|])++"""
_FORGE = rf"{_WORD}(( -P)? -m forge)?"
#: At these events, a committed hook warns a teammate who lacks Forge.
_PROMPTS = ("UserPromptSubmit", "BeforeAgent", "Prompt")
_UNLESS_MISSING = " || [ $? -gt 125 ]"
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
    direct = rf"{_WORD} -SP {_WORD} {host}( \|\| exit [12])?"
    start = rf"{call}|{committed}|if \[ -f {_WORD} \]; then {direct}; else {call}; fi"
    ending = rf" \|\| case \$\? in [\d|]+\) printf %s {_WORD};; \*\) exit [12];; esac"
    is_plain = re.fullmatch(rf"({start})({ending}|{re.escape(_UNLESS_MISSING)})?", command.strip())
    return calls_forge(command, host) and bool(is_plain)


def is_strict(commands: Iterable[str], host: str) -> bool:
    """Return whether some commands stop a teammate who has not installed Forge."""
    return any(re.match(rf"{PROGRAM} hooks run {host} \|\| (exit|case)", each) for each in commands)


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


def hook_command(site: Site, choices: Choices, event: str, without_forge: object) -> str:
    """Return the shell command for one hook.

    `without_forge` is its reply if Forge cannot start. It is empty where no agent can be stopped.
    """
    host = site.host.name
    if (host, event) == ("claude", "SessionEnd"):
        # `claude -p` shows a stop only as this hook's failure, with its command. Keep it short.
        return f"{_program(choices.scope)} hooks run {host}{_UNLESS_MISSING}"
    if choices.scope != "project":
        start = _by_quickest_way(host)
    elif choices.strict:
        start = f"{PROGRAM} hooks run {host}"
    else:
        warning = Answer(to_person=_NOT_INSTALLED if event in _PROMPTS else None)
        reply = json.dumps(_reply(site, event, warning))
        start = (
            f"if command -v {PROGRAM} >/dev/null 2>&1; then {PROGRAM} hooks run {host}; "
            f"else echo '{_NOT_INSTALLED}' >&2; echo '{reply}'; fi"
        )
    # The shell gives 126 or 127 for a missing program, and Python 1 or 2 for a missing file.
    # To every host, exit 2 is an objection and exit 1 is none: so a crash closes only the gates.
    return (
        f"{start} || case $? in 1|2|126|127) printf %s {shlex.quote(json.dumps(without_forge))};; "
        f"*) exit {2 if without_forge else 1};; esac"
    )


def stop_without_forge(site: Site, scope: str, event: str) -> object:
    """Return the reply that stops an agent, and says how to recover, if Forge cannot start."""
    return _reply(site, event, Answer(stop=how_to_recover(site, scope)))


def how_to_recover(site: Site, scope: str) -> str:
    """Return the sentence of a hook that cannot find Forge. A committed one names no machine."""
    path = site.paths[scope]
    if scope == "project":  # Its name begins at the host's folder, such as `.claude`.
        path = Path(*path.parts[max(i for i, name in enumerate(path.parts) if name[0] == ".") :])
    return (
        "Forge could not check the budget because it is missing or cannot start, "
        f"so install {PROGRAM} or remove its hooks from {path}"
    )


def bare_call(command: str, program: str, host: str) -> str:
    """Return the call of Forge in a command, with none of the text that others may have added."""
    own = _by_quickest_way(host)
    if command.startswith(f"{own} || "):
        return own
    return f"{shlex.quote(program)}{' -P -m forge' * (' -m forge ' in command)} hooks run {host}"


def _reply(site: Site, event: str, answer: Answer) -> object:
    call = HookCall(event, "", None, (), None, {}, gates_tool=event == site.host.tool_event)
    return site.host.reply(call, answer, site.context._replace(env={})).stdout


def status_line_command(scope: str) -> str:
    """Return the shell command for the status line, which names Forge as the hooks do."""
    return f"{_program(scope)} statusline"


def is_own_status_line(command: str) -> bool:
    """Return whether a status line's command is one that `install` writes."""
    names_forge = re.search(rf"((^|/){PROGRAM}(\.exe)?'?| -m forge) statusline$", command)
    return bool(names_forge and re.fullmatch(rf"{_FORGE} statusline", command))


def _program(scope: str) -> str:
    return PROGRAM if scope == "project" else _own_program()


def _by_quickest_way(host: str) -> str:
    """Return a command that starts the worker's client directly, where there is a worker."""
    call = f"{_own_program()} hooks run {host}"
    if not _can_start_directly():
        return call
    launcher = shlex.quote(str(Path(__file__).parents[2] / "launch.py"))
    direct = f"{shlex.quote(sys.executable)} -SP {launcher} {host}"
    # The launcher's path holds Python's version, so an upgrade may move it.
    return f"if [ -f {launcher} ]; then {direct}; else {call}; fi"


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
