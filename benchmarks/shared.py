"""The shared store beside pgbench, which sends the very statements that Forge does."""

import os
import re
import statistics
import subprocess
import sys
from functools import partial
from itertools import islice
from pathlib import Path
from timeit import timeit
from unittest import mock

import psycopg

from benchmarks import data
from benchmarks.bench import Bench
from benchmarks.timing import print_table
from forge import Budget
from forge.core.context import Context
from forge.store.postgres.connection import Connection
from forge.store.postgres.server import Server as Target
from forge.timeline.writing import emit
from tests.support.postgres import PASSWORD, PROGRAMS, Server

_SECONDS = 2
_FORGE = (sys.executable, "-m", "forge")
_POLICY = "[budget]\nmax_usd = 1e6\n[daily]\nmax_usd = 1e6\n"
_CLIENT = f"""
import sys, time, forge
budget, count = forge.Budget("change-1"), 0
budget.record(tokens=1)
print(flush=True)
sys.stdin.readline()
end = time.monotonic() + {_SECONDS}
while time.monotonic() < end:
    budget.record(tokens=600, usd="0.01")
    count += 1
print(count / {_SECONDS})
"""


def beside_pgbench(bench: Bench) -> None:
    with Server.running() as server:
        os.environ["FORGE_STORE_URL"] = server.url()
        clones = [_clone(bench.scratch / f"clone-{number}", "team") for number in range(8)]
        scripts, rows = _pgbench_scripts(clones[0], bench.scratch), []
        for clients in (1, 2, 8):
            rounds = [
                [
                    _forge_rate(clones[:clients]),
                    *(_pgbench_rate(server, s, clients) for s in scripts),
                ]
                for _ in range(5)
            ]
            medians = [f"{statistics.median(each):,.0f}" for each in zip(*rounds, strict=True)]
            ratios = [statistics.median(each[0] / each[n] for each in rounds) for n in (1, 2)]
            rows.append([str(clients), *medians, *(f"{ratio:.2f}x" for ratio in ratios)])
        headers = ["clients", "Forge", "pgbench, plain", "pgbench, fused", "to plain", "to fused"]
        print_table("PostgreSQL, records a second", headers, rows)


def organisation(bench: Bench) -> None:
    with Server.running() as server:
        _organisation(server, bench.scratch)


def growth(bench: Bench) -> None:
    with Server.running() as server:
        _growth(server, bench.scratch, max(bench.sizes))


def _organisation(server: Server, scratch: Path) -> None:
    """Eight spenders, each setting in a database of its own. The rounds take turns."""
    settings = {
        "1 project": (1, False),
        "4 projects": (4, False),
        "4 projects, one policy": (4, True),
    }
    policy = scratch / "org.toml"
    policy.write_text('[monthly]\nmax_usd = 1e6\n[actors."*".daily]\nmax_usd = 1e6\n')
    roles = subprocess.check_output([*_FORGE, "org", "roles"], text=True)
    places, rates = {}, {name: list[float]() for name in settings}
    for name, (projects, has_policy) in settings.items():
        database = server.new_database()
        os.environ["FORGE_STORE_URL"] = server.url(database=database)
        command = ["org", "set", str(policy) if has_policy else "--remove"]
        subprocess.run([*_FORGE, *command], cwd=scratch, check=True, capture_output=True)
        login = f"CREATE ROLE {database} LOGIN PASSWORD '{PASSWORD}' IN ROLE forge_spender"
        server.sql(roles + login, database=database)
        clones = [_clone(scratch / f"{database}-{n}", f"p{n % projects}") for n in range(8)]
        places[name] = server.url(user=database, database=database), clones
    for _ in range(5):
        for name, (url, clones) in places.items():
            os.environ["FORGE_STORE_URL"] = url
            rates[name].append(_forge_rate(clones))
    one = statistics.median(rates["1 project"])
    rows = [
        [name, f"{(rate := statistics.median(each)):,.0f}", f"{rate / one:.2f}x"]
        for name, each in rates.items()
    ]
    print_table("An organisation, 8 spenders", ["setting", "records a second", "ratio"], rows)


