"""Ways to run Forge, and to look at what it wrote."""

import io
import json
import os
import shutil
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

from forge.cli import main

REPOSITORY = Path(__file__).parents[2]
SCHEMA = json.loads((REPOSITORY / "forge/event.schema.json").read_text())
# Read now, because each test's own environment is cleared.
UNDER_CI = os.environ.get("CI", "").lower() in ("true", "1")
CALLERS_PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out or "{}")


class Totals(NamedTuple):
    tokens: int
    usd_nanos: int
    tool_calls: int
    records: int

    def only(self, *names):
        return tuple(getattr(self, name) for name in names)


def forge(line="", *words, stdin=b""):
    """Run the command line in this process, which is quick. `words` may hold spaces."""
    out, err = io.StringIO(), io.StringIO()
    with (
        redirect_stdout(out),
        redirect_stderr(err),
        mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin))),
    ):
        code = main([*line.split(), *map(str, words)])
    result = Result(code, out.getvalue(), err.getvalue())
    assert "internal error" not in result.err + result.out, result
    return result


def forge_process(line="", *words, **options):
    """Run the installed command in a process of its own."""
    options = {"capture_output": True, "text": True, "timeout": 120, **options}
    done = subprocess.run(["forge", *line.split(), *map(str, words)], **options)
    assert "Traceback" not in done.stderr
    return Result(done.returncode, done.stdout, done.stderr)


def in_parallel(program, arguments, folders=None):
    """Run a Python program once for each argument, all at once. Returns what each printed."""
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", program, str(argument)],
            stdout=subprocess.PIPE,
            text=True,
            cwd=folders[number] if folders else None,
        )
        for number, argument in enumerate(arguments)
    ]
    printed = [process.communicate(timeout=200)[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes)
    return printed


def record(flags="", change="c"):
    return forge(f"budget record {flags}", f"--change={change}")


def check(flags="", change="c"):
    return forge(f"budget check {flags}", f"--change={change}")


def totals(change="c"):
    """What a change has spent, as `check` reports it."""
    fields = check("--json", change).json
    return Totals(*(fields[name] for name in Totals._fields))


def events(kind=None):
    """From the store in use, which need not be the local timeline."""
    printed = forge("timeline --json", *(["--event", kind] if kind else []))
    assert printed.code == 0, printed
    return [json.loads(line) for line in printed.out.splitlines()]


def configure(text):
    """Add to forge.toml."""
    with open("forge.toml", "a") as file:
        file.write(text + "\n")


def printed_command(text, start):
    """Return the command that a message tells the person to run."""
    return next(line[line.index(start) :] for line in text.splitlines() if start in line)


def commit_policy(text):
    """Add to forge.toml, and commit everything."""
    configure(text)
    run_git("add", "--all")
    run_git("commit", "-qm", "policy")


def configure_personal(text):
    """Add to the personal policy."""
    path = Path.home() / ".config/forge-budget/forge.toml"
    return write(path, (path.read_text() if path.exists() else "") + text + "\n")


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def timeline_file():
    return max(Path(".forge/timeline").iterdir())


def snapshot(folder="."):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def run_git(*arguments, check=True):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    done = subprocess.run(
        ["git", *identity, *arguments], capture_output=True, text=True, check=check
    )
    return done.stdout


def program(name):
    """The path of a program that a test needs; without it, the test skips."""
    return shutil.which(name, path=CALLERS_PATH) or pytest.skip(f"{name} is not installed")


def unshare(flags):
    """The command that enters new namespaces; where that is not allowed, the test skips."""
    command = [program("unshare"), f"-{flags}" if os.geteuid() == 0 else f"-r{flags}"]
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("this user may not create namespaces")
    return command


def check_event(event):
    # Long runs repeat a few shapes, and only these fields' values can make one of them invalid.
    limited = ("event", "level", "status", "scope", "measure", "schema", "store", "joined")
    shape = tuple(
        (name, value if name in limited else type(value), str(value)[0:1] == "-")
        for name, value in event.items()
    )
    if shape not in _valid_shapes:
        _validator().validate(event)
        assert event.keys() <= SCHEMA["properties"].keys()
        _valid_shapes.add(shape)


_valid_shapes = set()


@cache
def _validator():
    import jsonschema

    return jsonschema.Draft202012Validator(SCHEMA)
