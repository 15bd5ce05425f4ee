"""Show whether the worker is running. It exits 0 either way.

Usage:
  forge worker status [options]

Options:
  --json  Print one JSON object.

Example:
  forge worker status
"""

from forge.cli.arguments import Arguments
from forge.cli.console import Console, Exit
from forge.worker import control


def run(arguments: Arguments, console: Console) -> int:
    """Print the worker that calls from here would use, and any others of this user."""
    workers, why_off = control.running(), control.why_off()
    own = next((each.pid for each in workers if each.serves_here and not why_off), None)
    if arguments["json"]:
        listed = [{"pid": each.pid, "socket": each.socket} for each in workers]
        console.out_json({"pid": own, "off": why_off, "workers": listed})
        return Exit.OK
    if own:
        console.out(f"The worker is running as process {own}.")
    elif why_off:
        console.out(f"Calls from here use no worker, because {why_off}.")
    else:
        console.out("The worker is not running. The next hook starts it.")
    for worker in [each for each in workers if each.pid != own]:
        console.out(f"Process {worker.pid} serves another installation or environment of yours.")
    return Exit.OK
