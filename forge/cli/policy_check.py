"""Validate forge.toml and every change's policy file. Exits 2 if any is broken.

Usage:
  forge policy check [FILE...]

Naming files, as pre-commit does, changes nothing: all of them are checked.

Example:
  forge policy check
"""

from forge.cli import console
from forge.cli.arguments import Arguments
from forge.cli.console import Exit
from forge.core import clock
from forge.core.names import PROJECT_FILE
from forge.core.text import counted
from forge.policy.audit import audit
from forge.policy.config import load_config
from forge.project import find_project


def run(arguments: Arguments, notes: list[str]) -> int:
    project = find_project()
    config = load_config(project.policy_roots)
    problems, remarks, change_files = audit(config, clock.now())
    notes += remarks
    notes += [f"error: {problem}" for problem in problems]
    if problems:
        return Exit.BAD_INPUT
    if project.project_file():
        console.out(f"Valid: {PROJECT_FILE} and {counted(change_files, 'change file')}")
    else:
        console.out(f"Valid: {counted(change_files, 'change file')}")
        notes.append(f"there is no {PROJECT_FILE}; write one with: forge init")
    return Exit.OK
