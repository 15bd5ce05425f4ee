"""Hooks and commands through the worker, beside their aims."""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from benchmarks import data, embedded
from benchmarks.bench import Bench
from benchmarks.timing import Case, Timing, interleaved, print_table, run
from tests.support import rig

_PERSONAL_POLICY = "".join(f"[{scope}]\nmax_usd = 1e6\n" for scope in ("session", "daily"))
_TURNS = 20
_LIBRARIES = "import decimal, docopt, json, sqlite3, structlog, tomllib"
# One process plays every client, because starting 100,000 would add half an hour.
_MANY_CLIENTS = """
import sys
from forge.worker import address
from forge.worker.client import Call
rights = address.own_confinement()
for payload in sys.stdin.buffer:
    call, connection = Call(["hooks", "run", "claude"]), address.address_for(rights).connect()
    call.stdin = payload
    print(call.ask(connection, rights), flush=True)
    connection.close()
"""


@contextmanager
def running_worker(programs: Path, scratch: Path) -> Iterator[int]:
    del os.environ["FORGE_WORKER"]
    forge = [str(programs / "forge"), "worker"]
    run(Case([*forge, "start"], scratch))
    try:
        yield json.loads(run(Case([*forge, "status", "--json"], scratch), subprocess.PIPE)[1])[
            "pid"
        ]
    finally:
        run(Case([*forge, "stop"], scratch))


def installed_hook(programs: Path, folder: Path, scope: str, *settings: str) -> Case:
    """A warm hook with a new response and a tool call, run through a shell as a host runs it."""
    install = f"{programs}/forge hooks install claude --scope {scope}"
    run(Case(install.split(), folder))
    name = "settings.local.json" if scope == "local" else "settings.json"
    hooks = json.loads((folder / ".claude" / name).read_text())["hooks"]
    exports = "".join(f"export {setting}; " for setting in (f"PATH={programs}", *settings))
    command = exports + hooks["PreToolUse"][0]["hooks"][0]["command"]
    return embedded.hook(folder, 0.05, command=["/bin/sh", "-c", command])


def commands(bench: Bench) -> None:
    scratch, programs, rounds = bench.scratch, bench.programs, 3 * bench.rounds

    def project(name: str) -> Path:
        return data.make_project(scratch / f"worker-{name}", 1000)

    def repository(name: str) -> Path:
        run(Case(["git", "init", "--quiet", f"worker-{name}"], scratch))
        return project(name)

    config = scratch / "worker-config"
    (config / "forge-budget").mkdir(parents=True)
    (config / "forge-budget/forge.toml").write_text(_PERSONAL_POLICY)
    peer, folder = str(bench.peers / "venv/bin/subagent-budget"), project("commands")
    peer_home = embedded.peer_home(peer, scratch / "worker-peer", 1000)
    with running_worker(programs, scratch):
        cases = {
            "bare": Case([str(programs / "python"), "-c", "pass"], scratch),
            "libraries": Case([str(programs / "python"), "-c", _LIBRARIES], scratch),
            "local": installed_hook(programs, project("local"), "local"),
            "personal": installed_hook(
                programs, project("two"), "local", f"XDG_CONFIG_HOME={config}"
            ),
            "git": installed_hook(programs, repository("git"), "local"),
            "committed": installed_hook(programs, project("committed"), "project"),
            "off": installed_hook(programs, project("off"), "local", "FORGE_WORKER=0"),
        }
        for verb, own, more in (
            ("record", embedded.RECORD, ["--tokens", "1"]),
            ("check", embedded.CHECK, []),
        ):
            cases[verb] = Case(["env", *f"{programs}/{own}".split()], folder)
            theirs = ["env", f"HOME={peer_home}", peer, verb, "--agent", "a", *more]
            cases[f"peer {verb}"] = Case(theirs, scratch)
        timings = interleaved(cases, rounds)
    bare = "`python -c pass`"
    rows = [
        _row(what, aim, timings[case], timings[baseline], called)
        for what, aim, case, baseline, called in (
            ("Warm hook, as installed", "1.5x", "local", "bare", bare),
            ("The same, with a personal budget too", "1.8x", "personal", "bare", bare),
            ("Warm hook in a git repository", "", "git", "bare", bare),
            ("Warm hook, `project` scope", "", "committed", "bare", bare),
            ("Warm hook, `FORGE_WORKER=0`", "", "off", "bare", bare),
            ("The same, beside its libraries", "1.15x", "off", "libraries", "importing them alone"),
            ("`record`", "under 1x", "record", "peer record", "subagent-budget"),
            ("`check`", "under 1x", "check", "peer check", "subagent-budget"),
        )
    ]
    rows.append(claude_turns(scratch, programs, max(1, rounds // 20)))
    print_table("The worker", ["", "aim", "result", "ms", "baseline, ms"], rows)


def claude_turns(scratch: Path, programs: Path, rounds: int) -> list[str]:
    """Time the real Claude Code from one model request to the next, with and without hooks."""
    turns: dict[Path | None, list[float]] = {None: [], programs: []}
    for _ in range(rounds):
        for version, seconds in turns.items():
            home, folder = (Path(tempfile.mkdtemp(dir=scratch)) for _ in range(2))
            (folder / "forge.toml").write_text(data.POLICY)
            if version:
                run(Case([f"{version}/forge", "hooks", "install", "claude"], folder))
            arrivals = rig.drive("claude", folder, home, turns=_TURNS).arrivals
            seconds += [later - earlier for earlier, later in pairwise(arrivals[2:])]
    plain, hooked = (statistics.median(seconds) * 1000 for seconds in turns.values())
    added = f"{hooked - plain:.0f} ms added"
    return ["A turn of the real Claude Code", "", added, f"{hooked:.0f}", f"{plain:.0f}"]


def memory(bench: Bench) -> None:
    # In memory, since 100,000 synced writes to a disk can take an hour.
    with tempfile.TemporaryDirectory(dir="/dev/shm", prefix="forge-bench-") as folder:
        rows = list(_memory_rows(Path(folder), bench.programs, max(bench.sizes) // 10))
    print_table("The worker's largest process", ["after hooks", "MB"], rows)


def _memory_rows(scratch: Path, programs: Path, hooks: int) -> Iterator[list[str]]:
    """Yield the worker's memory after a tenth of the hooks, half of them, and all."""
    folder = data.make_project(scratch / "worker-memory", 1000)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        running_worker(programs, scratch) as pid,
        subprocess.Popen([programs / "python", "-c", _MANY_CLIENTS], cwd=folder, **pipes) as client,
    ):
        for number in range(hooks):
            if number % 1000 == 0:
                shutil.rmtree(folder / "logs", ignore_errors=True)
                session = embedded.hook(
                    folder, 0, command=[f"{programs}/forge", *embedded.HOOK[1:]]
                )
            client.stdin.write(session.prepare() + b"\n")
            client.stdin.flush()
            reply = client.stdout.readline()
            if reply != b"0\n":
                raise SystemExit(f"hook {number} was not admitted in silence: {reply}")
            if number + 1 in (hooks // 10, hooks // 2, hooks):
                yield [f"{number + 1:,}", f"{_largest_megabytes(pid):.1f}"]


def _row(what: str, aim: str, timing: Timing, baseline: Timing, called: str) -> list[str]:
    medians = (f"{statistics.median(each.seconds) * 1000:.1f}" for each in (timing, baseline))
    return [what, aim, f"{timing.ratio_to(baseline)} {called}", *medians]


def _largest_megabytes(worker: int) -> float:
    pids = [worker, *Path(f"/proc/{worker}/task/{worker}/children").read_text().split()]
    pages = max(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20
