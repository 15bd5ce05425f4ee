"""What the search for unwatched sessions costs."""

import json
import time
import uuid
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.timing import Case, interleaved, print_table, run
from forge.core import clock
from forge.hooks.session import SessionState
from forge.hosts.base import Baseline

ROUNDS = 7
FORGE = "forge-budget"


def looking(bench: Bench) -> None:
    rows = [[f"{sessions:,}", *_measure(bench.scratch, sessions)] for sessions in (0, 10_000)]
    headers = ["Watched sessions", "first `status`", "`status`", "`doctor`", "first hook"]
    print_table("Looking for unwatched sessions, in ms", headers, rows)


def _measure(scratch: Path, sessions: int) -> list[str]:
    home, project = scratch / f"looking-{sessions}", scratch / f"looking-{sessions}/shop"
    project.mkdir(parents=True)
    (project / "forge.toml").write_text("[daily]\nmax_usd = 1e6\n")
    forge = ["env", f"HOME={home}", FORGE]
    run(Case([*forge, "hooks", "install", "claude"], project))
    for _ in range(sessions):
        _add_watched_session(home, project)
    time.sleep(2.5)  # A look reads again what was written just before it.

    def new_session() -> bytes:
        names = {"session_id": str(uuid.uuid4()), "cwd": str(project)}
        return json.dumps(names | {"hook_event_name": "SessionStart"}).encode()

    cases = {
        "status": Case([*forge, "budget", "status"], project),
        "doctor": Case([*forge, "doctor"], project),
        "hook": Case([*forge, "hooks", "run", "claude"], project, new_session),
    }
    first = f"{run(cases['status'])[0] * 1000:,.0f}"
    return [first, *(timing.cells()[0] for timing in interleaved(cases, ROUNDS).values())]


def _add_watched_session(home: Path, project: Path) -> None:
    name, now = str(uuid.uuid4()), clock.stamp(clock.now())
    message = {"id": name, "model": "claude-sonnet-4-5", "usage": {"input_tokens": 100}}
    row = {"sessionId": name, "cwd": str(project), "timestamp": now, "message": message}
    log = "".join(f"{json.dumps(row | {'type': kind})}\n" for kind in ["user", "assistant"] * 10)
    state = SessionState(str(project), str(project), in_project=True, baseline=Baseline(now))
    for path, content in (
        (home / f".claude/projects/shop/{name}.jsonl", log),
        (home / f".local/state/forge-budget/sessions/claude-{name}.json", state.to_json()),
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
