"""The command line: finds the command, and is the one place where errors become exit codes."""

import gc
import io
import sys
from collections.abc import Sequence
from importlib import import_module

from forge import __version__
from forge.cli.console import Console, Exit
from forge.core.context import Attempt, Context
from forge.core.errors import InputError, PolicyError
from forge.core.text import near_miss, shown
from forge.worker.client import Call

#: The commands, under the headings of `forge --help`. Each has a module that is named after it,
#: holds its help as its docstring, and has a `run`.
GROUPS = {
    "Start here": {
        "init": "write a first policy, for you (--global) or for this project",
        "budget status": "see where you stand against your ceilings",
        "budget grant": "let a stopped agent spend some more",
        "budget report": "break down what was spent",
        "doctor": "check that agents are really stopped",
    },
    "Set ceilings": {
        "policy show": "show each value and its source",
        "policy set": "change a ceiling",
        "policy check": "validate every policy file",
        "policy diff": "compare the policy with that of a git ref",
        "pause": "suspend your personal ceilings for a while",
    },
    "Count spend": {
        "budget run": "run an agent under the budget",
        "budget record": "add spend to a change, then judge it",
        "budget check": "judge a change without writing",
        "budget import": "count a host's existing logs",
        "timeline": "list events",
        "statusline": "print the tightest ceilings on one line",
    },
    "Correct it": {
        "budget void": "undo one wrong record or grant",
        "budget reset": "zero a change's ledger, keeping its history",
        "budget close": "end a change, or all whose branches are finished",
    },
    "Run an organisation": {
        "org set": "store the policy that spans all projects",
        "org show": "print it, with who set it and when",
        "org roles": "print the SQL that makes its two roles",
    },
    "Connect agents": {
        "hooks install": "connect an agent host, such as claude",
        "hooks uninstall": "disconnect a host",
        "uninstall": "take Forge out of every host, before you remove it",
        "hooks run": "answer a host's hook (the host calls this)",
        "worker start": "start the process that makes hooks quick",
        "worker stop": "stop it",
        "worker status": "show whether it is running",
    },
}
COMMANDS = [command for group in GROUPS.values() for command in group]
#: These also work without the word `budget`.
SHORT_FORMS = ("status", "report", "grant")


def script(call: Call | None = None) -> int:
    """Run the command line in a process that does nothing else, or finish a client's call."""
    # Collecting garbage among freshly imported modules, and again at exit, only costs time.
    gc.set_threshold(200_000)
    status = execute(call.argv, _resuming(call)) if call else main()
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command for this process, and return its exit code."""
    console = Console(Context.of_process(), sys.stdin, sys.stdout)
    return execute(list(sys.argv[1:] if argv is None else argv), console)


def serve_as_worker(idle_seconds: float) -> int:
    """Be the worker, and run the command line for each of its callers."""
    from forge.worker.serving import Caller, serve

    def execute_for(caller: Caller) -> int:
        console = Console(caller.context, caller.stdin, caller.stdout, caller.await_reader)
        return execute(caller.argv, console)

    gc.set_threshold(20_000)  # One call makes fewer objects, so few calls pay for a collection.
    return serve(idle_seconds, execute_for)


def execute(argv: list[str], console: Console) -> int:
    """Run one command on a console, print its notes, and turn any failure into an exit code."""
    failure = None
    try:
        return _dispatch(argv, console)
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except Exception as error:
        failure = _error_line(error, console.context)
        return Exit.BAD_INPUT if isinstance(error, InputError | PolicyError) else Exit.NO_VERDICT
    finally:
        for note in console.context.notes:
            console.tell(note)
        if failure:
            console.tell(failure)


def _resuming(call: Call) -> Console:
    """Return the console on which this process goes on where the worker left off, if it began."""
    attempt = Attempt(call.id, is_repeat=call.was_sent)
    context = Context.of_process()._replace(deadline=call.deadline, attempt=attempt)
    stdin = sys.stdin if call.stdin is None else io.TextIOWrapper(io.BytesIO(call.stdin))
    return Console(context, stdin, None if call.has_replied else sys.stdout)


def _error_line(error: Exception, context: Context) -> str:
    from forge.budget.faults import explain

    cause = explain(error, context)
    notes = getattr(error, "__notes__", ())
    # A full stop after a command would be copied with it.
    ends_in_command = not notes and ": forge " in cause.rpartition(". ")[2]
    sentence = cause if cause.endswith((".", "?")) or ends_in_command else f"{cause}."
    return " ".join([f"error: {sentence}", *notes])


def _dispatch(argv: list[str], console: Console) -> int:
    if argv[:1] == ["help"]:
        argv = [*argv[1:], "--help"]
    if argv[:1] and argv[0] in SHORT_FORMS:
        argv = ["budget", *argv]
    if argv == ["--version"]:
        console.out(f"forge-budget {__version__}")
        return Exit.OK
    command = next((c for c in COMMANDS if argv[: c.count(" ") + 1] == c.split()), None)
    if command is None:
        return _overview(argv, console)
    from forge.cli.arguments import parse, wants_help

    module = import_module(f"forge.cli.{command.replace(' ', '_')}")
    usage, words = module.__doc__ or "", argv[len(command.split()) :]
    if wants_help(usage, words):
        console.out(usage.strip())
        return Exit.OK
    arguments = parse(usage, command, words)
    if arguments.get("policy_ref") is not None:  # The flag stands for the variable everywhere.
        env = {**console.context.env, "FORGE_POLICY_REF": arguments["policy_ref"]}
        console.context = console.context._replace(env=env)
    status: int = module.run(arguments, console)
    return status


def _overview(argv: list[str], console: Console) -> int:
    words = [word for word in argv if word not in ("-h", "--help")]
    group = [command for command in COMMANDS if not words or command.split()[:1] == words]
    if not group:
        typed = " ".join(words[:2] if len(words) > 1 and words[1][:1] != "-" else words[:1])
        close = near_miss(typed, COMMANDS, 0.5)
        hint = f" Did you mean '{close}'?" if close else ""
        raise InputError(f"there is no command {shown(typed)}.{hint} See: forge --help")
    if words == argv and words:
        raise InputError(f"'forge {words[0]}' needs a command: {', '.join(group)}")
    console.out("Spend ceilings that really stop AI coding agents.")
    for heading, commands in GROUPS.items():
        lines = [
            f"  forge {_shortest(each):<16} {commands[each]}" for each in commands if each in group
        ]
        if lines:
            console.out("\n".join([f"\n{heading}:", *lines]))
    console.out(
        "\nAdd --help to a command for its options and an example.\n"
        "forge --version names the release.\n"
        "Exit codes: 0 within budget, 1 over budget, 2 bad input,\n"
        "3 the budget could not be checked, 4 run's command failed."
    )
    return Exit.OK if argv else Exit.BAD_INPUT


def _shortest(command: str) -> str:
    short = command.removeprefix("budget ")
    return short if short in SHORT_FORMS else command
