"""What a personal budget adds to a hook that runs without the worker."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from benchmarks import data, embedded
from benchmarks.timing import interleaved, print_table

POLICY = "".join(
    f"[{table}]\nmax_usd = 1e6\n" for table in ("session", "daily", 'rolling."1h"', 'rolling."7d"')
)


def run_all(scratch: Path, projects: Mapping[int, Path], rounds: int) -> None:
    project = data.make_project(scratch / "with-personal", min(projects))
    cases = {"no personal budget": embedded.hook(project, 0.05)}
    for size, source in projects.items():
        home = scratch / f"home-{size}"
        (home / ".config/forge-budget").mkdir(parents=True)
        (home / ".config/forge-budget/forge.toml").write_text(POLICY)
        shutil.copytree(source / ".forge", home / ".local/state/forge-budget")
        at_home = ["env", f"HOME={home}"]
        cases[f"{size:,} personal events"] = embedded.hook(
            project, 0.05, command=[*at_home, *embedded.HOOK]
        )
    timings = interleaved(cases, rounds)
    alone = timings["no personal budget"]
    rows = [[name, *timing.cells(), timing.ratio_to(alone)] for name, timing in timings.items()]
    print_table("A warm hook with a personal budget", ["", "ms", "peak MB", "ratio"], rows)
