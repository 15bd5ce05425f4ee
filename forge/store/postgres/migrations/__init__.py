"""Creates the schema, or brings an older one up to date.

Each numbered script gives the schema of that version. After the scripts, the stored events are
replayed into the tables, a page in each transaction. So whoever comes next can carry on from any
interruption, and no one reads or writes a budget until the last page is in.
"""

import json
from importlib.resources import files
from typing import Any

from forge.core.context import Context
from forge.core.errors import InputError, StoreError
from forge.core.events import Event
from forge.store.postgres import queries
from forge.store.postgres.connection import Connection, Query
from forge.store.tables import TOTALS, Row
from forge.store.totals import add_up
from forge.timeline.reading import note_damage, parse_event

SCHEMA_VERSION = 2
#: What `forge.version` holds when there is nothing to do.
CURRENT = [(SCHEMA_VERSION, None, None)]
PAGE_EVENTS = 2000

_LOCK = Query(f"SELECT pg_advisory_xact_lock({queries.LOCK_CLASS})")
_OWNER = Query(
    "SELECT c.relowner::regrole::text, pg_has_role(c.relowner, 'USAGE') FROM pg_namespace n "
    "LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = 'version' "
    "WHERE n.nspname = 'forge'"
)
_PAGE = (
    "SELECT project, position, line FROM forge.events WHERE (project, position) > (%s, %s) "
    "ORDER BY project, position LIMIT %s"
)
_REACHED = "UPDATE forge.version SET replayed_project = %s, replayed_position = %s"
_EMPTY_TABLES = """
SET LOCAL statement_timeout = 0;
LOCK forge.version;
DELETE FROM forge.totals WHERE period >= (SELECT kept_from FROM forge.retention);
TRUNCATE forge.ledgers, forge.counted, forge.grants, forge.voids, forge.pauses, forge.alerts
"""
_EMPTYING_SECONDS = 600


def rebuild(connection: Connection, context: Context) -> None:
    """Work out the tables of all projects again from their events."""
    opening = [*queries.begin(context, exclusive=True), _LOCK, _OWNER]
    *_, ((owner, is_owner),) = connection.run(opening, queries.timeout(context))
    if not is_owner:
        raise InputError(
            f"rebuilding the totals needs the role {owner}, which owns the tables. "
            "Ask someone who has it to run: forge doctor --repair"
        )
    script = Query(_EMPTY_TABLES), Query(_REACHED, ("", 0)), queries.COMMIT
    connection.run(script, _EMPTYING_SECONDS)
    migrate(connection, context)


def migrate(connection: Connection, context: Context) -> None:
    """Make the schema current, or raise an error that says who can."""
    while _take_a_step(connection, context):
        if context.out_of_time():
            raise StoreError(
                "the shared store is being upgraded. Each try carries on from the last; to "
                "finish it now, run: forge doctor"
            )


def _take_a_step(connection: Connection, context: Context) -> bool:
    """Do the next piece of work in one transaction, and return whether there may be more."""

    def run(*script: Query) -> list[list[Row]]:
        return connection.run(script, queries.timeout(context))

    *_, owners = run(*queries.begin(context, exclusive=True), _LOCK, _OWNER)
    owner, is_owner = owners[0] if owners else (None, None)
    state = run(queries.VERSION)[0] if owner else [(0,)]
    if state == CURRENT:
        run(queries.COMMIT)
        return False
    version: Any = state[0][0] if len(state) == 1 else "unknown"
    if version not in range(SCHEMA_VERSION + 1):
        raise StoreError(
            f"the shared store's schema is version {version}, newer than or unlike version "
            f"{SCHEMA_VERSION}, which this Forge reads. Upgrade Forge on this machine"
        )
    if owner and not is_owner:
        job = "rebuilt" if version == SCHEMA_VERSION else f"upgraded to schema {SCHEMA_VERSION}"
        raise StoreError(
            f"the shared store must be {job}, and this role may not do that. "
            f"Ask someone who can connect as {owner} to run: forge doctor"
        )
    if version < SCHEMA_VERSION:
        # Not IF NOT EXISTS: that needs the right to create schemas even when there is one.
        script = [] if owners else [Query("CREATE SCHEMA forge")]
        script += map(_script, range(version + 1, SCHEMA_VERSION + 1))
    else:
        page, ((kept_from,),) = run(Query(_PAGE, (*state[0][1:], PAGE_EVENTS)), queries.KEPT_FROM)
        reached = page[-1][:2] if len(page) == PAGE_EVENTS else (None, None)
        script = [*_replay(page, kept_from, context), Query(_REACHED, reached)]
    run(*script, queries.COMMIT)
    return True


def _script(version: int) -> Query:
    text = files(__package__).joinpath(f"{version}.sql").read_text(encoding="utf-8")
    return Query(text.replace("%", "%%"))


def _replay(page: list[Row], kept_from: str, context: Context) -> list[Query]:
    """Return the statements that add some events to the tables."""
    by_project: dict[str, list[Event]] = {}
    for project, position, line in page:
        if event := parse_event(line.encode()):
            by_project.setdefault(project, []).append(event)
        else:
            note_damage(context, f"forge.events position {position}")
    script = []
    for project, events in by_project.items():
        added = add_up(events, context.now())
        # Labels must be spelled as the server spells them.
        added[TOTALS.name] = {
            (grouping, owner, period, json.dumps(json.loads(labels), ensure_ascii=False)): amounts
            for (grouping, owner, period, labels), amounts in added[TOTALS.name].items()
            if period >= kept_from
        }
        script += queries.add(project, added)
    return script
