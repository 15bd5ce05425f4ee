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

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from forge.cli.arguments import Arguments, choice
from forge.cli.common import open_policy
from forge.cli.console import Console, is_terminal
from forge.core.text import counted
from forge.hooks.importing import Import, find_logs
from forge.hosts import HOSTS, host_named


def run(arguments: Arguments, console: Console) -> int:
    """Import the logs, then print what was added and the verdict."""
    host = host_named(choice(arguments["host"], HOSTS, "HOST"))
    logs = find_logs(host, [Path(name) for name in arguments["path"]])
    job = Import(*open_policy(arguments, console), host)
    try:
        with _progress_bar(logs, console) as progress:
            judgement = job.run(logs, progress)
    except Exception as error:
        error.add_note(f"{counted(job.added.records, 'record')} got in; repeating it is safe.")
        raise
    if arguments["json"]:
        summary = {"files": len(logs), "damaged_lines": job.damaged_lines, **job.added.as_json()}
        return console.verdict(judgement, as_json=True, more={"imported": summary})
    files, records = counted(len(logs), "file"), counted(job.added.records, "new record")
    damage = counted(job.damaged_lines, "damaged line")
    console.out(f"Imported {job.added.summary()} from {files} ({records}, {damage})")
    return console.verdict(judgement, as_json=False)


@contextmanager
def _progress_bar(logs: Sequence[Path], console: Console) -> Iterator[Callable[[int], object]]:
    if not is_terminal(console.context.stderr):
        yield lambda size: None
        return
    from tqdm import tqdm

    total = sum(path.stat().st_size for path in logs)
    with tqdm(total=total, desc="Importing", unit="B", unit_scale=True, leave=False) as bar:
        yield bar.update
