"""Print the SQL that makes the roles forge_spender and forge_approver.

Usage:
  forge org roles

A spender records spend and corrects its own responses. An approver also grants, resets, voids,
closes and sets the organisation's policy. Run the SQL once the schema exists, and then make each
person's login a member of one role.

Example:
  forge org roles | psql "$FORGE_STORE_URL"
"""

from importlib.resources import files

from forge.cli.arguments import Arguments
from forge.cli.console import Console, Exit


def run(arguments: Arguments, console: Console) -> int:
    """Print the script. It needs neither a server nor its driver."""
    console.out(files("forge.store").joinpath("postgres/roles.sql").read_text("utf-8").rstrip())
    return Exit.OK
