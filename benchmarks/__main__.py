"""Print the benchmark tables as Markdown.

Usage:
  benchmarks PEERS [PART...] [--quick]

PEERS is the folder that holds the tools to compare with. Without a PART, all of these run:
{parts}.

Options:
  --quick  Stop at 100,000 events, with fewer rounds.
"""

import os
import sys
import tempfile
from pathlib import Path

from docopt import docopt

from benchmarks import embedded, importing, personal, reports, shared, unwatched, worker, wrap
from benchmarks.bench import Bench

PARTS = {
    "worker": worker.commands,
    "memory": worker.memory,
    "no-worker": embedded.commands,
    "personal": personal.hooks,
    "rebuild": reports.rebuilding,
    "reports": reports.embedded_store,
    "shared-reports": reports.shared_store,
    "unwatched": unwatched.looking,
    "import": importing.importing,
    "api": importing.in_process,
    "wrap": wrap.calls,
    "postgresql": shared.beside_pgbench,
    "organisation": shared.organisation,
    "growth": shared.growth,
}

arguments = docopt(__doc__.format(parts=", ".join(PARTS)))
if unknown := set(arguments["PART"]) - set(PARTS):
    raise SystemExit(f"There is no part {min(unknown)!r}. Name any of: {', '.join(PARTS)}")
sizes, rounds = ((1000, 100_000), 7) if arguments["--quick"] else ((1000, 1_000_000), 21)
peers = Path(arguments["PEERS"]).resolve()
path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
with tempfile.TemporaryDirectory(prefix="forge-bench-") as name:
    bench = Bench(Path(name), peers, sizes, rounds, dict(os.environ))
    print(f"Python {sys.version.split()[0]}, {os.cpu_count()} cores")
    for part in arguments["PART"] or PARTS:
        os.environ.clear()
        os.environ.update(HOME=name, PATH=path, LANG="C.UTF-8", FORGE_WORKER="0")
        PARTS[part](bench)