def _clone(folder: Path, project: str) -> Path:
    folder.mkdir()
    (folder / "forge.toml").write_text(f'{_POLICY}[store]\nproject = "{project}"\n')
    return folder


def _pgbench_scripts(clone: Path, scratch: Path) -> list[Path]:
    """One record's statements: sent one by one, and fused into Forge's own round trips."""
    budget = Budget("change-1", root=clone)
    budget.record(tokens=1)
    with mock.patch.object(Connection, "run", autospec=True, side_effect=Connection.run) as sent:
        budget.record(tokens=600, usd="0.01")
    with psycopg.connect(os.environ["FORGE_STORE_URL"]) as connection:
        bind = psycopg.ClientCursor(connection).mogrify
        trips = [[bind(*query) for query in call.args[1]] for call in sent.call_args_list]
    text = "\n".join("\\;".join(trip) + ";" for trip in trips)
    # Each run of the script must store an event with an id of its own.
    text = text.replace("SELECT project, id,", "SELECT project, left(gen_random_uuid()::text, 20),")
    scripts = {scratch / "plain.sql": text.replace("\\;", ";\n"), scratch / "fused.sql": text}
    for path, script in scripts.items():
        path.write_text(script)
    return list(scripts)


def _forge_rate(clones: list[Path]) -> float:
    pipe = subprocess.PIPE
    clients = [
        subprocess.Popen([sys.executable, "-c", _CLIENT], cwd=clone, stdin=pipe, stdout=pipe)
        for clone in clones
    ]
    for client in clients:
        client.stdout.readline()  # type: ignore[union-attr]
    for client in clients:
        os.write(client.stdin.fileno(), b"\n")  # type: ignore[union-attr]
    return sum(float(client.communicate()[0]) for client in clients)


def _pgbench_rate(server: Server, script: Path, clients: int) -> float:
    options = f"-n -T {_SECONDS} -c {clients} -j {clients} -f".split()
    printed = subprocess.check_output(
        [f"{PROGRAMS}/pgbench", *options, script, server.url()], text=True
    )
    return float(re.findall(r"tps = ([\d.]+)", printed)[0])


def _growth(server: Server, scratch: Path, largest: int) -> None:
    budgets, sizes = {}, {}
    for size in (1000, largest):
        database = server.new_database()
        url, clone = server.url(database=database), _clone(scratch / f"size-{size}", "shop")
        target = Target(url, "shop", Context.of_process())
        history = data.history(size)
        while batch := list(islice(history, 2000)):
            with target.exchange(exclusive=True) as exchange:
                exchange.append(emit(batch, data.ORIGIN, ""))
        server.sql("VACUUM ANALYZE", database=database)
        sizes[size] = server.sql("SELECT pg_database_size(%s)", [database])[0][0]
        budgets[size] = url, Budget("change-1", root=clone)
    server.sql("CHECKPOINT")
    costs: dict[int, list[float]] = {size: [] for size in budgets}
    for _ in range(9):
        for size, (url, budget) in budgets.items():
            os.environ["FORGE_STORE_URL"] = url
            record = partial(_keyed_record, budget)
            costs[size].append(timeit(record, number=100) * 10)
    small = statistics.median(costs[1000])
    rows = [
        [
            f"{size:,}",
            f"{(cost := statistics.median(each)):.2f}",
            f"{cost / small:.2f}x",
            f"{sizes[size] / 10**6:,.0f}",
        ]
        for size, each in costs.items()
    ]
    print_table(
        "PostgreSQL as history grows", ["events", "ms a record", "ratio", "database MB"], rows
    )


def _keyed_record(budget: Budget) -> None:
    budget.record(tokens=600, usd="0.01", id=os.urandom(8).hex())
