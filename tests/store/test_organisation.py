"""One budget over all projects of a database."""

import json
import os
import re
import subprocess
from pathlib import Path

import psycopg
import pytest

from forge import Budget, BudgetExceeded
from forge.store.postgres import queries
from tests.support import (
    REPOSITORY,
    check,
    check_event,
    configure,
    configure_personal,
    forge,
    in_parallel,
    printed_command,
    record,
    totals,
    write,
)
from tests.support.agents import ClaudeSession, is_refused
from tests.support.manual import blocks, run_console
from tests.support.organisation import Organisation
from tests.support.postgres import PASSWORD, PROGRAMS

ALLOWANCE = '[actors."*".daily]\nmax_usd = 40\n'


def org_events(org, kind):
    with org.at("sam", None):
        found = [*map(json.loads, forge(f"timeline --org --json --event {kind}").out.splitlines())]
    for event in found:
        check_event(event)
    return found


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pgbouncer"])
def test_twelve_writers_in_three_projects_pass_exactly_k(org, monkeypatch, pooled, request):
    org.set_policy("[monthly]\nmax_tool_calls = 50")
    url = org.url("sam")
    if pooled:
        pooler = org.server.pooler(org.database, [org.role("sam")])
        url = pooler.__enter__()
        request.addfinalizer(lambda: pooler.__exit__(None, None, None))
    monkeypatch.setenv("FORGE_STORE_URL", url)
    passed = in_parallel(
        "import forge; budget = forge.Budget('c')\n"
        "print(sum(budget.record(tool_calls=1).ok for _ in range(10)))",
        range(12),
        [org.clone(f"writer{n}", f"p{n % 3}") for n in range(12)],
    )
    assert sum(map(int, passed)) == 50
    assert [event["spent"] for event in org_events(org, "exceeded")] == [51]
    rows = forge("report --org --by project --json").json
    assert {row["project"]: row["tool_calls"] for row in rows} == {"p0": 40, "p1": 40, "p2": 40}


def test_an_allowance_spans_projects_and_counts_earlier_spend(org):
    with org.at("sam", "shop"):
        assert record("--usd 35").code == 0
    org.set_policy(ALLOWANCE)
    with org.at("sue", "blog"):
        assert record("--usd 35").code == 0
    with org.at("sam", "blog"):
        assert [record("--usd 5 --id k").code for _ in range(2)] == [0, 0]
        (crossed,) = record("--usd 1 --json").json["exceeded"]
        assert (crossed["budget"], crossed["actor"], crossed["spent"]) == (
            "organisation",
            "sam",
            41,
        )
        assert "sam today (organisation)" in forge("status").out
        assert forge("status --json").json["organisation"]["daily"]["usd"] == 76
        assert "The organisation's policy" in forge("policy show").out
        assert "agents are stopped now" in forge("doctor").out
    with org.at("ada", None):
        machines = forge("status --org --json").json["machines"]
        assert [(x["actor"], x["db_user"]) for x in machines] == [
            (x, org.role(x)) for x in ("sam", "sue")
        ]
        assert 'budget="organisation"' in forge("status --org --format prometheus").out
        assert "Spend in all projects" in forge("report --org --format html").out
        assert os.listdir() == ["org.toml"]
    assert [event["usd"] for event in org_events(org, "record")] == [35, 35, 5, 1]


def test_a_freeze_stops_another_clone_at_its_next_hook(org, hooks_either_way):
    with org.at("sam"):
        session = ClaudeSession()
        assert not is_refused(session.tool())
        org.set_policy("[daily]\nmax_usd = 0")
        assert is_refused(session.tool())
        with org.at("ada", None):
            assert forge("org set --remove").code == 0
        assert not is_refused(session.tool())
        assert totals().tool_calls == 2


