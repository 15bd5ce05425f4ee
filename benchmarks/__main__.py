"""Print the benchmark tables as Markdown.

Usage:
  benchmarks PEERS [--quick] [--only STORE]

Options:
  --quick         Stop at 100,000 events, with fewer rounds.
  --only STORE    embedded or shared.
"""

import os
import sys
import tempfile
from pathlib import Path

from docopt import docopt

from benchmarks import data, embedded, importing, personal, reports, shared, unwatched, worker, wrap

arguments = docopt(__doc__)
is_quick, only = arguments["--quick"], arguments["--only"]
sizes, rounds = ([1000, 100_000], 7) if is_quick else ([1000, 1_000_000], 21)
peers = Path(arguments["PEERS"]).resolve()
with tempfile.TemporaryDirectory(prefix="forge-bench-") as name:
    scratch = Path(name)
    wheel = worker.install_wheel(scratch / "wheel") if only != "shared" else None
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    os.environ.clear()
    os.environ.update(HOME=name, PATH=path, LANG="C.UTF-8")
    print(f"Python {sys.version.split()[0]}, {os.cpu_count()} cores")
    if wheel:
        worker.run_all(scratch, peers, 3 * rounds, sizes[-1] // 10, wheel)
    os.environ["FORGE_WORKER"] = "0"
    projects = {size: data.make_project(scratch / f"events-{size}", size) for size in sizes}
    reports.run_all(scratch, projects, only)
    if only != "shared":
        embedded.run_all(projects, scratch, peers, rounds)
        personal.run_all(scratch, projects, rounds)
        unwatched.run_all(scratch)
        importing.importing(scratch, peers, 7)
        importing.in_process(projects, scratch, 5)
        wrap.run_all(scratch, 10 * rounds)
    if only != "embedded":
        shared.run_all(scratch, sizes[-1])
