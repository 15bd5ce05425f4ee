"""What only the shared store does: many machines, outages, joining and its schema."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import chdir
from pathlib import Path

import pytest

from forge import Budget
from tests.support import (
    REPOSITORY,
    check,
    configure,
    events,
    forge,
    forge_process,
    in_parallel,
    record,
    snapshot,
    timeline_file,
    totals,
    unshare,
    write,
)
from tests.support.agents import ClaudeSession, claude_row, is_refused
from tests.support.postgres import PASSWORD, faulty_proxy, free_port

pytestmark = pytest.mark.usefixtures("shared")


def clones(number):
    folders = [Path.cwd().parent / f"clone-{n}" for n in range(number)]
    for folder in folders:
        write(folder / "forge.toml", Path("forge.toml").read_text())
    return folders


def waiting(folder="."):
    return list(Path(folder).glob(".forge/outbox/*.json"))


@pytest.fixture
def before_joining():
    """Works locally until the function that it gives is called."""
    store_table = Path("forge.toml").read_text()
    Path("forge.toml").write_text("")
    return lambda: configure(store_table)


def test_eight_clones_start_a_schema_at_once_and_admit_exactly_k(shared, monkeypatch):
    monkeypatch.setenv("FORGE_STORE_URL", shared.url(database=shared.new_database()))
    configure("[budget]\nmax_tool_calls = 100")
    admitted = in_parallel(
        "import forge; budget = forge.Budget('c')\n"
        "print(sum(budget.record(tool_calls=1, usd=0.01).ok for _ in range(50)))",
        range(8),
        clones(8),
    )
    assert sum(map(int, admitted)) == 100
    assert totals() == (0, 4 * 10**9, 400, 400)
    assert len(events("exceeded")) == 1


def test_machines_share_totals_keys_and_resets_and_copy_only_their_own_events():
    (other,) = clones(1)
    record("--usd 2 --id k")
    with chdir(other):
        record("--usd 2 --id k")
        assert "usd=3.00" in record("--usd 1").out
        assert forge("budget report --json").json[0]["usd"] == 3
        assert forge("budget status --json").json["daily"]["usd"] == 3
        forge("budget reset --change c")
    assert totals() == (0, 0, 0, 0)
    assert (len(events()), len(timeline_file().read_text().splitlines())) == (3, 1)


def test_projects_in_one_database_are_isolated():
    record("--usd 2 --id k")
    write("../blog/forge.toml", f'[store]\nproject = "blog-{os.urandom(4).hex()}"')
    with chdir("../blog"):
        assert "usd=1.00" in record("--usd 1 --id k").out
        assert len(events()) == 1


def test_spend_waits_out_an_outage_and_is_delivered_once(shared):
    record("--usd 1")
    shared.stop()
    results = [
        record(flags)
        for flags in ("--usd 2 --id k", "--usd 2 --id k", "--model acme --input-tokens 1M")
    ]
    assert [result.code for result in (*results, check())] == [3, 3, 3, 3]
    assert "kept in .forge/outbox/" in results[0].err
    assert "waiting to be sent: 3 writes" in forge("doctor").out
    shared.start()
    assert check("--max-usd 17").code == 1
    assert len(waiting()) == 3
    record("--tokens 1", "other")
    assert (totals(), waiting()) == ((10**6, 18 * 10**9, 0, 3), [])


def test_waiting_spend_counts_in_every_scope_that_it_belongs_to(shared):
    configure("[daily]\nmax_usd = 5\n[session]\nmax_usd = 9")
    shared.stop()
    record("--usd 4 --session s", "other")
    record("--usd 2 --session t")
    shared.start()
    verdict = check("--session s --json").json
    spent = {ceiling["scope"]: ceiling["spent"] for ceiling in verdict["ceilings"]}
    assert (verdict["usd"], spent, verdict["status"]) == (2, {"daily": 6, "session": 4}, "exceeded")


def test_an_unknown_url_option_is_named(shared, monkeypatch):
    monkeypatch.setenv("FORGE_STORE_URL", "postgresql://me:secret@127.0.0.1:1/db?pgbouncer=true")
    result = check()
    assert (result.code, "libpq lacks, pgbouncer" in result.err) == (3, True)


def test_a_parcel_that_conflicts_is_set_aside_and_holds_up_nothing(shared):
    record("--usd 1 --id k")
    shared.stop()
    record("--usd 9 --id k")
    shared.start()
    assert "was refused" in record("--usd 1").err
    assert totals().usd_nanos == 2 * 10**9
    assert ".refused" in forge("doctor").out


@pytest.mark.parametrize("fault", ["lose-answer", "lose-commit", "go-silent"])
def test_a_connection_cut_at_commit_counts_once(shared, monkeypatch, fault):
    configure("[budget]\nmax_usd = 2")
    record("--usd 1")
    with faulty_proxy(shared.port, fault) as port:
        monkeypatch.setenv("FORGE_STORE_URL", shared.url(port))
        assert forge_process("budget record --change c --usd 2").code == 3
    monkeypatch.setenv("FORGE_STORE_URL", shared.url())
    assert totals().usd_nanos == 3 * 10**9
    record("--usd 4")
    assert (totals(), len(events("exceeded"))) == ((0, 7 * 10**9, 0, 3), 1)
    assert timeline_file().read_text() == forge("timeline --json").out.replace(
        ',"db_user":"admin"', ""
    )


def test_a_server_stopped_under_load_loses_and_doubles_nothing(shared):
    def crash():
        deadline = time.time() + 60
        while len(shared.stored_lines(project)) < 60 and time.time() < deadline:
            time.sleep(0.02)
        shared.stop()
        while not all(map(waiting, folders)) and time.time() < deadline:
            time.sleep(0.02)
        shared.start()

    project, folders = re.search('"(.*)"', Path("forge.toml").read_text())[1], clones(4)
    (crasher := threading.Thread(target=crash)).start()
    reported = in_parallel(
        "import forge; budget, reported, since_failure = forge.Budget('c'), 0, None\n"
        "while since_failure != 20 and reported < 20_000:\n"
        "    reported += 1\n"
        "    try:\n"
        "        budget.record(tokens=1)\n"
        "        since_failure = None if since_failure is None else since_failure + 1\n"
        "    except forge.StoreError as error:\n"
        "        assert error.spend_kept; since_failure = 0\n"
        "        import time; time.sleep(0.02)\n"
        "assert since_failure == 20; print(reported)",
        range(4),
        folders,
    )
    crasher.join()
    total = sum(map(int, reported))
    assert (totals(), [*map(waiting, folders)]) == ((total, 0, 0, total), [[]] * 4)
    assert len({event["id"] for event in events()}) == total


def test_a_long_lived_budget_outlives_a_restart(shared):
    budget = Budget("c")
    budget.record(tokens=1)
    shared.stop()
    shared.start()
    assert budget.record(tokens=1).tokens == 2


def test_a_hook_reconnects_in_time_after_a_router_has_forgotten_its_connection(shared, monkeypatch):
    session, known = ClaudeSession(), set()
    with faulty_proxy(shared.port, known=known) as port:
        monkeypatch.setenv("FORGE_STORE_URL", shared.url(port))
        session.tool()
        known.clear()
        assert not is_refused(session.tool("pwd"))
        assert (totals("default").tool_calls, waiting(), len(known)) == (2, [], 1)


def test_a_silent_first_host_leaves_time_for_the_second(shared, monkeypatch):
    session = ClaudeSession()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = shared.url().replace("@", f"@127.0.0.1:{silent.getsockname()[1]},")
        monkeypatch.setenv("FORGE_STORE_URL", url)
        assert forge_process("budget record --change c --usd 1").code == 0
        assert not is_refused(session.tool())
    assert (totals().usd_nanos, totals("default").tool_calls) == (10**9, 1)


def test_a_command_waits_as_long_as_connect_timeout_says(shared, monkeypatch):
    with faulty_proxy(shared.port, delay=4.5) as port:
        monkeypatch.setenv("FORGE_STORE_URL", shared.url(port) + "?connect_timeout=30")
        assert forge_process("budget record --change c --usd 1").code == 0


def test_a_name_that_the_database_cannot_hold_is_refused_and_holds_up_nothing(shared, monkeypatch):
    url = shared.url(database=shared.new_database("ENCODING LATIN1 TEMPLATE template0"))
    monkeypatch.setenv("FORGE_STORE_URL", shared.url(free_port()))
    assert record("--usd 1", "日本語").code == 3
    monkeypatch.setenv("FORGE_STORE_URL", url)
    assert "waiting spend was refused" in record("--usd 1", "café").err
    for result in (record("--usd 1", "日本語"), record("--usd 1 --session 日本語")):
        assert (result.code, "the encoding UTF8" in result.err) == (2, True)
    assert record("--usd 1 --note 日本語", "café").code == 0
    assert (totals("café").usd_nanos, waiting()) == (2 * 10**9, [])


def test_a_database_with_no_encoding_holds_any_name(shared, monkeypatch):
    url = shared.url(database=shared.new_database("ENCODING SQL_ASCII TEMPLATE template0"))
    monkeypatch.setenv("FORGE_STORE_URL", url)
    record("--usd 1 --session 日本語", "日本語")
    assert forge("budget status --json").json["changes"][0]["change"] == "日本語"


@pytest.mark.parametrize("has_written", [False, True])
def test_the_api_works_on_a_read_only_file_system(has_written):
    if has_written:
        record("--usd 0")
    before = snapshot()
    program = (
        "import forge; budget = forge.Budget('c'); budget.record(usd=1)\n"
        "with budget.reserve(usd=5) as hold:\n"
        "    usage = {'input_tokens': 10**6, 'output_tokens': 0}\n"
        "    hold.record_usage({'type': 'message', 'model': 'claude-haiku-4-5', 'usage': usage})"
    )
    script = 'mount --bind -o ro "$PWD" "$PWD" && cd "$PWD" && python -W error -c "$0"'
    done = subprocess.run([*unshare("m"), "sh", "-c", script, program], capture_output=True)
    assert (done.returncode, done.stderr, totals().usd_nanos) == (0, b"", 2 * 10**9)
    assert snapshot() == before


@pytest.mark.parametrize(("on_error", "tool_calls"), [("block", 0), ("allow", 1)])
def test_a_hook_answers_when_the_server_hangs_and_keeps_the_spend(
    shared, monkeypatch, on_error, tool_calls
):
    configure(f'[settings]\non_error = "{on_error}"')
    session = ClaudeSession()
    session.log(claude_row("m1", 100))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("FORGE_STORE_URL", shared.url(silent.getsockname()[1]))
        reply = session.tool()
    assert reply.get("continue", True) == (on_error == "allow")
    assert "did not answer in time" in str(reply)
    monkeypatch.setenv("FORGE_STORE_URL", shared.url())
    session.hook("Stop")
    assert (totals("default").only("tokens", "tool_calls"), waiting()) == ((100, tool_calls), [])


def test_a_client_that_stalls_with_the_lock_does_not_block_the_team():
    (other,) = clones(1)
    stall = (
        "import time; from forge.project.roots import find_project\n"
        "from forge.core.context import Context; context = Context.of_process()\n"
        "from forge.budget.opening import open_project\n"
        "with open_project(find_project(context), context).store.transaction() as held:\n"
        "    held.totals('c'); print(flush=True); time.sleep(60)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", stall], cwd=other, stdout=subprocess.PIPE
    ) as stalled:
        stalled.stdout.readline()
        result = record("--usd 1")
        stalled.kill()
    assert result.code == 0


@pytest.mark.parametrize("recovers", [True, False])
def test_run_retries_at_its_end(shared, recovers):
    lost = f"FORGE_STORE_URL={shared.url(free_port())} forge budget record --usd 1"
    script = f"{lost}; touch spent; while [ ! -e go ]; do sleep 0.05; done"
    command = ["forge", "budget", "run", "--change", "c", "--", "sh", "-c", script]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        while not Path("spent").exists() and run.poll() is None:
            time.sleep(0.05)
        if not recovers:
            shared.stop()
        Path("go").touch()
        notes = run.communicate()[1]
    assert (run.returncode, len(waiting())) == ((0, 0) if recovers else (3, 1))
    assert recovers or "still undelivered" in notes


def test_earlier_spend_is_adopted_once(before_joining, monkeypatch):
    monkeypatch.setattr("forge.store.postgres.joining._BATCH_EVENTS", 2)
    record("--usd 100")
    forge("budget reset --change c")
    for flags in ("--usd 1 --id k", "--usd 2", "--usd 40"):
        record(flags)
    forge("budget void --reason wrong --event", events("record")[-1]["id"])
    before_joining()
    shutil.copytree(".", "../copy")
    with chdir(clones(1)[0]):
        record("--usd 10")
    assert totals().usd_nanos == 13 * 10**9
    record("--usd 1 --id k")
    Path(".forge/joined").unlink()
    record("--usd 0")
    with chdir("../copy"):
        record("--usd 0")
    assert totals().usd_nanos == 13 * 10**9
    assert forge("budget report --json").json[0]["usd"] == 113
    assert forge("budget void --reason wrong --event", events("record")[3]["id"]).code == 0
    assert totals().usd_nanos == 11 * 10**9


def test_logs_that_two_machines_imported_before_joining_count_once(before_joining):
    folders = clones(2)
    for folder in folders:
        with chdir(folder):
            forge(
                "budget import claude --change c", REPOSITORY / "tests/data/captures/claude/plain"
            )
    before_joining()
    for folder in clones(2):
        with chdir(folder):
            record("--tokens 0")
    assert totals().only("tokens", "tool_calls") == (5570, 3)


@pytest.mark.parametrize(("required", "code"), [("", 2), ("required = false", 0)])
def test_without_a_url_spend_is_kept_locally_and_adopted_later(shared, monkeypatch, required, code):
    configure(required)
    with chdir(clones(1)[0]):
        record("--usd 10")
    for _ in range(2):
        record("--usd 1")
        monkeypatch.delenv("FORGE_STORE_URL")
        result = record("--usd 2")
        assert result.code == code
        assert "FORGE_STORE_URL is not set" in result.err
        monkeypatch.setenv("FORGE_STORE_URL", shared.url())
    assert "usd=16.00" in record("--usd 0").out


def test_a_missing_driver_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert check().code == 2
    assert "pip install '.[postgres]'" in check().err


@pytest.mark.parametrize("change", ["", "ALTER TABLE forge.ledgers DROP COLUMN status"])
def test_a_newer_schema_is_refused(shared, monkeypatch, change):
    database = shared.new_database()
    monkeypatch.setenv("FORGE_STORE_URL", shared.url(database=database))
    record("--usd 1")
    shared.sql(f"UPDATE forge.version SET version = 3; {change}", database=database)
    for result in (check(), record("--usd 1")):
        assert result.code == 3
        assert "version 3" in result.err
        assert "Upgrade Forge" in result.err


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://admin:Zq9Zq9@127.0.0.1:{port}/postgres",
        "postgresql://admin:a@Zq9Zq9@127.0.0.1:{port}/postgres",
        "postgresql://admin:Zq9/Zq9@127.0.0.1:{port}/postgres",
        "postgresql://admin:Zq9%zzZq9@127.0.0.1:{port}/postgres",
        "postgresql://admin:Zq9Zq9",
        "postgresql://127.0.0.1:{port}/postgres?user=admin&password=Zq9Zq9",
        "host=127.0.0.1 port={port} user=admin password=Zq9 Zq9",
        "mysql://admin:Zq9Zq9@127.0.0.1/db",
    ],
)
def test_the_password_appears_nowhere(shared, monkeypatch, url):
    results = [record("--usd 1"), forge("doctor")]
    monkeypatch.setenv("FORGE_STORE_URL", url.format(port=shared.port))
    results += [record("--usd 1"), check(), forge("doctor")]
    assert results[2].code == 3
    everything = str(results) + str(snapshot())
    assert "Zq9" not in everything
    assert PASSWORD not in everything


def test_tls_options_reach_libpq(shared, monkeypatch):
    monkeypatch.setenv("FORGE_STORE_URL", shared.url() + "?sslmode=require")
    assert "SSL was required" in check().err


def test_it_works_through_a_transaction_pooler(shared, monkeypatch):
    program = "import forge\nfor _ in range(25): forge.Budget('c').record(tokens=1)"
    with shared.pooler() as url:
        monkeypatch.setenv("FORGE_STORE_URL", url)
        in_parallel(program, range(4), clones(4))
        assert totals().tokens == 100
