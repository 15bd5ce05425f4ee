"""Count the logs that agents have already left. Repeating it counts nothing twice.

Usage:
  forge budget import [HOST [PATH...]] [options]

HOST is an agent host, such as claude. Without one, every host's logs are read. Without a PATH,
the logs are looked for in their usual places, and a project takes only its own sessions.
It exits 1 if a ceiling ends up crossed, and 2 if a log cannot be read. The others still get in.

Options:
  --change NAME     The change to bill. Default: FORGE_CHANGE, else the branch that each log names,
                    else the git branch.
  --dry-run         Say what would be added, and write nothing.
  --global          Use your personal budget, and not this project's.
  --policy-ref REF  Read the policy from this git ref. Default: FORGE_POLICY_REF.
  --json            Print one JSON object.

Example:
  forge budget import --global
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from forge.cli.arguments import Arguments, choice
from forge.cli.common import open_request
from forge.cli.console import Console, Exit, is_terminal
from forge.core.errors import InputError
from forge.core.text import counted
from forge.core.verdict import Judgement
from forge.hosts import HOSTS, host_named
from forge.importing.hindsight import DAYS, days_stopped
from forge.importing.importer import Import, find_logs, find_usual_logs, total_size
from forge.importing.reader import Log, Progress, Selection

#: The change to which the personal budget bills old logs that name no branch.
_PERSONAL_HISTORY = "history"


def run(arguments: Arguments, console: Console) -> int:
    """Import the logs, then print what was added and the verdict."""
    logs, dry_run = _logs(arguments, console), arguments["dry_run"]
    selection = Selection(
        own_only=not (arguments["path"] or arguments["global"]),
        by_branch=arguments["change"] is None and not console.context.env.get("FORGE_CHANGE"),
    )
    if arguments["global"] and arguments["change"] is None:
        arguments["change"] = _PERSONAL_HISTORY
    budgets, request = open_request(arguments, console)
    job = Import(budgets, request, selection, dry_run=dry_run)
    try:
        with _progress_bar(logs, console) as progress:
            judgement = job.run(logs, progress)
    except Exception as error:
        if not dry_run:
            error.add_note(f"{counted(job.added.records, 'record')} got in; repeating it is safe.")
        raise
    code = _print_result(job, judgement, len(logs) - len(job.unreadable), arguments, console)
    if not (dry_run or arguments["json"]) and (days := days_stopped(budgets, request)) is not None:
        console.out(
            f"Your present ceilings would have stopped you on {days} of the last {DAYS} days."
        )
    if job.unreadable:
        raise InputError(
            f"{counted(len(job.unreadable), 'log')} could not be read, and only the others are "
            "in these figures. Importing again counts nothing twice"
        )
    return code


def _print_result(
    job: Import, judgement: Judgement, files_read: int, arguments: Arguments, console: Console
) -> int:
    dry_run = arguments["dry_run"]
    if arguments["json"]:
        summary = {"files": files_read, "damaged_lines": job.damaged_lines, **job.added.as_json()}
        more = {"imported": summary | {"dry_run": dry_run}}
        code = console.verdict(judgement, as_json=True, more=more)
        return Exit.OK if dry_run else code
    files, records = counted(files_read, "file"), counted(job.added.records, "new record")
    damage = counted(job.damaged_lines, "damaged line")
    added = f"{job.added.summary()} from {files} ({records}, {damage})"
    if dry_run:
        console.out(f"Would import {added}")
        console.note(
            *(f"this would cross a ceiling: {each}" for each in judgement.having("exceeded"))
        )
        return Exit.OK
    console.out(f"Imported {added}")
    if arguments["global"]:
        console.note("see where it went with: forge report --global --by project")
    return console.verdict(judgement, as_json=False)


def _logs(arguments: Arguments, console: Console) -> list[Log]:
    names = HOSTS if arguments["host"] is None else [choice(arguments["host"], HOSTS, "HOST")]
    hosts = [host_named(name) for name in names]
    if arguments["path"]:
        return [(hosts[0], log) for log in find_logs(hosts[0], [*map(Path, arguments["path"])])]
    logs = [(host, log) for host in hosts for log in find_usual_logs(host, console.context)]
    if not logs:
        console.note(
            f"no logs of {', '.join(names)} are in their usual places. "
            "If yours are elsewhere, name the host and the folder"
        )
    return logs


@contextmanager
def _progress_bar(logs: Sequence[Log], console: Console) -> Iterator[Progress]:
    if not is_terminal(console.context.stderr):
        yield lambda size: None
        return
    from tqdm import tqdm

    total = total_size(logs)
    with tqdm(total=total, desc="Importing", unit="B", unit_scale=True, leave=False) as bar:
        yield bar.update
