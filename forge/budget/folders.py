"""Decides in which folder a project keeps its spend."""

import os

from forge.core.context import Context
from forge.core.names import folder_name
from forge.core.text import checksum, storable
from forge.project.roots import Project
from forge.project.supplied import supplied_state
from forge.project.user import state_folder
from forge.store.local.folder import Folder


def project_folder(project: Project, context: Context) -> Folder:
    """Return where a project keeps its spend. That is `.forge/`, unless it came with a clone."""
    supplied, place = supplied_state(project.state_dir, context), project.backup(context)
    refuge = place.path if place else state_folder(context) / "projects" / project_key(project)
    on_lock = place.remember if place else None
    if not supplied.foreign:
        return Folder(
            supplied.path,
            context,
            backup=refuge if place or os.path.isdir(refuge) else None,
            former=project.former_state_dir,
            committed_ledgers=supplied.ledgers,
            on_lock=on_lock,
        )
    context.note(supplied.advice(refuge))
    has_plain_ledgers = not any(name.lower().startswith("changes") for name in supplied.foreign)
    return Folder(
        refuge,
        context,
        former=supplied.path if has_plain_ledgers and supplied.is_own(".") else None,
        earlier_timeline=list(supplied.own_files("timeline/????-??.jsonl")),
        committed_ledgers=supplied.ledgers,
        on_lock=on_lock,
    )


def project_key(project: Project) -> str:
    """Return a name for a project that no other project on this machine has."""
    root = project.main_root
    return folder_name(f"{storable(root.name)}-{checksum(str(root))}")
