"""Starts, calls, watches and ends workers."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from tests.support import REPOSITORY, Result, forge_process

HOOK = [sys.executable, "-SP", str(REPOSITORY / "forge/launch.py"), "claude"]
RECORD = ["forge", "budget", "record", "--change=c", "--tokens=1"]


def worker_pid(**options):
    return forge_process("worker status --json", **options).json["pid"]


def start_worker(flags="", **options):
    assert forge_process(f"worker start {flags}", **options).code == 0
    return worker_pid(**options)


def socket_path():
    return Path(forge_process("worker status --json").json["workers"][0]["socket"])


def traced(command, stdin="", env=(), **options):
    """Run a command. `served` says that it left the work to a worker."""
    env = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1", **dict(env)}
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, env=env, **options)
    done.imports = re.findall(r"(?m)^import time:.*\| +(\S+)$", done.stderr)
    done.stderr = re.sub(r"(?m)^import time:.*\n", "", done.stderr)
    done.served = "forge.cli" not in done.imports
    assert "forge.worker.client" in done.imports
    return done


def run_hook_in_worker(host, payload):
    """Run a hook as an installed one runs: the thin client passes it to the worker."""
    done = traced([*HOOK[:-1], host], payload)
    assert done.served, "the client made the call itself"
    assert "internal error" not in done.stdout + done.stderr, done
    return Result(done.returncode, done.stdout, done.stderr)


def tool_payload(session, **fields):
    call = {"tool_name": "Bash", "tool_input": {"command": "ls"}}
    return session.payload("PreToolUse", **{**call, "tool_use_id": os.urandom(12).hex(), **fields})


def holder_of(path, tmp_path):
    """The worker's process that has a file open."""
    for pid in workers_below(tmp_path):
        opened = map(os.path.realpath, Path(f"/proc/{pid}/fd").glob("*"))
        try:
            if os.path.realpath(path) in opened:
                return pid
        except OSError:  # It has closed a file, or ended.
            continue
    return None


def wait_until(condition):
    """Return the condition's first true value. The limit only keeps a failure from hanging."""
    give_up_at = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < give_up_at, "the condition never came true"
        time.sleep(0.01)
    return value


def workers_below(folder):
    """The ids of all processes of workers whose HOME is in a test's own folder."""
    below, found = os.fsencode(f"\0{Path(folder).resolve()}/"), []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if below in (process / "cmdline").read_bytes().partition(b"launch.py\0--serve")[2]:
                found.append(int(process.name))
    return found


def stop_workers(folder):
    def kill_all():
        pids = workers_below(folder)
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not pids

    wait_until(kill_all)
