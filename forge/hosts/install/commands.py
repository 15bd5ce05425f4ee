"""The shell commands through which hosts call Forge: how they are written, and recognised."""

import json
import os
import re
import shlex
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from forge.core import system
from forge.hosts.base import Answer, HookCall
from forge.hosts.install import shells
from forge.hosts.install.setup import Choices, Site
from forge.hosts.install.shells import NoShell, powershell_call, powershell_quote

PROGRAM = "forge-budget"
NAMES = ("forge", PROGRAM)
#: Where pipx, uv and Homebrew put Forge. A desktop app's PATH may have none of these.
USUAL_FOLDERS = ("~/.local/bin", "/opt/homebrew/bin", "/usr/local/bin")

#: No more of a command is parsed, since the time for that grows faster than its length.
_MAX_COMMAND = 16 * 1024
#: One word of a shell command, as `shlex.quote` writes it. It never backtracks.
_WORD = r"""(?:"'"|'[^']*'|[^\s'=;&|])++"""
_FORGE = rf"{_WORD}(( -P)? -m forge)?"
# Gemini would fill in a plain $PATH when it loads its settings.
_WIDEN_PATH = f"PATH=${{PATH%:}}:{':'.join(USUAL_FOLDERS)}; "
#: At these events, a committed hook warns a teammate who lacks Forge.
_PROMPTS = ("UserPromptSubmit", "BeforeAgent", "Prompt")
_UNLESS_MISSING = " || [ $? -gt 125 ]"
NOT_INSTALLED = "forge-budget is not installed, so the spend budget of this project is not enforced"


def calls_forge(command: str, host: str) -> bool:
    """Return whether a command runs Forge for a host, in any way."""
    return bool(re.search(rf"forge(-budget)?(?i:\.exe)?['\"]? hooks run {host}\b", command))


def is_own(command: str, host: str) -> bool:
    """Return whether a command only calls Forge, so that replacing it loses nothing."""
    call = rf"{_FORGE} hooks run {host}( \|\| exit [12])?"
    committed = rf"if command -v {PROGRAM} [^;]*; then {call}; else echo [^;]*; echo [^;]*; fi"
    direct = rf"{_WORD} -SP {_WORD} {host}( \|\| exit [12])?"
    start = rf"{call}|{committed}|if \[ -f {_WORD} \]; then {direct}; else {call}; fi"
    ending = rf" \|\| case \$\? in [\d|]+\) printf %s {_WORD};; \*\) exit [12];; esac"
    sh = rf"({start})({ending}|{re.escape(_UNLESS_MISSING)})?"
    is_plain = re.fullmatch(sh, _sh_part(command.strip())) and _has_own_powershell(command, host)
    return calls_forge(command, host) and bool(is_plain)


def _has_own_powershell(command: str, host: str) -> bool:
    """Return whether a command's part for PowerShell, if any, differs only in its quoted words."""
    text = re.sub(shells.POWERSHELL_WORD, "''", shells.parts(command.strip())[1])
    call = ["", "hooks", "run", host]
    own = ["", _powershell_at_end(call), *(_powershell_hook(call, "", "", n) for n in (1, 2))]
    return text.replace("'' -P -m forge ", "'' ") in own


def _sh_part(command: str) -> str:
    return shells.parts(command)[0].removeprefix(_WIDEN_PATH)


def looks_in_usual_folders(command: str) -> bool:
    """Return whether a command finds Forge in `USUAL_FOLDERS`, as well as on the PATH."""
    return _WIDEN_PATH in command and not system.IS_WINDOWS


def needs_sh(command: str) -> bool:
    """Return whether a command is one that Forge wrote for sh alone."""
    has_ending = re.search(r" \|\| (case|exit|\[) |; fi$", command)
    return bool(has_ending) and not shells.parts(command)[1]


def is_strict(commands: Iterable[str], host: str) -> bool:
    """Return whether some commands stop a teammate who has not installed Forge."""
    strict = rf"{PROGRAM} hooks run {host} \|\| (exit|case)"
    return any(re.match(strict, _sh_part(each)) for each in commands)


def programs_of(commands: Iterable[str]) -> list[str]:
    """Return the programs that some hook commands start as Forge."""
    programs = set()
    for command in set(commands):
        with suppress(ValueError):  # A person may have written the command.
            words = [word for word in shlex.split(_sh_part(command)[:_MAX_COMMAND]) if word != "-P"]
            start = words.index("hooks") - 1
            is_module = start > 1 and words[start - 1] == "-m"
            programs.add(words[start - 2] if is_module else words[start])
    return sorted(programs)