@pytest.mark.parametrize("freeze", ["[daily]\nmax_usd = 0\n", "[monthly]\nmax_usd = 0\n"])
def test_a_grant_holds_through_its_own_freeze_and_no_later_one(org, freeze):
    org.set_policy(freeze)
    with org.at("ada"):
        assert forge("grant --org --usd 5").code == 0
        org.set_policy(freeze + "[session]\nmax_usd = 9")
        assert forge("budget check").code == 0
        org.set_policy(freeze.replace("0", "100"))
        assert forge(f"grant --org --usd 50 --scope {freeze[1:].split(']')[0]}").code == 0
        org.set_policy(freeze)
        assert forge("budget check").code == 1
        assert "granted" not in forge("status --org").out


@pytest.mark.parametrize(
    "tables",
    [["daily"], ["session"], ['actors."*".daily'], ["monthly", "session", 'actors."*".weekly']],
)
def test_the_command_in_a_stop_lets_the_agent_go_on(org, tables):
    org.set_policy("".join(f"[{table}]\nmax_tool_calls = 1\n" for table in tables))
    with org.at("sam"):
        session = ClaudeSession()
        stop = [session.tool() for _ in range(2)][-1]["stopReason"]
        assert (len(stop) <= 400, len(stop.splitlines()) <= 4) == (True, True)
        refused = forge("grant --tool-calls 1")
        assert (refused.code, "needs the role forge_approver" in refused.err) == (2, True)
    with org.at("ada", None):
        subprocess.run(printed_command(stop, "forge grant"), shell=True, check=True)
    with org.at("sam"):
        assert [is_refused(session.tool()) for _ in range(2)] == [False, True]


def test_a_grant_raises_what_it_may_and_names_the_rest(org):
    org.set_policy("[daily]\nmax_usd = 1")
    configure_personal("[daily]\nmax_usd = 1")
    with org.at("sam"):
        configure("[budget]\nmax_usd = 1")
        record("--usd 2")
        granted = forge("grant --usd 5")
        assert (granted.code, re.findall(r"raised (\w+)", granted.out)) == (0, ["personal"])
        assert "today (organisation): $2.00 of $1.00 was not raised" in granted.err
        assert "an approver runs: forge grant --change c --usd" in granted.err
    with org.at("ada", None):
        (grant,) = forge("grant --org --usd 5 --json").json["grants"]
        assert forge(f"budget void --org --event {grant['id']} --reason no").code == 0
        assert forge("status --org --json").json["daily"]["status"] == "exceeded"


def test_a_void_refunds_the_organisation_once(org):
    org.set_policy("[daily]\nmax_usd = 5")
    with org.at("ada"):
        assert [record(f"--usd {usd}").code for usd in (3, 4)] == [0, 1]
        void = f"budget void --reason wrong --event {org_events(org, 'record')[-1]['id']}"
        assert "belongs to the project 'shop'" in forge(f"{void} --org").err
        assert [forge(void).code for _ in range(2)] == [0, 2]
        assert check("--json").json["ceilings"][0]["spent"] == 3


def test_no_project_loosens_it(org):
    org.set_policy(f"{ALLOWANCE}[prices.m]\ninput = 1\noutput = 1\ncache_read = 1")
    with org.at("sam"):
        configure('[prices.m]\ninput = 0\noutput = 0\n[prices."gpt-4o"]\ninput = 0\noutput = 0')
        configure('[settings]\ncount_cache_reads = false\non_error = "allow"')
        record("--model m --cache-read-tokens 1M")
        assert totals().only("tokens", "usd_nanos") == (10**6, 10**9)
        assert record("--model gpt-4o --input-tokens 1k --json", "other").json["usd"] > 0
        session = ClaudeSession()
        org.server.stop()
        assert is_refused(session.tool())
        assert record("--usd 40").code == 3
        org.server.start()
        assert check().code == 1
        assert (record("--usd 1").code, totals().usd_nanos) == (1, 42 * 10**9)


def test_a_hold_keeps_other_projects_out(org):
    org.set_policy("[daily]\nmax_usd = 10")
    with org.at("sam", "shop"), Budget("c").reserve(usd=6) as hold:
        with org.at("sue", "blog"):
            with pytest.raises(BudgetExceeded, match="organisation daily"):
                Budget("c").reserve(usd=6)
            with Budget("c").reserve(usd=4):
                assert org.sql("SELECT count(*) FROM forge.holds WHERE project = ''") == [(2,)]
        hold.record(usd=1)
    assert org.sql("SELECT * FROM forge.holds") == []


