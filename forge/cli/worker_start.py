"""Start the worker, which makes hooks, records and checks quick. The first hook does this too.

Usage:
  forge worker start [options]

Options:
  --idle SECONDS  End it after this long without a call. Default: 600.

Example:
  forge worker start --idle 3600
"""

from forge.cli.arguments import Arguments
from forge.cli.console import Console, Exit
from forge.core.amounts import parse_count
from forge.core.errors import InputError
from forge.worker import control


def run(arguments: Arguments, console: Console) -> int:
    """Start the worker unless it is running, and wait until it answers."""
    given = arguments["idle"]
    idle_seconds = control.IDLE_SECONDS if given is None else parse_count(given, "--idle")
    if not idle_seconds:
        raise InputError("--idle must be at least 1")
    console.out(f"The worker is running as process {control.start(idle_seconds)}.")
    return Exit.OK
