"""The commands and the hook without the worker, beside baselines and peers."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import data
from benchmarks.bench import Bench
from benchmarks.timing import Case, interleaved, print_table, run

IMPORTS = "import docopt, yaml, tomllib, structlog"
RECORD = "forge budget record --change change-1 --tokens 600 --usd 0.01 --session s"
HOOK = ("forge-budget", "hooks", "run", "claude")
CHECK = "forge budget check --change change-1 --session s"


def python(program: str, folder: Path) -> Case:
    return Case([sys.executable, "-c", program], folder)


def hook(
    folder: Path, log_megabytes: float, *, records: bool = True, command: Sequence[str] = HOOK
) -> Case:
    """A warm hook. One that `records` finds a new response in the log, and a tool to admit."""
    log = folder / f"logs/{os.urandom(8).hex()}.jsonl"

    def payload(event: str, **fields: str) -> bytes:
        common = {"session_id": log.stem, "transcript_path": str(log), "cwd": str(folder)}
        call = {"tool_name": "Bash", "tool_input": {"command": "pytest -q | tail"}}
        return json.dumps({**common, "hook_event_name": event, **call, **fields}).encode()

    def next_call() -> bytes:
        rows, call_id = data.claude_turn(log.stem)
        with open(log, "a") as file:
            file.write(rows)
        return payload("PreToolUse", tool_use_id=call_id)

    idle = Case(command, folder, lambda: payload("UserPromptSubmit"))
    run(idle)
    data.grow_log(log, log_megabytes)
    for _ in range(5):  # a long log takes more than one hook to read
        run(idle)
    return idle._replace(prepare=next_call) if records else idle


def commands(bench: Bench) -> None:
    projects, scratch, smallest = bench.projects, bench.scratch, min(bench.sizes)
    cases = {"import baseline": python(IMPORTS, scratch), "bare interpreter": python("", scratch)}
    peer = str(bench.peers / "venv/bin/subagent-budget")
    for size, folder in projects.items():
        cases[f"`check`, {size:,} events"] = Case(CHECK.split(), folder)
        cases[f"`record`, {size:,} events"] = Case(RECORD.split(), folder)
        cases[f"warm hook, {size:,} events"] = hook(folder, 0.05)
    cases[f"warm hook, 50 MB log, {smallest:,} events"] = hook(projects[smallest], 50)
    cases[f"warm hook, nothing to record, {smallest:,} events"] = hook(
        projects[smallest], 0.05, records=False
    )
    for size in [size for size in projects if size <= 100_000]:  # it rereads them all each time
        home = peer_home(peer, scratch / f"peer-{size}", size)
        for verb, more in (("check", []), ("record", ["--tokens", "1"])):
            command = ["env", f"HOME={home}", peer, verb, "--agent", "a", *more]
            cases[f"subagent-budget `{verb}`, {size:,} events"] = Case(command, scratch)
    timings = interleaved(cases, bench.rounds)
    rows = []
    for name, timing in timings.items():
        small = timings.get(f"{name.partition(',')[0]}, {smallest:,} events")
        growth = timing.ratio_to(small) if small and "nothing" not in name else ""
        rows.append([name, *timing.cells(), timing.ratio_to(timings["import baseline"]), growth])
    print_table("Without the worker", ["", "ms", "peak MB", "to baseline", "to smallest"], rows)


def peer_home(peer: str, home: Path, size: int) -> Path:
    """A home in which subagent-budget's ledger has `size` lines."""
    home.mkdir()
    command = ["env", f"HOME={home}", peer, "record", "--agent", "a", "--tokens", "0"]
    run(Case(command, home))
    ledger = next(home.rglob("*.jsonl"))
    ledger.write_bytes(ledger.read_bytes() * size)
    return home
