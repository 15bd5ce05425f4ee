"""Set a ceiling in a policy file. It takes effect at once, and what was spent stays.

Usage:
  forge policy set [--unset KEY]... [options]

Without --scope, it writes the file of one change. With --scope, it edits forge.toml.

Options:
  --change NAME       The change. Default: FORGE_CHANGE, else the git branch.
  --scope SCOPE       session, daily, weekly, monthly, subagent, plan, or the length of a rolling
                      window, such as 1h.
  --global            Edit your personal policy. This needs --scope.
  --max-tokens N      The ceiling, or "unlimited".
  --max-usd AMOUNT    Likewise.
  --max-tool-calls N  Likewise.
  --max-count N       Likewise, for --scope subagent.
  --max-percent N     Likewise, for --scope plan.
  --reason TEXT       Why it is needed.
  --expires DATE      The last day on which a change's file applies.
  --unset KEY         Remove a ceiling such as max_usd, or warn_at, reason or expires.
  --actor NAME        Who sets it. Default: FORGE_ACTOR, else you.
  --policy-ref REF    Read the policy from this git ref. Default: FORGE_POLICY_REF.

Example:
  forge policy set --global --scope daily --max-usd 200
"""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime
from functools import reduce
from typing import NamedTuple

from forge import files
from forge.budget.budgets import OpenBudget, Request
from forge.budget.check import check
from forge.cli.arguments import Arguments, choice, flag
from forge.cli.common import chosen_budgets
from forge.cli.console import Console, Exit
from forge.cli.hints import note_other_worktrees, note_stopped_session
from forge.core import events
from forge.core.clock import window_length
from forge.core.entries import labels
from forge.core.errors import ForgeError, InputError, StoreError
from forge.core.scopes import CHANGE, PLAN, SHARED_SCOPES
from forge.core.spend import EVERY_MEASURE
from forge.core.text import printable, storable
from forge.policy.config import Config, display_name, read_document, refuse
from forge.policy.layers import Policy, expiry
from forge.policy.schema import Document, FileKind, parse_document
from forge.policy.values import format_ceiling, parse_ceiling, parse_date, parse_window, table_name
from forge.policy.writing import ceiling_tables, edited_file
from forge.project.changes import DEFAULT_CHANGE, current_change, find_change
from forge.project.supplied import refuse_to_write_through_link
from forge.timeline.publishing import Publisher

_MEASURES = {measure.key: measure for measure in EVERY_MEASURE.values()}
_KEYS = (*_MEASURES, "warn_at", "reason", "expires")
_TABLES = (*dict.fromkeys(scope.table for scope in SHARED_SCOPES), PLAN.table)
_OWN_TABLE = (CHANGE.table,)


class Edit(NamedTuple):
    """What `policy set` is asked to change in a file."""

    #: The parts of the table's name. All but `_OWN_TABLE` are in forge.toml.
    table: tuple[str, ...]
    ceilings: Mapping[str, int | None]
    #: `reason` and `expires`.
    header: Mapping[str, str | date]
    unset: list[str]


def run(arguments: Arguments, console: Console) -> int:
    """Write the file, and say if an agent is still held back."""
    edit, budgets = _edit(arguments), chosen_budgets(arguments, console)
    budget, context, is_changes = budgets.main, console.context, edit.table == _OWN_TABLE
    if is_changes:
        change = current_change(budget.project, context, arguments["change"])
    else:
        change = find_change(budget.project, context) or DEFAULT_CHANGE
    _refuse_relative(arguments, edit, budget.policy(change))
    name = _write(budget, change, edit, arguments["actor"])
    changes = [f"{key} = {format_ceiling(key, amount)}" for key, amount in edit.ceilings.items()]
    changes += [f"{key} = {value}" for key, value in edit.header.items() if is_changes]
    changes += [f"{key} unset" for key in edit.unset]
    place = "" if is_changes else f" under [{reduce(table_name, edit.table)}]"
    console.out(printable(f"Wrote {name}: {', '.join(changes)}{place}"))

    budgets = chosen_budgets(arguments, console)  # A budget reads each file only once.
    history = budgets.main.policy(change).history
    for key in edit.ceilings if is_changes else ():
        if (winner := history[key][-1]).layer == "environment":
            console.note(f"{winner.source} is set, and wins over the file until it is unset")
    with suppress(ForgeError):  # The file is written, even if the budget cannot be checked.
        crossed = check(budgets, Request(change)).having("exceeded")
        console.note(*[f"still over budget: {each}, from {each.limit.source}" for each in crossed])
        note_stopped_session(budgets, Request(change))
    if is_changes:
        note_other_worktrees(budgets.main, [change])
    elif budget.config.trusted:
        console.note(f"{budget.config.document.name} holds until this edit is merged there")
    if is_changes and "*" in change:
        table = table_name("changes", change)
        console.note(f"this file is for one change; for a pattern, add [{table}] to forge.toml")
    return Exit.OK


