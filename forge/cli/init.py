"""Write a commented forge.toml with ceilings that suit a first user. It never overwrites.

Usage:
  forge init

Example:
  forge init
"""

from forge.cli.arguments import Arguments
from forge.cli.console import Console, Exit
from forge.core.errors import InputError
from forge.core.names import PROJECT_FILE
from forge.core.text import printable, storable
from forge.policy.writing import starter_file
from forge.project.roots import find_project


def run(arguments: Arguments, console: Console) -> int:
    """Write the first forge.toml, and say what to do next."""
    project = find_project(console.context)
    if existing := project.project_file():
        raise InputError(
            f"{existing} already exists, and was left as it is. "
            "See what it sets with: forge policy show"
        )
    default_branch = (
        project.worktree.default_branch(console.context) if project.worktree else "main"
    )
    path = project.root / PROJECT_FILE
    with open(path, "x", encoding="utf-8") as file:
        file.write(starter_file(storable(default_branch)))
    console.out(f"Wrote {printable(str(path))}")
    if project.worktree:
        console.out(
            f"Commit it: a branch that lacks it has no ceiling. The default branch, "
            f"{printable(default_branch)}, has only the session and daily ones."
        )
    console.out("Next, connect an agent: forge hooks install claude (or codex, or gemini)")
    return Exit.OK
