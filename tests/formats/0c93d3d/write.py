"""Wrote this folder. What it wrote must never be edited.

Run it from the top of a checkout of commit 0c93d3d, with that checkout's own Python:

    PYTHONPATH=. .venv/bin/python -B PATH/TO/write.py

`spend/` holds a home folder and three projects: `shop` and `blog` keep their spend locally, and
`team` keeps it in `postgresql.sql`. `printed.json` holds what that commit printed for them at NOW,
before and after it delivered their outboxes. `hooks/` holds every host's hooks in every scope.

A name that began with a dot begins with `dot-`, and a host's database is kept as SQL. @ROOT@ stands
for `spend/` or `hooks/`, @BIN@ for the folder of Forge's programs, and @CHECKOUT@ for its source.
"""

import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import chdir
from datetime import datetime, timedelta
from pathlib import Path
from unittest import mock

from forge.budget.sides import Side

from forge import Budget
from forge.core import clock
from tests import agents
from tests.postgres import PROGRAMS, Server, faulty_proxy, free_port
from tests.support import REPOSITORY, configure_personal, events, forge, run_git, write

HERE, ROOT = Path(__file__).resolve().parent, Path("/tmp/forge-fixture")
PLACES = {"@ROOT@": ROOT, "@BIN@": Path(sys.executable).parent, "@CHECKOUT@": REPOSITORY}
NOW = datetime.fromisoformat("2026-12-29T12:00Z")
PERIODS = """\
[session]
max_usd = 9
[daily]
max_usd = 50
[monthly]
max_usd = 500
[rolling."1h"]
max_usd = 40
"""
POLICY = f'[budget]\nmax_usd = 5\nwarn_at = 0.5\n{PERIODS}[actors."*".daily]\nmax_usd = 30\n'
HOSTS = {
    "claude": agents.ClaudeSession,
    "codex": agents.CodexSession,
    "gemini": agents.GeminiSession,
    "opencode": agents.OpenCodeSession,
    "pi": agents.PiSession,
    "copilot": agents.CopilotSession,
}
OWN_SETTINGS = {"model": "opus", "permissions": {"deny": ["Bash(forge budget reset *)"]}}
moment = NOW


def set_clock(**before_now):
    global moment
    moment = NOW - timedelta(**before_now)


def run(line, *words, code=0):
    global moment
    moment += timedelta(seconds=1)
    result = forge(line, *words)
    assert result.code == code, (line, result)


def start(name, policy):
    write(ROOT / name / "forge.toml", policy)
    os.chdir(ROOT / name)
    run_git("init", "-q", "-b", "main")
    run_git("add", "forge.toml")
    run_git("commit", "-qm", "first")


def last(kind):
    return events(kind)[-1]["id"]


def early_spend():
    set_clock(days=30)
    run("budget record --change done --usd 1 --actor bob")
    set_clock(days=1)
    run("budget reset --change done")
    run("budget record --change done --usd 0.25 --tool-calls 2 --tool Bash")
    write(".forge/changes/old/budget.yaml", "tokens: 1200\nusd: 0.42\ntool_calls: 37\nrecords: 5\n")
    run("budget record --change old --tokens 1")


def spend():
    set_clock(minutes=30)
    run("budget record --usd 2.5 --id deploy --actor ada --session s1")
    run("budget record --model claude-sonnet-4-5 --input-tokens 1k --output-tokens 200 --id ask")
    run("budget record --usd 4", code=1)
    run("budget void --reason typo --event", last("record"))
    run("policy set --max-usd 6 --reason", "nearly done")
    for scope in ("change", "session --session s1", "daily", "monthly", "rolling"):
        run(f"budget grant --usd 2 --reason more --scope {scope}")
    run("budget grant --usd 3 --reason more --scope daily --actor ada")
    run("budget grant --usd 7 --reason mistake --scope change")
    run("budget void --reason revoked --event", last("grant"))
    run("budget record --change merged --usd 0.5")
    run("budget grant --change merged --usd 1 --reason more --scope change")
    run("budget close --change merged")
    run("budget record --change again --usd 0.125")
    run("budget reset --change again")
    for capture in ("claude/plain", "codex/basic-0.140.0"):
        logs = REPOSITORY / "tests/captures" / capture
        run(f"budget import {capture.split('/')[0]} --change history", logs)
    Budget(actor="ada", session="s1").reserve(usd="1.25", ttl=3600).__enter__()


def live_session(host, name):
    """A session that had 7,000 tokens before its first hook, and then 100 and one tool call."""
    session = HOSTS[host](start=False)
    session.id, session.path = name, Path.home() / f"logs/{name}.jsonl"

    def respond(tokens, total):
        # A log that named the real folder would change its length with the placeholder.
        with mock.patch.object(session, "cwd", "/shop"):
            if host == "claude":
                session.log(agents.claude_row(f"msg_{name}_{total}", tokens))
            elif host == "codex":
                row = agents.codex_totals(total, tokens)
                session.log({**row, "timestamp": clock.stamp(moment)})
            elif host == "gemini":
                row = {"id": f"{name}-{total}", "type": "gemini", "model": "gemini-2.5-pro"}
                session.log({**row, "timestamp": clock.stamp(moment), "tokens": {"input": tokens}})
            else:
                session.respond(tokens)

    with mock.patch.dict(os.environ, FORGE_CHANGE=name):
        set_clock(minutes=20)
        respond(7000, 7000)
        set_clock(minutes=10)
        session.hook(session.prompt_event)
        set_clock(minutes=9)
        respond(100, 7100)
        assert not agents.is_refused(session.tool(tool_use_id=f"toolu_{name}_0123456789"))


