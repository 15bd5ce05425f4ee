"""List what the work tree's policy raises, lifts, lowers or reprices, compared with a git ref.

Usage:
  forge policy diff REF [options]

Options:
  --strict         Exit 2 if anything is looser than in the ref.
  --format FORMAT  table, json or markdown. Default: table.
  --json           The same as --format json.

Example:
  forge policy diff origin/main --strict
"""

from forge.budget.review import review
from forge.cli.arguments import Arguments
from forge.cli.common import format_of
from forge.cli.console import Console, Exit
from forge.core.text import counted, printable
from forge.project.roots import find_project
from forge.reports.tables import markdown_table, markdown_text, text_table

_HEADERS = ("file", "key", "before", "after", "effect", "looser")


def run(arguments: Arguments, console: Console) -> int:
    """Print each difference, with those that loosen the budget first."""
    style, ref = format_of(arguments, ("table", "json", "markdown")), arguments["ref"]
    context = console.context._replace(env={**console.context.env, "FORGE_POLICY_REF": ref})
    found = review(find_project(context), context)
    looser = sum(difference.looser for difference in found)
    rows = [(*difference[:5], "yes" if difference.looser else "no") for difference in found]
    if style == "json":
        console.out_json([difference._asdict() for difference in found])
    elif style == "markdown":
        console.use_utf8()
        body = markdown_table(_HEADERS, rows) if found else "Nothing differs."
        console.out(f"### Forge policy, compared with {markdown_text(ref)}\n\n{body}")
    else:
        console.out(
            text_table(_HEADERS, rows)
            if found
            else printable(f"The policy is the same as in {ref}.")
        )
    if looser and arguments["strict"]:
        console.note(f"error: the policy is looser than in {ref}, in {counted(looser, 'place')}")
        return Exit.BAD_INPUT
    return Exit.OK
