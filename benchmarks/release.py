"""This checkout beside the released version, each with a project of its own.

Usage:
  python -m benchmarks.release BIN

BIN is the folder that holds the released version's `forge` and `forge-budget`.
"""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks import data, embedded
from benchmarks.timing import Case, interleaved, print_table


def compare(scratch: Path, released: Path, rounds: int) -> None:
    cases = {}
    for version, programs in (("released", released), ("now", Path(sys.executable).parent)):
        folder = data.make_project(scratch / f"side-by-side-{version}", 1000)
        for name, command in (("`record`", embedded.RECORD), ("`check`", embedded.CHECK)):
            cases[f"{name} {version}"] = Case(f"{programs}/{command}".split(), folder)
        hook = [f"{programs}/forge-budget", "hooks", "run", "claude"]
        cases[f"warm hook {version}"] = embedded.hook(folder, 0.05, command=hook)
    timings, rows = interleaved(cases, rounds), []
    for name in ("`check`", "`record`", "warm hook"):
        before, now = timings[f"{name} released"], timings[f"{name} now"]
        rows.append([name, before.cells()[0], now.cells()[0], now.ratio_to(before)])
    print_table("Beside the released version", ["", "released, ms", "now, ms", "ratio"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="forge-bench-") as scratch:
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(HOME=scratch, PATH=path, LANG="C.UTF-8", FORGE_WORKER="0")
        compare(Path(scratch), Path(sys.argv[1]).resolve(), 41)
