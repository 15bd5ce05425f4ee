"""Refuses an agent's plain attempts to lift its own budget. It is a fence, not a sandbox."""

from collections.abc import Callable, Mapping, Sequence

from forge.core import system
from forge.guard.calls import Refused
from forge.guard.limits import Limits, PastLimit
from forge.guard.paths import Files, Protected, absolute, with_slashes

__all__ = ["Protected", "refusal"]

_FOR_PEOPLE = (
    "Refused by Forge: only a person may reset the budget, or change its policy, "
    "ledger or hooks. Go on without that, or ask the user to do it."
)
_UNCHECKED = (
    "Refused by Forge: it could not check that this command leaves the budget alone, because "
    "{reason}. Split it into simpler commands, or save it as a script and run that."
)


def refusal(
    protected: Callable[[], Protected],
    *,
    command: str,
    edits: Sequence[str],
    cwd: str,
    env: Mapping[str, str],
) -> str | None:
    """Return the message that refuses a tool call, or None if the call may go ahead.

    `command` is shell text, and `edits` are the files that an editing tool would write.
    `protected` is called only if the call writes something. This function runs no part of the
    command, never raises, and shares no state between calls.
    """
    files = Files(protected, Limits(), env)
    cwd = absolute("/", cwd)
    try:
        for name in edits:
            if with_slashes(name).startswith("~/"):
                name = system.home(env) + name[1:]
            if files.is_written_through(absolute(cwd, name)):
                return _FOR_PEOPLE
        if command:
            # Most tool calls have no command, and need not pay for loading the parser.
            from forge.guard.shell import Shell
            from forge.guard.windows import readings

            for text in readings(command) if system.IS_WINDOWS else [command]:
                variables = {"HOME": system.home(env), **env, "PWD": cwd}
                Shell(files, variables, {}).run_script(text, "")
    except Refused as refused:
        return f"{_FOR_PEOPLE} {refused}".strip()
    except PastLimit as limit:
        return _UNCHECKED.format(reason=limit)
    except Exception as error:  # A crashed hook would let the tool run, and nobody would know.
        return _UNCHECKED.format(reason=f"the guard failed with {type(error).__name__}")
    return None
