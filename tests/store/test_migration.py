"""Moving a database of schema 1 to schema 2, whatever happens on the way."""

import json
import random
import signal
import subprocess
import sys
import threading
import time

import psycopg
import pytest

from forge import StoreError
from forge.core.context import Context
from forge.store.postgres import migrations
from forge.store.postgres.server import Server
from tests.support import REPOSITORY, check, events, forge, in_parallel, record, totals, write
from tests.support.postgres import PASSWORD

pytestmark = pytest.mark.slow

FORMATS = REPOSITORY / "tests/formats"
POLICY = '[store]\nproject = "team"\n[monthly]\nmax_usd = 1000\n'
TABLES = ("events", "ledgers", "totals", "counted", "grants", "sessions", "last_sessions", "holds")
# What docs/postgresql.md told people to grant for schema 1.
RELEASED_GRANTS = """
CREATE ROLE {0} LOGIN PASSWORD '{1}';
GRANT USAGE ON SCHEMA forge TO {0};
GRANT SELECT ON forge.version TO {0};
GRANT SELECT, INSERT ON forge.events TO {0};
GRANT SELECT, INSERT, UPDATE ON forge.ledgers, forge.sums TO {0};
"""
# Kills itself before or after its nth round trip to the server, or while that is under way.
KILLED = """
import os, sys, threading
from forge.cli import main
from forge.store.postgres import connection, migrations
migrations.PAGE_EVENTS = 4
run, left, delay = connection.Connection.run, int(sys.argv[1]), float(sys.argv[2])
def dying(*arguments):
    global left
    if (left := left - 1) == 0:
        threading.Timer(delay, os.kill, [os.getpid(), 9]).start()
    return run(*arguments)
connection.Connection.run = dying
sys.exit(main("budget check --change c".split()))
"""


@pytest.fixture
def restore(postgres_server, monkeypatch, set_clock):
    """Gives a function that restores a released database, and has the project use it."""
    set_clock("2026-12-29T12:00Z")

    def restored(release="0c93d3d"):
        write("forge.toml", POLICY if release == "0c93d3d" else POLICY.replace("team", "shop"))
        database = postgres_server.new_database()
        postgres_server.sql((FORMATS / release / "postgresql.sql").read_text(), database=database)
        monkeypatch.setenv("FORGE_STORE_URL", postgres_server.url(database=database))
        return database

    return restored


def contents(server, database):
    """Every row but those of recent work, which depend on the clock of whoever migrated."""
    rows = (
        row
        for table in TABLES
        for (row,) in server.sql(
            f"SELECT '{table}' || t::text FROM forge.{table} t", None, database
        )
    )
    return sorted(row for row in rows if "recent work" not in row)


def state(server, database):
    return server.sql("SELECT * FROM forge.version", database=database)[0]


def spent_by_change():
    spent = {}
    for event in events():
        if "usd_nanos" in event:
            spent[event["change"]] = spent.get(event["change"], 0) + event["usd_nanos"]
    return spent


@pytest.mark.parametrize("release", ["v1", "b079f36", "0c93d3d"])
def test_every_sum_of_a_release_is_in_the_new_tables(postgres_server, restore, release):
    database = restore(release)

    def sql(statement):
        return sorted(postgres_server.sql(statement, database=database))

    amounts = "sum(tokens), sum(usd_nanos), sum(tool_calls), sum(records)"
    ledgers = sql("SELECT * FROM forge.ledgers WHERE project <> ' holds'")
    keys = sql("SELECT * FROM forge.sums WHERE name ~ '^(id|log|void|alert):'")
    quarters = sql(
        f"SELECT substr(name, 6), {amounts} FROM forge.sums WHERE name ~ '^slot:' GROUP BY 1"
    )
    assert (check().code, state(postgres_server, database)) == (0, (2, None, None))
    assert sql("SELECT * FROM forge.ledgers") == ledgers
    counted = sql("SELECT * FROM forge.counted WHERE key ~ '^(id|log|void|alert):'")
    assert [row[:-3] for row in counted] == keys != []  # The last columns are new.
    assert (
        sql(f"SELECT period, {amounts} FROM forge.totals WHERE grouping = 'quarter' GROUP BY 1")
        == quarters
    )


