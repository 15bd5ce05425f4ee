"""Compares the policy files of a work tree with those of a git ref, in every project."""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from forge.budget.opening import project_config
from forge.core.context import Context
from forge.core.errors import StoreError
from forge.core.names import PROJECT_FILE
from forge.core.text import storable
from forge.policy.audit import audit
from forge.policy.config import Config, refuse
from forge.policy.diff import Difference, differences
from forge.project.git import git_bytes
from forge.project.roots import Project


def review(project: Project, context: Context) -> list[Difference]:
    """Return what differs from the trusted ref in a project and in those inside it."""
    old, new = _both_policies(project, context)
    refuse(old.document.problems)
    refuse(audit(new, context.now()).problems)
    found = differences(old, new, _changes_with_files(project, old, new), context.now())
    has_budget = {Path(): old.has_settings}
    for folder in _inner_projects(project, context):
        inner = project._replace(root=project.root / folder)
        before, after = _both_policies(inner, context)
        has_budget[folder] = bool(before.document.content)
        own = list(_inner_differences(inner, before, after, context))
        if not has_budget[folder] and any(map(has_budget.get, folder.parents)):
            # Work in that folder leaves the budget around it, and starts from zero in its own.
            own = [Difference(PROJECT_FILE, "(the file)", "missing", "present", "added", True)]
        found += [each._replace(file=storable(f"{folder.as_posix()}/{each.file}")) for each in own]
    return sorted(found, key=lambda difference: not difference.looser)


def _both_policies(project: Project, context: Context) -> tuple[Config, Config]:
    """Return the ref's policy and this work tree's. No other worktree's files stand in."""
    alone = project._replace(main_root=project.root)
    return project_config(alone, context), project_config(alone._replace(trusted=None), context)


def _inner_differences(
    project: Project, old: Config, new: Config, context: Context
) -> Iterator[Difference]:
    # An inner project may be a test's data and broken on purpose, so only a new fault counts.
    if old.document.content != new.document.content and new.document.problems:
        yield Difference(PROJECT_FILE, "(the file)", "valid", "broken", "changed", True)
    changes = _changes_with_files(project, old, new)
    for change in changes:
        before, after = old.change_document(change), new.change_document(change)
        if after.problems and not before.problems:
            yield Difference(after.name, "(the file)", "valid", "broken", "changed", True)
    yield from differences(old, new, changes, context.now())


def _inner_projects(project: Project, context: Context) -> list[Path]:
    """Return each folder below a project's root that has a forge.toml, here or in the ref."""
    arguments = "ls-files", "-z", "--cached", "--others", "--exclude-standard"
    listing = git_bytes(context, project.root, *arguments, "--", f":(glob)*/**/{PROJECT_FILE}")
    if listing is None:
        raise StoreError(f"git could not list the files in {project.root}. Check with: git status")
    here = [name for name in map(Path, os.fsdecode(listing).split("\0")) if name.name]
    names = [name for name in here if os.path.lexists(project.root / name)]
    names += map(Path, _in_ref(project, "."))
    return sorted({name.parent for name in names if name.name == PROJECT_FILE} - {Path()})


def _changes_with_files(project: Project, old: Config, new: Config) -> list[str]:
    """Return the changes that have a policy file in the ref or in the work tree."""
    folder = project.root / new.settings.policy_dir
    names = {os.path.relpath(path, folder) for path in new.change_files()}
    names.update(_in_ref(project, old.settings.policy_dir))
    if "." in (posixpath.normpath(each.settings.policy_dir) for each in (old, new)):
        names.discard(PROJECT_FILE)
    stems = {storable(name.removesuffix(".toml")) for name in names}
    # A % in a file's name may be part of its change's name, or stand for another character.
    return sorted(stems | {storable(unquote(stem)) for stem in stems})


def _in_ref(project: Project, folder: str) -> list[str]:
    """Return the ref's policy files below one of a project's folders, as seen from that folder."""
    start = project.inside / folder
    paths = map(Path, project.trusted.contents if project.trusted else ())
    return [path.relative_to(start).as_posix() for path in paths if path.is_relative_to(start)]
