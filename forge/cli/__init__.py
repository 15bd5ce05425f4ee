"""The command line: finds the command, and is the one place where errors become exit codes."""

import gc
import sys
from collections.abc import Sequence
from importlib import import_module

from forge import __version__
from forge.cli import console
from forge.cli.console import Exit
from forge.core.errors import InputError, PolicyError, describe
from forge.core.text import nearest, shown

#: Each command's module is named after it, holds its help as its docstring, and has a `run`.
COMMANDS = {
    "init": "write a forge.toml that suits a first user",
    "budget record": "add spend to a change, then judge it",
    "budget check": "judge a change without writing",
    "budget reset": "zero a change's ledger, keeping its history",
    "budget void": "undo one wrong record",
    "budget status": "show every change against its ceilings",
    "budget report": "break down what was spent",
    "budget import": "count a host's existing logs",
    "budget run": "run an agent under the budget",
    "policy show": "show each value and its source",
    "policy check": "validate every policy file",
    "policy set": "write a change's override",
    "timeline": "list events",
    "hooks install": "connect claude, codex or gemini",
    "hooks uninstall": "disconnect a host",
    "hooks run": "answer a host's hook (the host calls this)",
    "doctor": "check that enforcement is really on",
}


def script() -> int:
    """The entry point of a process that does nothing else."""
    # Collecting garbage among freshly imported modules, and again at exit, only costs time.
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    notes: list[str] = []
    try:
        console.prepare()
        return _dispatch(list(sys.argv[1:] if argv is None else argv), notes)
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except Exception as error:
        console.flush_notes(notes)
        sentence = cause if (cause := describe(error)).endswith((".", "?")) else f"{cause}."
        console.note(" ".join([f"error: {sentence}", *getattr(error, "__notes__", ())]))
        return Exit.BAD_INPUT if isinstance(error, InputError | PolicyError) else Exit.NO_VERDICT
    finally:
        console.flush_notes(notes)


def _dispatch(argv: list[str], notes: list[str]) -> int:
    if argv[:1] == ["help"]:
        argv = [*argv[1:], "--help"]
    if argv == ["--version"]:
        console.out(f"forge-budget {__version__}")
        return Exit.OK
    command = next((c for c in COMMANDS if argv[: c.count(" ") + 1] == c.split()), None)
    if command is None:
        return _overview(argv)
    from forge.cli.arguments import parse, wants_help

    module = import_module(f"forge.cli.{command.replace(' ', '_')}")
    usage, words = module.__doc__ or "", argv[len(command.split()) :]
    if wants_help(usage, words):
        console.out(usage.strip())
        return Exit.OK
    status: int = module.run(parse(usage, command, words), notes)
    return status


def _overview(argv: list[str]) -> int:
    words = [word for word in argv if word not in ("-h", "--help")]
    group = [command for command in COMMANDS if not words or command.split()[:1] == words]
    if not group:
        typed = " ".join(words[:2] if len(words) > 1 and words[1][:1] != "-" else words[:1])
        raise InputError(
            f"there is no command {shown(typed)}. Did you mean '{nearest(typed, COMMANDS)}'? "
            "See: forge --help"
        )
    if words == argv and words:
        raise InputError(f"'forge {words[0]}' needs a command: {', '.join(group)}")
    listing = "\n".join(f"  forge {command:<17} {COMMANDS[command]}" for command in group)
    console.out(
        f"Spend ceilings that really stop AI coding agents.\n\nUsage:\n{listing}\n\n"
        "Add --help to a command for its options and an example; forge --version names the "
        "release.\nExit codes: 0 within budget, 1 over budget, 2 bad input, 3 no verdict, "
        "4 run's command failed."
    )
    return Exit.OK if argv else Exit.BAD_INPUT
