"""Print the organisation's policy without its addresses, with who set it and when.

Usage:
  forge org show [options]

It works from any folder, for the database in FORGE_STORE_URL. For earlier versions, run:
forge timeline --org --event org.set --json

Options:
  --json  Print one JSON object.

Example:
  forge org show
"""

from forge.budget.opening import require_organisation
from forge.cli.arguments import Arguments
from forge.cli.console import Console, Exit
from forge.core import clock
from forge.core.errors import InputError
from forge.core.text import printable
from forge.policy.writing import without_addresses
from forge.project.roots import find_project


def run(arguments: Arguments, console: Console) -> int:
    """Print the stored policy."""
    budget = require_organisation(find_project(console.context), console.context)
    if not (stored := budget.organisation.policy()):
        raise InputError("this database has no organisation policy. Store one with: forge org set")
    text, zone = without_addresses(stored.text), budget.config.settings.timezone
    if arguments["json"]:
        console.out_json({"policy": text, "set_by": stored.set_by, "set_at": stored.set_at})
        return Exit.OK
    header = f"# Set by {stored.set_by} at {clock.local(stored.set_at, zone)} {zone}"
    console.use_utf8()
    console.out("\n".join(map(printable, [header, *text.expandtabs().splitlines()])))
    return Exit.OK
