"""Validate forge.toml and every change's policy file. Exits 2 if any is broken.

Usage:
  forge policy check [FILE...]

Each FILE, as pre-commit names them, stands for every policy file of the project that it is in.

Example:
  forge policy check
"""

import os
from pathlib import Path

from forge.cli import console
from forge.cli.arguments import Arguments
from forge.cli.console import Exit
from forge.core import clock
from forge.core.errors import InputError
from forge.core.names import PROJECT_FILE
from forge.core.text import counted, printable
from forge.policy.audit import audit
from forge.policy.config import load_config
from forge.project import Project, find_project, project_around


def run(arguments: Arguments, notes: list[str]) -> int:
    here = find_project()
    named = [_project_of(Path(name), notes) for name in arguments["file"]]
    valid = True
    for project in dict.fromkeys(named or [here]):
        place = "" if project == here else f"in {os.path.relpath(project.root)}: "
        problems, remarks, change_files = audit(load_config(project.policy_roots), clock.now())
        notes += [f"{place}{remark}" for remark in remarks]
        notes += [f"error: {place}{problem}" for problem in problems]
        checked = counted(change_files, "change file")
        if problems:
            valid = False
        elif project.project_file():
            console.out(printable(f"Valid: {place}{PROJECT_FILE} and {checked}"))
        else:
            console.out(printable(f"Valid: {place}{checked}"))
            notes.append(f"{place}there is no {PROJECT_FILE}; write one with: forge init")
    return Exit.OK if valid else Exit.BAD_INPUT


def _project_of(path: Path, notes: list[str]) -> Project:
    if not os.path.lexists(path):
        raise InputError(f"there is no {path}. Check its name, or name no file to check them all")
    path = Path(os.path.realpath(path.parent), path.name)
    project = project_around(path if path.is_dir() else path.parent)
    config = load_config(project.policy_roots)
    if path.is_file() and path not in (project.project_file(), *config.change_files()):
        notes.append(f"{path} is not a file that Forge reads, so it was not checked")
    return project
