"""Times whole processes against each other, interleaved so that a busy machine slows all alike."""

import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

# A child's peak memory starts at its parent's, so a tiny parent has to do the measuring.
_PEAK_KB = (
    "import os, sys; quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]\n"
    "pid = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)\n"
    "print(os.wait4(pid, 0)[2].ru_maxrss)"
)


class Case(NamedTuple):
    command: Sequence[str]
    folder: Path
    #: Runs untimed before each run, and returns the command's input.
    prepare: Callable[[], bytes] = bytes


class Timing(NamedTuple):
    seconds: list[float]
    peak_mb: float
    #: The processor time of each run, which differs for a program that uses several cores.
    cpu_seconds: Sequence[float] = ()

    def ratio_to(self, other: "Timing") -> str:
        """The median of each round's own ratio."""
        ratios = (mine / theirs for mine, theirs in zip(self.seconds, other.seconds, strict=True))
        return f"{statistics.median(ratios):.2f}x"

    def cpu_ratio_to(self, other: "Timing") -> str:
        return Timing(self.cpu_seconds, 0).ratio_to(Timing(other.cpu_seconds, 0))

    def cells(self) -> list[str]:
        return [f"{statistics.median(self.seconds) * 1000:,.0f}", f"{self.peak_mb:.0f}"]


def interleaved(cases: Mapping[str, Case], rounds: int) -> dict[str, Timing]:
    """The run that measures memory comes first, and also warms the caches."""
    timings = {}
    for name, case in cases.items():
        measured = case._replace(command=[sys.executable, "-S", "-c", _PEAK_KB, *case.command])
        peak = int(run(measured, subprocess.PIPE)[1])
        timings[name] = Timing([], peak / (2**20 if sys.platform == "darwin" else 2**10), [])
    for _ in range(rounds):
        for name, case in cases.items():
            before = _childrens_cpu_seconds()
            timings[name].seconds.append(run(case)[0])
            timings[name].cpu_seconds.append(_childrens_cpu_seconds() - before)
    return timings


def _childrens_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(case: Case, stdout: int = subprocess.DEVNULL) -> tuple[float, bytes]:
    payload, started = case.prepare(), time.perf_counter()
    done = subprocess.run(
        case.command, cwd=case.folder, input=payload, stdout=stdout, stderr=subprocess.PIPE
    )
    if done.returncode:
        raise SystemExit(f"{' '.join(case.command)} failed: {done.stderr.decode()}")
    return time.perf_counter() - started, done.stdout


def print_table(title: str, headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    rule = ["---", *["---:"] * (len(headers) - 1)]
    lines = (f"| {' | '.join(cells)} |" for cells in (headers, rule, *rows))
    print(f"\n## {title}\n", *lines, sep="\n", flush=True)
