"""What the server lets each role do, through Forge and with SQL of its own."""

import json
import random
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest

from forge import Budget
from forge.budget.budgets import Request
from forge.budget.opening import open_budgets
from forge.budget.record import record as record_entries
from forge.core.context import Context
from forge.core.entries import Entry, new_id
from forge.core.responses import Response, Usage
from forge.project.roots import find_project
from forge.store.postgres import migrations
from forge.store.postgres.repair import rebuild
from forge.store.postgres.server import Server
from tests.support import configure, events, forge, record, totals, write

PRICES = "[prices.m]\ninput = 1\noutput = 1\ncache_read = 1"
KEY = "msg_0123456789abcdefghij"
GUARDED = ("events", "ledgers", "totals", "grants", "voids", "pauses", "policy", "retention")


def respond(tokens, spent_at=None, key=KEY, **labels):
    """Report a response's final input, as a host's log does."""
    context, names = Context.of_process(), {"host": "claude", "key": key, **labels}
    response = Response("m", Usage(tokens, 0))
    entry = Entry(new_id(), names, 0, None, 0, response, spent_at, is_final=True)
    record_entries(open_budgets(find_project(context), context), Request("c"), [entry])


def rows(org, *tables):
    statement = "SELECT t::text FROM forge.{} t ORDER BY 1"
    return {table: org.sql(statement.format(table)) for table in tables}


def insert(org, person, *batch):
    lines = [each if isinstance(each, str) else json.dumps(each) for each in batch]
    org.sql(
        "INSERT INTO forge.events (project, id, change, event, line) "
        "SELECT 'shop', line::json ->> 'id', line::json ->> 'change', line::json ->> 'event', line "
        "FROM unnest(%s::text[]) AS line",
        [lines],
        person,
    )


def moving(original, ledger, tokens, **fields):
    """A record like another, with the running totals that follow from a ledger's."""
    fields = {"tokens": tokens, "usd_nanos": 0, "id": new_id(), **fields}
    now = {f"total_{name}": amount for name, amount in ledger._asdict().items()}
    return original | now | {"total_tokens": ledger.tokens + tokens} | fields


@pytest.fixture
def spent(org):
    """Sue's response of 1000 tokens, and Sam's of 100."""
    for person, tokens in (("sue", 1000), ("sam", 100)):
        with org.at(person):
            configure(f"{PRICES}\n[budget]\nmax_usd = 9")
            respond(tokens, key=f"{KEY}{person}")
            stored = events("record")
    return stored


def test_a_spender_is_told_which_role_it_needs(org, spent):
    before = rows(org, *GUARDED)
    with org.at("sam"):
        commands = [
            "budget reset",
            "budget close",
            f"budget void --reason r --event {spent[1]['id']}",
            "grant --scope change --usd 1",
            f"org set {write('org.toml', '[daily]')}",
            "org set --remove",
        ]
        for command in commands:
            refused = forge(command)
            assert (refused.code, "needs the role forge_approver" in refused.err) == (2, True), (
                refused
            )
    assert rows(org, *GUARDED) == before
    with org.at("ada"):
        configure("[budget]\nmax_usd = 9")
        write("org.toml", "[daily]")
        assert [forge(command).code for command in commands] == [0] * len(commands)
        assert {event["db_user"] for event in events()} == {
            org.role(x) for x in ("sue", "sam", "ada")
        }


def test_no_statement_on_a_table_lowers_a_total(org, spent):
    with org.at("sue"):
        Budget("c").reserve(usd=1)
    before = rows(org, *GUARDED, "counted", "holds", "version", "machines")
    statements = [
        "SELECT forge.forget_before('2100-01-01')",
        "UPDATE forge.counted SET tokens = 0, positions = NULL",
        "INSERT INTO forge.counted VALUES ('shop', 'void:x', 0,0,0,1,0,0,0,0,0,0,0,0)",
        "INSERT INTO forge.holds (project, id, expires_at, tokens, usd_nanos, tool_calls, records, "
        "spender) VALUES ('shop', 'x', '~', 0, -5, 0, 0, '{}')",
        "INSERT INTO forge.grants VALUES ('shop', 'change', 'c', '', 'x', '0', 'usd', 0, 9, 9, 0)",
        "INSERT INTO forge.pauses VALUES ('shop', '', '~')",
        "INSERT INTO forge.policy (content, set_at) VALUES ('', '')",
        "ALTER TABLE forge.events DISABLE TRIGGER add_up",
        "SET session_replication_role = replica; DELETE FROM forge.events",
        "CREATE TEMP TABLE own (LIKE forge.events); CREATE TRIGGER t AFTER INSERT ON own "
        "REFERENCING NEW TABLE AS added EXECUTE FUNCTION forge.add_up(); "
        "INSERT INTO own SELECT * FROM forge.events",
    ]
    for table in before:
        (column,) = org.sql(
            "SELECT attname FROM pg_attribute WHERE attrelid = %s::regclass AND attnum = 1",
            [f"forge.{table}"],
        )[0]
        statements += [
            f"DELETE FROM forge.{table}",
            f"TRUNCATE forge.{table}",
            f"UPDATE forge.{table} SET {column} = '9'",
            f"INSERT INTO forge.{table} SELECT * FROM forge.{table} ON CONFLICT DO NOTHING",
        ]
    for statement in statements:
        with suppress(
            psycopg.errors.InsufficientPrivilege,
            psycopg.errors.CheckViolation,
            psycopg.errors.GeneratedAlways,
        ):
            org.sql(statement, person="sam")
        assert rows(org, *before) == before, statement