@pytest.mark.parametrize("seed", range(2))
def test_a_migration_that_is_killed_again_and_again_loses_nothing(postgres_server, restore, seed):
    undisturbed = restore()
    check()
    database, chance, states = restore(), random.Random(seed), set()
    for _ in range(100):
        moment = [str(chance.randint(1, 6 + 4 * len(states))), str(chance.uniform(0, 0.004))]
        done = subprocess.run([sys.executable, "-c", KILLED, *moment], capture_output=True)
        if done.returncode != -signal.SIGKILL:
            break
        states.add(state(postgres_server, database))
    assert (done.returncode, len(states) > 2) == (0, True), done
    assert contents(postgres_server, database) == contents(postgres_server, undisturbed)


def test_writers_that_race_the_migration_count_exactly(restore):
    restore()
    before = spent_by_change()
    restore()
    folders = [write(f"../clone-{n}/forge.toml", POLICY).parent for n in range(4)]
    in_parallel(
        "import forge, forge.store.postgres.migrations as migrations\n"
        "migrations.PAGE_EVENTS = 2\n"
        "for _ in range(10): forge.Budget('c').record(usd=1)",
        range(4),
        folders,
    )
    reported = {row["change"]: row["usd_nanos"] for row in forge("budget report --json").json}
    assert reported == spent_by_change() == before | {"c": 40 * 10**9}
    assert totals() == (0, 40 * 10**9, 0, 40)


def test_it_waits_for_a_write_of_schema_1_and_takes_that_in(postgres_server, restore):
    database = restore("v1")
    (line,) = postgres_server.sql("SELECT line FROM forge.events", database=database)[0]
    late = json.dumps(json.loads(line) | {"id": "late", "key": "late"})
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
    with psycopg.connect(postgres_server.url(database=database)) as old_client:
        old_client.execute("SELECT version FROM forge.version")
        (migrating := threading.Thread(target=check)).start()
        while migrating.is_alive() and not postgres_server.sql(waiting):
            time.sleep(0.01)
        columns = "(project, id, change, event, line)"
        values = "VALUES ('shop', 'late', 'c', 'budget.record', %s)"
        old_client.execute(f"INSERT INTO forge.events {columns} {values}", [late])
    migrating.join()
    assert forge("budget report --json").json[0]["usd"] == 5


def test_a_caller_that_runs_out_of_time_leaves_the_rest_to_the_next(
    postgres_server, restore, monkeypatch
):
    database = restore()
    monkeypatch.setattr(migrations, "PAGE_EVENTS", 10)
    with monkeypatch.context() as hurried:
        hurried.setattr(Context, "out_of_time", lambda self: True)
        server = Server(postgres_server.url(database=database), "team", Context.of_process())
        for _ in range(2):
            with (
                pytest.raises(StoreError, match="being upgraded"),
                server.exchange(exclusive=False) as exchange,
            ):
                exchange.holds()
    assert state(postgres_server, database)[1:] == ("team", 10)
    assert (check().code, state(postgres_server, database)) == (0, (2, None, None))


def test_a_client_role_says_who_must_migrate_and_works_afterwards(
    postgres_server, restore, monkeypatch
):
    database = restore()
    role = f"client_{database}"
    postgres_server.sql(RELEASED_GRANTS.format(role, PASSWORD), database=database)
    as_client = postgres_server.url(user=role, database=database)
    monkeypatch.setenv("FORGE_STORE_URL", as_client)
    refused = record("--usd 1 --id k --session s")
    assert (refused.code, "connect as admin to run: forge doctor" in refused.err) == (3, True)
    with monkeypatch.context() as owner:
        owner.setenv("FORGE_STORE_URL", postgres_server.url(database=database))
        owner.chdir(write("../owner/forge.toml", POLICY).parent)
        forge("doctor")
    assert forge("budget grant --change c --scope monthly --usd 1 --reason r").code == 0
    holding = "import forge\nwith forge.Budget('c').reserve(usd=1) as hold: hold.record(usd=2)"
    in_parallel(holding, [0])
    assert totals() == (0, 3 * 10**9, 0, 2)
    for table in ("events", "totals", "counted", "grants"):
        with (
            psycopg.connect(as_client) as client,
            pytest.raises(psycopg.errors.InsufficientPrivilege),
        ):
            client.execute(f"DELETE FROM forge.{table}")


def test_a_damaged_event_is_named_and_counts_after_a_repair(postgres_server, restore):
    database = restore("v1")
    postgres_server.sql("UPDATE forge.events SET line = '!' || line", database=database)
    assert "forge.events position 1 is damaged" in check().err
    postgres_server.sql("UPDATE forge.events SET line = substr(line, 2)", database=database)
    forge("doctor --repair")
    assert forge("budget report --json").json[0]["usd"] == totals().usd_nanos / 10**9 == 2.5
