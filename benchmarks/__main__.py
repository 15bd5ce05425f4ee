"""Print the benchmark tables as Markdown.

Usage:
  benchmarks PEERS [--quick] [--only STORE]

Options:
  --quick       Stop at 100,000 events, with fewer rounds.
  --only STORE  embedded or shared.
"""

import os
import sys
import tempfile
from pathlib import Path

from docopt import docopt

from benchmarks import embedded, shared

arguments = docopt(__doc__)
sizes = [1000, 100_000] if arguments["--quick"] else [1000, 100_000, 1_000_000]
peers = Path(arguments["PEERS"]).resolve()
with tempfile.TemporaryDirectory(prefix="forge-bench-") as scratch:
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    os.environ.clear()
    os.environ.update(HOME=scratch, PATH=path, LANG="C.UTF-8")
    print(f"Python {sys.version.split()[0]}, {os.cpu_count()} cores")
    if arguments["--only"] != "shared":
        embedded.run_all(Path(scratch), peers, sizes, 7 if arguments["--quick"] else 21)
    if arguments["--only"] != "embedded":
        shared.run_all(Path(scratch), sizes[-1])
