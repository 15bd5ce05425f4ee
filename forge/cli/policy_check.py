"""Validate forge.toml, every change's file and your personal policy. Exits 2 if any is broken.

Usage:
  forge policy check [FILE...]

Each FILE, as pre-commit names them, stands for every policy file of the project that it is in.

Example:
  forge policy check
"""

import os
from pathlib import Path

from forge.budget.opening import open_personal, project_config
from forge.cli.arguments import Arguments
from forge.cli.console import Console, Exit
from forge.core.errors import InputError
from forge.core.names import PROJECT_FILE
from forge.core.text import counted, printable
from forge.policy.audit import ambiguous_patterns, audit
from forge.project.roots import Project, find_project, project_around


def run(arguments: Arguments, console: Console) -> int:
    """Check every policy file of each project that is named."""
    here = find_project(console.context)
    named = [_project_of(Path(name), console) for name in arguments["file"]]
    valid = True
    for project in dict.fromkeys(named or [here]):
        place = "" if project == here else f"in {os.path.relpath(project.root)}: "
        config = project_config(project._replace(trusted=None), console.context)
        problems, remarks, change_files = audit(config, console.context.now())
        remarks += ambiguous_patterns(config)
        console.note(*[f"{place}{remark}" for remark in remarks])
        console.note(*[f"error: {place}{problem}" for problem in problems])
        checked = counted(change_files, "change file")
        if problems:
            valid = False
        elif project.project_file():
            console.out(printable(f"Valid: {place}{PROJECT_FILE} and {checked}"))
        else:
            console.out(printable(f"Valid: {place}{checked}"))
            console.note(f"{place}there is no {PROJECT_FILE}; write one with: forge init")
    personal = open_personal(here, console.context)
    if personal and not named:
        document = personal.config.document
        console.note(*(f"error: {problem}" for problem in document.problems))
        valid = valid and not document.problems
        if not document.problems:
            console.out(printable(f"Valid: your personal policy, {document.name}"))
    return Exit.OK if valid else Exit.BAD_INPUT


def _project_of(path: Path, console: Console) -> Project:
    if not os.path.lexists(path):
        raise InputError(f"there is no {path}. Check its name, or name no file to check them all")
    path = Path(os.path.realpath(path.parent), path.name)
    project = project_around(path if path.is_dir() else path.parent, console.context)
    config = project_config(project._replace(trusted=None), console.context)
    if path.is_file() and path not in (project.project_file(), *config.change_files()):
        console.note(f"{path} is not a file that Forge reads, so it was not checked")
    return project
