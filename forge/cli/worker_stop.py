"""Stop your workers, once they have finished their calls. Budgets are still enforced.

Usage:
  forge worker stop

The next hook starts a worker again, unless FORGE_WORKER=0 is set.

Example:
  forge worker stop
"""

from forge.cli.arguments import Arguments
from forge.cli.console import Console, Exit
from forge.core.text import counted
from forge.worker import control


def run(arguments: Arguments, console: Console) -> int:
    """Stop every worker of this user, and wait until they have ended."""
    stopped = control.stop()
    console.out(
        f"Stopped {counted(len(stopped), 'worker')}." if stopped else "No worker is running."
    )
    return Exit.OK