def _refuse_relative(arguments: Arguments, edit: Edit, policy: Policy) -> None:
    """Refuse a value such as +5, which would set the ceiling to 5 instead of raising it."""
    own = {key: values[-1].amount for key, values in policy.history.items()}
    present = {**ceiling_tables(policy.config), _OWN_TABLE: own}.get(edit.table, {})
    for key, amount in edit.ceilings.items():
        if amount is not None and arguments[key].strip().lstrip("$").startswith("+"):
            whole = f"{flag(key)} {format_ceiling(key, amount + (present.get(key) or 0))}"
            raise InputError(
                f"{flag(key)} takes the new ceiling, and not an amount to add. "
                f"The ceiling is {format_ceiling(key, present.get(key))} now, so write {whole}"
            )


def _table(arguments: Arguments) -> tuple[str, ...]:
    scope = (CHANGE.name if arguments["scope"] is None else arguments["scope"]).strip().lower()
    if scope == CHANGE.name:
        if arguments["global"]:
            raise InputError("say which of your personal ceilings to set, as in --scope daily")
        return _OWN_TABLE
    for name in ("change", "expires"):
        if arguments[name] is not None:
            raise InputError(f"{flag(name)} is for one change's file, so it takes no --scope")
    if window_length(scope):
        return "rolling", parse_window(scope)
    return (choice(scope, (*_TABLES, "1h"), "--scope"),)


def _edit(arguments: Arguments) -> Edit:
    ceilings = {
        key: parse_ceiling(measure, arguments[key], flag(key))
        for key, measure in _MEASURES.items()
        if arguments[key] is not None
    }
    header: dict[str, str | date] = {}
    if arguments["reason"] is not None:
        if not arguments["reason"].strip():
            raise InputError("--reason must not be empty; to remove one, give --unset reason")
        header["reason"] = printable(storable(arguments["reason"]))
    if arguments["expires"] is not None:
        header["expires"] = parse_date(arguments["expires"], "--expires")
    unset = [choice(key.replace("-", "_"), _KEYS, "--unset") for key in arguments["unset"]]
    if both := [key for key in unset if key in ceilings or key in header]:
        raise InputError(f"{flag(both[0])} and --unset {both[0]} contradict each other: give one")
    table = _table(arguments)
    if not (ceilings or unset or (header and table == _OWN_TABLE)):
        raise InputError("there is nothing to set: give a --max-* flag, --expires or --unset")
    return Edit(table, ceilings, header, list(dict.fromkeys(unset)))


def _write(budget: OpenBudget, change: str, edit: Edit, actor: str | None) -> str:
    """Edit a policy file and log the edit. Return the name of the file."""
    config, is_changes = budget.config, edit.table == _OWN_TABLE
    path = config.change_file(change) if is_changes else config.own_file()
    kind: FileKind = "change" if is_changes else config.kind
    name = display_name(path, config.roots[0]) if config.limits_changes else config.document.name
    refuse(config.document.problems or budget.store_problems)
    if config.limits_changes:  # The personal policy may well be a link to a person's dotfiles.
        refuse_to_write_through_link(path, budget.context)
    if is_changes:
        _refuse_above_hard(config, edit)

    def edited_text() -> str:
        before = read_document(path, name, kind, config.check_path)
        refuse(() if before.parsed else before.problems)
        content = before.content
        if not content and not edit.ceilings:
            raise InputError(f"there is no {name} yet: give a --max-* flag to start it")
        header = edit.header if is_changes else {}
        text = edited_file(content, edit.table, edit.ceilings, header, edit.unset)
        _refuse_ineffective(config, parse_document(text.encode(), name, kind), budget.context.now())
        return text

    edited_text()  # An edit that is refused creates nothing.
    is_written = False
    try:
        with Publisher(budget.context) as publisher, budget.writing(publisher) as writer:
            # The file is edited under the lock, so that two edits at once both hold.
            files.replace_users_file(path, edited_text())
            is_written = True
            event = events.draft(events.POLICY_SET, change)
            writer.append([event | _event_fields(edit, name) | labels(actor=actor)])
    except StoreError as error:
        outcome = f"{name} was written, but not logged" if is_written else "nothing was changed"
        raise StoreError(f"{outcome}: {error}") from error
    return name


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
    fields: events.Event = {"file": file_name, "table": reduce(table_name, edit.table)}
    for key, amount in edit.ceilings.items():
        if amount is not None:
            fields |= _MEASURES[key].json_fields(key, amount)
    lifted = [key for key, amount in edit.ceilings.items() if amount is None]
    return fields | labels(unlimited=" ".join(lifted), unset=" ".join(edit.unset), **edit.header)