def killed(line, commits):
    """Run a command that dies when it has written this many of its two budgets."""
    if child := os.fork():
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
        return
    steps = iter([*[Side.commit] * commits, lambda _: os._exit(9)])
    Side.commit = lambda side: next(steps)(side)
    try:
        forge(line)
    finally:
        os._exit(1)


def on_server(url):
    return mock.patch.dict(os.environ, FORGE_STORE_URL=url)


def printed(url, only=""):
    project = [
        *(f"budget check --change {name}" for name in ("done", "old", "merged", "again")),
        "budget check --actor ada --session s1",
        "budget status",
        *(f"budget report --by {by}" for by in ("change", "model", "session", "actor", "day")),
    ]
    personal = ["budget check", "budget status", "budget report --by project"]
    lines = {
        "shop": [*project, *(f"{line} --global" for line in personal)],
        "blog": ["budget check", "budget report"],
        "team": project,
    }
    found = {}
    for name in lines:
        with chdir(ROOT / name), on_server(url if name == "team" else ""):
            chosen = [line for line in lines[name] if re.search(only, line)]
            found[name] = {line: forge(f"{line} --json").json for line in chosen}
            assert all(found[name].values()), found[name]
    return found


def with_placeholders(text):
    for placeholder, path in PLACES.items():
        text = text.replace(str(path), placeholder)
    return text


def freeze(target):
    for path in sorted(ROOT.rglob("*")):
        name = path.relative_to(ROOT).as_posix()
        if not path.is_file() or re.search(r"\.git/(?!forge-budget|info/exclude)", name):
            continue
        name, content = re.sub(r"(^|/)\.", r"\1dot-", name), path.read_bytes()
        if path.suffix == ".db":
            name, content = f"{name}.sql", "\n".join(sqlite3.connect(path).iterdump()) + "\n"
        elif "sqlite" not in path.suffix:
            content = with_placeholders(content.decode())
        write(HERE / target / name, content)


def write_spend(server):
    url = server.url()
    configure_personal(PERIODS.replace("= 50\n", "= 80\n"))
    start("team", POLICY + '[store]\nproject = "team"\nrequired = false\n')
    early_spend()  # The server takes this over when the machine joins it.
    start("shop", POLICY)
    early_spend()
    spend()
    run("budget grant --global --usd 4 --reason more --scope daily")
    os.chdir(ROOT / "team")
    with on_server(url):
        spend()
        live_session("claude", "team-claude")
    os.chdir(ROOT / "shop")
    for host in HOSTS:
        live_session(host, f"live-{host}")

    # The next write, in another project, moves this one's note to `for-projects/`.
    set_clock(minutes=5)
    killed("budget record --usd 0.01", commits=0)
    os.chdir(ROOT / "team")
    with faulty_proxy(server.port, "lose-answer") as port, on_server(server.url(port)):
        run("budget record --usd 0.02", code=3)
    with on_server(server.url(free_port())):
        run("budget record --usd 0.04", code=3)
    start("blog", "[budget]\nmax_usd = 5\n")
    run("budget record --usd 1")
    killed("budget record --usd 0.08", commits=1)

    freeze("spend")
    command = [PROGRAMS / "pg_dump", "--inserts", "--no-owner", url]
    dump = subprocess.check_output(command, text=True)
    write(HERE / "postgresql.sql", re.sub(r"(?m)^(\\.*|--.*|)\n", "", dump))

    set_clock()
    found = {"before": printed(url)}
    for name in ("shop", "blog", "team"):
        with chdir(ROOT / name), on_server(url if name == "team" else ""):
            assert forge("budget record --change delivery --tokens 1").code == 0
    found["after"] = printed(url, only="check(?! --change)|report")
    # One line for each command keeps the file small, and still easy to search.
    text = re.sub(r'("budget [^"]*": )', r"\n\1", json.dumps(found)).replace(" \n", "\n")
    write(HERE / "printed.json", with_placeholders(text) + "\n")


def write_hooks():
    start("shop", "[budget]\nmax_usd = 5\n")
    write(".git/info/exclude", "")
    for folder in (Path.home(), Path.cwd()):
        write(folder / ".claude/settings.json", json.dumps(OWN_SETTINGS | {"hooks": {}}))
    run("hooks install claude --scope local --statusline")
    for host in HOSTS:
        run(f"hooks install {host} --scope user")
        run(f"hooks install {host} --scope project", *["--strict"] * (host in ("codex", "pi")))
    freeze("hooks")


def in_scratch_folder(step, *arguments):
    ROOT.mkdir()
    try:
        (ROOT / "home").mkdir()
        step(*arguments)
    finally:
        shutil.rmtree(ROOT)


os.environ.clear()
os.environ.update(HOME=f"{ROOT}/home", PATH=f"{PLACES['@BIN@']}:/usr/bin:/bin", LANG="C.UTF-8")
os.environ.update(USER="dev", LOGNAME="dev", FORGE_WORKER="0", FORGE_CHANGE="feat/login")
os.environ.update(GIT_TEMPLATE_DIR="", TZ="UTC")
clock.now, socket.gethostname = lambda: moment, lambda: "laptop"
with Server.running() as postgres:
    in_scratch_folder(write_spend, postgres)
in_scratch_folder(write_hooks)