def test_no_event_lowers_another_persons_total(org, spent):
    sues, own = spent
    with org.at("sam"):
        ledger = totals()
    before, less = rows(org, *GUARDED, "counted"), moving(own, ledger, -100)
    off_ledger = {name: value for name, value in less.items() if name != "total_tokens"}
    yesterday = {"spent_at": "2020-01-01T00:00:00.000000Z", "key": "old"}
    batches = [
        [moving(sues, ledger, -1)],
        [moving(own, ledger, -101)],
        [less | {"usd_nanos": -own["usd_nanos"] - 1}],
        [less | {"cache_read_tokens": -1}],
        [less | {"total_tokens": 0}],
        [less | {"total_resets": 1}],
        [less | {"closed": True}],
        [less | {"status": "closed"}],
        [less | {"tokens": -100.0}],
        [less | {"schema": 2}],
        [{name: value for name, value in less.items() if name != "key"}],
        [off_ledger],
        [less, moving(own, ledger, -100, total_tokens=900)],
        [
            moving(own, ledger, 500, **yesterday),
            moving(own, ledger, -500, key="old", total_tokens=1100),
        ],
        [moving(own, ledger, 0, event="budget.adopted", total_tokens=0)],
        [moving(own, ledger, 0, event="session.started", total_tokens=2000)],
        [moving(own, ledger, 5, note=[])],
        [moving(own, ledger, 5, model=5)],
        [moving(own, ledger, 5, spent_at=own["spent_at"][:11] + "24:00:00.000000Z")],
        *([less | {name: "sue"}] for name in ("actor", "session", "model", "agent", "project")),
        [less | {"billing": "plan"}],
        *(
            [moving(own, ledger, 0, event=f"budget.{kind}")]
            for kind in ("void", "reset", "grant", "revoke", "pause")
        ),
    ]
    for batch in batches:
        with pytest.raises(psycopg.DatabaseError, match="needs the role forge_approver"):
            insert(org, "sam", *batch)
    assert rows(org, *before) == before
    insert(org, "sam", less | {"db_user": "someone"})
    with org.at("sam"):
        assert (totals().tokens, events("record")[-1]["db_user"]) == (1000, org.role("sam"))


@pytest.mark.parametrize("first", ["reset", "void"])
def test_what_an_approver_has_cleared_cannot_be_taken_back_again(org, spent, first):
    with org.at("ada"):
        forge(
            "budget reset"
            if first == "reset"
            else f"budget void --reason r --event {spent[1]['id']}"
        )
        record("--tokens 500")
        ledger = totals()
    with pytest.raises(psycopg.DatabaseError, match="needs the role"):
        insert(org, "sam", moving(spent[1], ledger, -100, total_resets=int(first == "reset")))


def test_a_spender_corrects_its_own_response_and_no_other(org, spent):
    org.set_policy(f"[daily]\nmax_tokens = 9999\n{PRICES}")
    with org.at("sam"):
        respond(40, key=f"{KEY}sam", session="later")
        respond(1, key=f"{KEY}sue")
        correction = events("record")[-1]
        assert (correction["tokens"], correction["spent_at"]) == (-60, spent[1]["spent_at"])
        assert totals().only("tokens", "usd_nanos") == (1040, 1040_000)


def test_a_spender_joins_with_voids_and_corrections(org):
    with org.at("sam"):
        store_table = Path("forge.toml").read_text()
        write("forge.toml", PRICES + "\n")
        respond(900)
        respond(100)
        record("--tokens 5000")
        forge(f"budget void --reason r --event {events('record')[-1]['id']}")
        configure(store_table)
        assert (record("--tokens 1").code, totals().tokens) == (0, 101)
        respond(100)
        assert forge("report --json").json[0]["tokens"] == 101
        assert "it has this machine's" in forge("doctor").out


@pytest.mark.parametrize("encoding", ["UTF8", "SQL_ASCII"])
def test_the_server_adds_up_as_a_replay_does(postgres_server, monkeypatch, encoding):
    database = postgres_server.new_database(f"ENCODING '{encoding}' TEMPLATE template0")
    monkeypatch.setenv("FORGE_STORE_URL", url := postgres_server.url(database=database))
    configure(f'[store]\nproject = "shop"\n{PRICES}')
    chance, names = random.Random(1), ["a", 'é "\\u0041" 日本', "x\ny\x7f\u2028😀"]
    fields = ("session", "agent", "actor", "tool", "starts", "billing")
    for _ in range(40):
        labels = {name: chance.choice(names) for name in chance.sample(fields[:4], 3)}
        labels |= dict(
            chance.sample([("starts", "subagent"), ("billing", "plan")], chance.randrange(3))
        )
        moment = f"2026-01-0{chance.randint(1, 2)}T23:{chance.randint(10, 59)}:00.000000Z"
        respond(
            chance.randint(1, 99), chance.choice([moment, None]), chance.choice(names), **labels
        )
        name = chance.choice(names)
        forge("budget record --model unknown --input-tokens 5 --change", name, "--id", name)
    forge(f"budget void --reason r --event {events('record')[0]['id']}")
    forge("budget close --change a")

    def contents():
        statement = "SELECT (to_jsonb(t) - 'positions')::text FROM forge.{} t ORDER BY 1"
        with psycopg.connect(url, client_encoding="UTF8") as connection:
            return [
                connection.execute(statement.format(x)).fetchall()
                for x in ("totals", "counted", "ledgers")
            ]

    live = contents()
    monkeypatch.setattr(migrations, "PAGE_EVENTS", 7)
    rebuild(Server(url, "shop", Context.of_process()))
    assert contents() == live
    assert all(live)
