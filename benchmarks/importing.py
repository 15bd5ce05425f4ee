"""Measures `forge budget import` beside ccusage, and `Budget.record` beside a bare append."""

import os
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from timeit import timeit

from benchmarks import data
from benchmarks.bench import Bench
from benchmarks.timing import Case, Timing, interleaved, print_table, run
from forge import Budget, files

#: Each log's size in megabytes, and whether it holds tool results.
LOGS = {"50 KB": (0.05, True), "50 MB": (50, True), "50 MB, replies only": (50, False)}
BARE = "append 700 bytes and sync"
_CALLS_PER_ROUND = 200


def importing(bench: Bench) -> None:
    """Print how long imports take, as whole processes and in turn with ccusage."""
    ccusage = next(bench.peers.glob("node_modules/@ccusage/*/bin/ccusage"))
    ccusage.chmod(0o755)  # npm leaves that to the package's JavaScript launcher
    rows = []
    for number, (name, (megabytes, results)) in enumerate(LOGS.items()):
        folder = bench.scratch / f"import-{number}"
        log = folder / "claude/projects/shop/session.jsonl"
        data.grow_log(log, megabytes, with_results=results)
        peer = f"{ccusage} claude daily --offline --json".split()
        cases = dict(_imports(folder, log))
        cases["ccusage"] = Case(["env", f"CLAUDE_CONFIG_DIR={folder}/claude", *peer], folder)
        timings = interleaved(cases, 7)
        for case, timing in timings.items():
            ratios = timing.ratio_to(timings["ccusage"]), timing.cpu_ratio_to(timings["ccusage"])
            rows.append([f"{name}: {case}", *timing.cells(), *ratios])
        shutil.rmtree(folder)
    print_table("Importing", ["", "ms", "peak MB", "to ccusage", "in CPU time"], rows)


def in_process(bench: Bench) -> None:
    """Print how many calls one thread makes in a second, for projects of each size."""
    with open(bench.scratch / "bare.jsonl", "ab", buffering=0) as file:
        steps: dict[str, Callable[[], object]] = {
            BARE: lambda: (file.write(b"x" * 700), os.fsync(file.fileno())),
            "the same, and replace a small file": lambda: (
                steps[BARE](),
                files.replace(bench.scratch / "bare.yaml", b"x" * 60, sync=False),
            ),
        }
        for size, folder in bench.projects.items():
            budget = Budget("change-1", root=folder, session="s")
            steps[f"`Budget.record`, {size:,} events"] = partial(budget.record, tokens=600)
            steps[f"`Budget.check`, {size:,} events"] = budget.check
        seconds: dict[str, list[float]] = {name: [] for name in steps}
        for _ in range(5):
            for name, step in steps.items():
                seconds[name].append(timeit(step, number=_CALLS_PER_ROUND))
    rows = []
    for name, each in seconds.items():
        rate = f"{_CALLS_PER_ROUND / statistics.median(each):,.0f}"
        share = Timing(seconds[BARE], 0).ratio_to(Timing(each, 0))
        rows.append([name, rate, share])
    print_table("In process", ["", "calls a second", "to the bare rate"], rows)


def _imports(folder: Path, log: Path) -> Iterator[tuple[str, Case]]:
    """Yield each way of importing a log. Each has a project of its own, already imported once."""
    preparations = {
        "first `import`": lambda store: shutil.rmtree(store),
        "first `import`, prices cached": _keep_only_prices,
        "the same `import` again": lambda store: None,
        "again, after the log has changed": lambda store: _backdate(store.parent / log.name),
    }
    for number, (name, prepare) in enumerate(preparations.items()):
        project = folder / f"project-{number}"
        project.mkdir()
        (project / "forge.toml").write_text(data.POLICY)
        _backdate(shutil.copy(log, project))
        case = Case(["forge", "budget", "import", "claude", log.name, "--change", "c"], project)
        run(case)
        yield name, case._replace(prepare=partial(_no_input, prepare, project / ".forge"))


def _no_input(prepare: Callable[[Path], object], store: Path) -> bytes:
    prepare(store)
    return b""


def _keep_only_prices(store: Path) -> None:
    prices = (store / "rates.json").read_bytes()
    shutil.rmtree(store)
    store.mkdir()
    (store / "rates.json").write_bytes(prices)


def _backdate(log: Path) -> None:
    """Date a log a minute back, since Forge always rereads one that is still being written."""
    os.utime(log, (time.time() - 60,) * 2)