def hook_command(site: Site, choices: Choices, event: str, without_forge: object) -> str:
    """Return the shell command for one hook.

    `without_forge` is its reply if Forge cannot start. It is empty where no agent can be stopped.
    """
    host, is_committed = site.host.name, choices.scope == "project"
    call = hook_call(host, choices.scope).words
    if (host, event) == ("claude", "SessionEnd"):
        # `claude -p` shows a stop only as this hook's failure, with its command. Keep it short.
        return _for_scope(
            choices.scope, shlex.join(call) + _UNLESS_MISSING, _powershell_at_end(call)
        )
    start = shlex.join(call) if is_committed else _by_quickest_way(host)
    if_broken = if_missing = json.dumps(without_forge)
    if is_committed and not choices.strict:
        warning = Answer(to_person=NOT_INSTALLED if event in _PROMPTS else None)
        if_missing = json.dumps(_reply(site, event, warning))
        start = (
            f"if command -v {PROGRAM} >/dev/null 2>&1; then {start}; "
            f"else echo '{NOT_INSTALLED}' >&2; echo '{if_missing}'; fi"
        )
    # The shell gives 126 or 127 for a missing program, and Python 1 or 2 for a missing file.
    # To every host, exit 2 is an objection and exit 1 is none: so a crash closes only the gates.
    on_crash = 2 if without_forge else 1
    ending = (
        f"case $? in 1|2|126|127) printf %s {shlex.quote(if_broken)};; *) exit {on_crash};; esac"
    )
    powershell = _powershell_hook(call, if_missing, if_broken, on_crash)
    return _for_scope(choices.scope, f"{start} || {ending}", powershell)


def hook_call(host: str, scope: str) -> NoShell:
    """Return the call of Forge alone, for a host that can start it without a shell."""
    return NoShell.of([*_program(scope), "hooks", "run", host])


def _for_scope(scope: str, sh: str, powershell: str) -> str:
    """Return a command for every shell that may run it. A committed one may meet any."""
    if scope == "project":
        return shells.for_both(_WIDEN_PATH + sh, powershell)
    return shells.for_both(sh, powershell) if system.IS_WINDOWS else sh


def _powershell_hook(call: Sequence[str], if_missing: str, if_broken: str, on_crash: int) -> str:
    # A virtual environment on Windows gives 103 when the Python that it was made from has gone.
    return (
        f"try {{ {powershell_call(call)} }} catch {{ {powershell_quote(if_missing)}; exit 0 }}; "
        f"if ($LASTEXITCODE -in 1,2,103,127) {{ {powershell_quote(if_broken)} }} "
        f"elseif ($LASTEXITCODE) {{ exit {on_crash} }}; exit 0"
    )


def _powershell_at_end(call: Sequence[str]) -> str:
    return f"try {{ {powershell_call(call)} }} catch {{ exit 0 }}; exit $LASTEXITCODE"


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
    call = [program, *["-P", "-m", "forge"] * (" -m forge " in command), "hooks", "run", host]
    return shells.for_both(shlex.join(call), powershell_call(call))


def _reply(site: Site, event: str, answer: Answer) -> object:
    call = HookCall(event, "", None, (), None, {}, gates_tool=event == site.host.tool_event)
    return site.host.reply(call, answer, site.context._replace(env={})).stdout


def status_line_command(scope: str) -> str:
    """Return the shell command for the status line, which names Forge as the hooks do."""
    call = [*_program(scope), "statusline"]
    line = shlex.join(call)
    # With no quotes, it means the same to every shell.
    return (
        shells.for_both(line, powershell_call(call)) if system.IS_WINDOWS and "'" in line else line
    )


def is_own_status_line(command: str) -> bool:
    """Return whether a status line's command is one that `install` writes."""
    sh = _sh_part(command)
    names_forge = re.search(rf"((^|[/\\]){PROGRAM}(?i:\.exe)?'?| -m forge) statusline$", sh)
    return bool(names_forge and re.fullmatch(rf"{_FORGE} statusline", sh))


def _program(scope: str) -> list[str]:
    """Return the words that start Forge. Only a committed hook looks for it on the PATH."""
    if scope == "project":
        return [PROGRAM]
    script = _own_script()
    # Without -P, Python would run a `forge` folder of whatever repository the agent is in.
    return [Path(script or sys.executable).as_posix(), *([] if script else ["-P", "-m", "forge"])]


def _by_quickest_way(host: str) -> str:
    """Return a command that starts the worker's client directly, where there is a worker."""
    call = str(hook_call(host, "user"))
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


def _own_script() -> str | None:
    folders = (os.path.dirname(os.path.abspath(sys.argv[0])), sysconfig.get_path("scripts"))
    return system.which(PROGRAM, {"PATH": os.pathsep.join(folders)})
