"""Writes a change's policy file, and logs that it did."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import NamedTuple

from forge import files
from forge.budget.workspace import Workspace
from forge.core import events
from forge.core.entries import labels
from forge.core.errors import InputError, StoreError
from forge.core.measures import MEASURE_BY_KEY
from forge.core.names import MAX_POLICY_BYTES
from forge.policy.config import Config, refuse
from forge.policy.layers import expiry
from forge.policy.schema import Document, parse_document
from forge.policy.values import format_ceiling
from forge.policy.writing import edited_change_file
from forge.project.supplied import refuse_to_write_through_link
from forge.timeline.outlet import Outlet


class Edit(NamedTuple):
    """What `policy set` is asked to change in a change's file."""

    ceilings: Mapping[str, int | None]
    #: `reason` and `expires`.
    header: Mapping[str, str | date]
    unset: list[str]


def set_override(workspace: Workspace, change: str, edit: Edit, actor: str | None) -> str:
    """Edit a change's policy file and log the edit. Return the name of the file."""
    config, path = workspace.config, workspace.config.change_file(change)
    refuse(config.document.problems or workspace.store_problems)
    refuse_to_write_through_link(path, workspace.context)
    _refuse_above_hard(config, edit)
    written = None
    try:
        with Outlet(workspace.context) as outlet, workspace.writing(outlet) as writer:
            # The file is edited under the lock, so that two edits at once both hold.
            before = config.read_change_file(path)
            refuse(() if before.parsed else before.problems)
            content = files.read_bytes(path, MAX_POLICY_BYTES)
            if not content and not edit.ceilings:
                raise InputError(f"there is no {before.name} yet: give a --max-* flag to start it")
            text = edited_change_file(content, *edit)
            after = parse_document(text.encode(), before.name, "change")
            _refuse_ineffective(config, after, writer.now)
            files.replace_users_file(path, text)
            written = before.name
            event = events.draft(events.POLICY_SET, change)
            writer.append([event | _event_fields(edit, written) | labels(actor=actor)])
    except StoreError as error:
        outcome = f"{written} was written, but not logged" if written else "nothing was changed"
        raise StoreError(f"{outcome}: {error}") from error
    return written


def _refuse_above_hard(config: Config, edit: Edit) -> None:
    for key, amount in edit.ceilings.items():
        hard = config.table("hard").get(key)
        if hard is not None and (amount is None or amount > hard):
            raise InputError(
                f"{key} = {format_ceiling(key, amount)} is above {format_ceiling(key, hard)}, the "
                f"ceiling under [hard] in {config.document.name}. Ask for less, or raise it there"
            )


def _refuse_ineffective(config: Config, edited: Document, now: datetime) -> None:
    refuse(edited.problems)
    if last_day := expiry(config, edited, now):
        raise InputError(
            f"{edited.name} would not apply, because it expires on {last_day}. "
            "Give a later --expires, or --unset expires"
        )


def _event_fields(edit: Edit, file_name: str) -> events.Event:
    fields: events.Event = {"file": file_name}
    for key, amount in edit.ceilings.items():
        if amount is not None:
            fields |= MEASURE_BY_KEY[key].json_fields(key, amount)
    lifted = [key for key, amount in edit.ceilings.items() if amount is None]
    return fields | labels(unlimited=" ".join(lifted), unset=" ".join(edit.unset), **edit.header)