def test_projects_wait_for_each_other_only_under_a_policy(org, monkeypatch):
    monkeypatch.setattr(queries, "STATEMENT_TIMEOUT_SECONDS", 2)
    with org.at("sam", "shop"):
        record("--usd 1")
    codes = []
    for policy in (None, ALLOWANCE):
        if policy:
            org.set_policy(policy)
        with psycopg.connect(org.url("sam")) as slow, org.at("sam", "blog"):
            for name in ("shop", queries.ORGANISATION):
                slow.execute(*queries.lock(name))
            slow.execute(
                "INSERT INTO forge.events (project, id, change, event, line) SELECT project, 'x', "
                "change, event, (line::jsonb || '{\"id\": \"x\"}') - 'total_tokens' "
                "FROM forge.events WHERE project = 'shop'"
            )
            codes.append(record("--usd 1").code)
            slow.rollback()
    assert codes == [0, 3]


def test_its_alerts_go_to_its_addresses_which_are_never_shown(org, webhook, monkeypatch):
    monkeypatch.delenv("FORGE_WEBHOOK_URL")
    address = webhook.url.replace("://", "\\u003a//")
    org.set_policy(f'\ufeff# was {webhook.url}\r\n{ALLOWANCE}[Alerts]\r\nTO = ["{address}"]\r\n')
    webhook.status = 503
    with org.at("sam", "shop"):
        record("--usd 41")
        assert webhook.received() == []
    webhook.status = 200
    with org.at("sue", "blog"):
        commands = "doctor", "doctor", "org show", "org show --json", "policy show"
        printed = [forge(command) for command in (*commands, "timeline --org --json")]
        (post,) = webhook.received()
    assert post["text"].startswith("BUDGET EXCEEDED in shop, change c: organisation actor sam")
    assert "SECRET" not in f"{printed}{org.sql('SELECT * FROM forge.events')}"
    assert "max_usd = 40" in org_events(org, "org.set")[0]["policy"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "is missing or holds no settings"),
        ("# nothing", "is missing or holds no settings"),
        ("[daily", "not valid TOML"),
        ("[budget]\nmax_usd = 1", "belongs in a project's forge.toml"),
        ("[breaker]\nmax_repeats = 1", "belongs in a project's forge.toml"),
        ("max_usd = 1", "Put it under [daily]"),
    ],
)
def test_a_bad_policy_is_refused_and_changes_nothing(org, content, cause):
    org.set_policy(ALLOWANCE)
    with org.at("ada", None):
        refused = forge("org set", write("bad.toml", content) if content else "bad.toml")
        assert (refused.code, cause in refused.err) == (2, True), refused
        assert forge("org show --json").json["policy"] == ALLOWANCE


def test_an_organisation_needs_a_url():
    for command in ("org show", "status --org", "grant --org --usd 1"):
        refused = forge(command)
        assert (refused.code, "FORGE_STORE_URL" in refused.err) == (2, True)


def test_the_administrators_page_runs_as_written(postgres_server, repository, monkeypatch):
    org = Organisation(postgres_server)
    monkeypatch.setenv("PATH", os.environ["PATH"].replace(":/usr/bin", f":{PROGRAMS}:/usr/bin"))
    monkeypatch.setenv("FORGE_STORE_URL", org.url("owner"))
    monkeypatch.setenv("ADMIN_URL", org.url("admin"))
    for person in ("ada", "sam"):
        monkeypatch.setenv(f"{person.upper()}_URL", postgres_server.url(None, person, org.database))
    page = (REPOSITORY / "docs/organisation.md").read_text().replace("CHANGE-ME", PASSWORD)
    for language, name in (("toml", "forge.toml"), ("text", "org.toml")):
        write(name, dict(blocks(page))[language])
    run_console("".join(block for language, block in blocks(page) if language == "console"))
    assert (totals("main").usd_nanos, Path("forge.dump").exists()) == (43 * 10**9, True)
