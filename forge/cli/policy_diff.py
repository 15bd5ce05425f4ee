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

import os
import posixpath
from urllib.parse import unquote

from forge.budget.workspace import project_config
from forge.cli.arguments import Arguments
from forge.cli.common import format_of
from forge.cli.console import Console, Exit
from forge.core.names import PROJECT_FILE
from forge.core.text import counted, printable, storable
from forge.policy.audit import audit
from forge.policy.config import Config, refuse
from forge.policy.diff import differences
from forge.project.roots import Project, find_project
from forge.reports.tables import markdown_table, markdown_text, text_table

_HEADERS = ("file", "key", "before", "after", "effect", "looser")


def run(arguments: Arguments, console: Console) -> int:
    """Print each difference, with those that loosen the budget first."""
    style, ref = format_of(arguments, ("table", "json", "markdown")), arguments["ref"]
    context = console.context._replace(env={**console.context.env, "FORGE_POLICY_REF": ref})
    project = find_project(context)
    old, new = project_config(project), project_config(project._replace(trusted=None))
    refuse(old.document.problems)
    refuse(audit(new, context.now()).problems)
    found = differences(old, new, _changes_with_files(project, old, new), context)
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


def _changes_with_files(project: Project, old: Config, new: Config) -> list[str]:
    """Return the changes that have a policy file in the ref or in the work tree."""
    folder = posixpath.normpath(f"{project.inside.as_posix()}/{old.settings.policy_dir}")
    in_ref = project.trusted.contents if project.trusted else ()
    names = [posixpath.relpath(name, folder) for name in in_ref]
    names += [
        os.path.relpath(path, new.roots[0] / new.settings.policy_dir) for path in new.change_files()
    ]
    own = {name for name in names if not name.startswith("..") and name != PROJECT_FILE}
    return sorted(storable(unquote(name.removesuffix(".toml"))) for name in own)
