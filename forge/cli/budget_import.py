"""Count a host's existing logs, files or folders. Repeating it counts nothing twice.

Usage:
  forge budget import HOST PATH... [options]

HOST is claude, codex or gemini. Exits 1 if the change ends up over a ceiling.

Options:
  --change NAME  The change to bill. Default: FORGE_CHANGE, else the git branch.
  --json         Print one JSON object.

Example:
  forge budget import claude ~/.claude/projects/-home-me-shop --change history
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from forge.cli import console
from forge.cli.arguments import Arguments, choice
from forge.cli.common import open_policy
from forge.core.text import counted
from forge.core.verdict import spend_json
from forge.hooks.importing import Import, find_logs
from forge.hosts import HOSTS


def run(arguments: Arguments, notes: list[str]) -> int:
    host = choice(arguments["host"], HOSTS, "HOST")
    logs = find_logs(host, arguments["path"])
    job = Import(*open_policy(arguments, notes), host)
    try:
        with _progress_bar(logs) as progress:
            judgement = job.run(logs, progress)
    except Exception as error:
        error.add_note(f"{counted(job.added.records, 'record')} got in; repeating it is safe.")
        raise
    if arguments["json"]:
        summary = {"files": len(logs), "damaged_lines": job.damaged_lines, **spend_json(job.added)}
        return console.verdict(judgement, notes, as_json=True, more={"imported": summary})
    files, records = counted(len(logs), "file"), counted(job.added.records, "new record")
    damage = counted(job.damaged_lines, "damaged line")
    console.out(f"Imported {job.added.summary()} from {files} ({records}, {damage})")
    return console.verdict(judgement, notes, as_json=False)


@contextmanager
def _progress_bar(logs: Sequence[Path]) -> Iterator[Callable[[int], object]]:
    if not console.is_terminal(sys.stderr):
        yield lambda size: None
        return
    from tqdm import tqdm

    total = sum(path.stat().st_size for path in logs)
    with tqdm(total=total, desc="Importing", unit="B", unit_scale=True, leave=False) as bar:
        yield bar.update
