"""What a personal budget adds to a hook that runs without the worker."""

import shutil

from benchmarks import data, embedded
from benchmarks.bench import Bench
from benchmarks.timing import interleaved, print_table

POLICY = "".join(
    f"[{table}]\nmax_usd = 1e6\n" for table in ("session", "daily", 'rolling."1h"', 'rolling."7d"')
)


def hooks(bench: Bench) -> None:
    project = data.make_project(bench.scratch / "with-personal", min(bench.sizes))
    cases = {"no personal budget": embedded.hook(project, 0.05)}
    for size, source in bench.projects.items():
        home = bench.scratch / f"home-{size}"
        (home / ".config/forge-budget").mkdir(parents=True)
        (home / ".config/forge-budget/forge.toml").write_text(POLICY)
        shutil.copytree(source / ".forge", home / ".local/state/forge-budget")
        at_home = ["env", f"HOME={home}"]
        cases[f"{size:,} personal events"] = embedded.hook(
            project, 0.05, command=[*at_home, *embedded.HOOK]
        )
    timings = interleaved(cases, bench.rounds)
    alone = timings["no personal budget"]
    rows = [[name, *timing.cells(), timing.ratio_to(alone)] for name, timing in timings.items()]
    print_table("A warm hook with a personal budget", ["", "ms", "peak MB", "ratio"], rows)
