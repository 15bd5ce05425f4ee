"""Checks that the server's totals follow from its events, and that it has this machine's."""

from collections.abc import Iterator

from forge.budget.budgets import OpenBudget
from forge.core.errors import InputError, StoreError, describe
from forge.core.text import counted
from forge.hosts.install.setup import Finding

_REPAIR = "forge doctor --repair"


def examine_server(budget: OpenBudget, *, repair: bool) -> Iterator[tuple[str, Finding]]:
    """Yield what is wrong with a project's data on the server, after any repair."""
    from forge.store.postgres.repair import Copies, rebuild, wrong_tables

    store = budget.shared_store
    copies = Copies(store, budget.local_store, budget.origin)
    try:
        wrong = wrong_tables(store.server)
        if wrong and repair:
            rebuild(store.server)
            yield "store", Finding("ok", "the totals of all projects were rebuilt from the events")
            wrong = wrong_tables(store.server)
        lacking = len(copies.lacking())
        if lacking and repair:
            copies.send_again()
            before, lacking = lacking, len(copies.lacking())
            yield "store", Finding("ok", f"sent {counted(before - lacking, 'event')} again")
    except InputError as error:
        text, _, fix = describe(error).partition(". ")
        yield "roles", Finding("failure", text, fix)
        return
    except (StoreError, OSError) as error:
        yield "store", Finding("failure", describe(error), "repair that, then run: forge doctor")
        return
    if wrong:
        text = f"the server's {' and '.join(wrong)} are not what its events add up to"
        yield "store", Finding("failure", text, f"as the role that owns the tables, run: {_REPAIR}")
    if lacking and repair:
        text = f"sending {counted(lacking, 'more event')} needs the role forge_approver"
        yield "roles", Finding("failure", text, f"with that role on this machine, run: {_REPAIR}")
    elif lacking:
        text = f"the server lacks {counted(lacking, 'event')} that this machine sent to it"
        yield "store", Finding("failure", text, _REPAIR)
    if not (wrong or lacking):
        yield (
            "store",
            Finding("ok", "the server's totals match its events, and it has this machine's"),
        )
