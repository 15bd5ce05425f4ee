"""Drives a real agent host against a mock model, in a network namespace with only loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import REPOSITORY, program, unshare

# Read now, because each test's own environment is cleared.
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
_HOSTS_FOLDER = Path(os.environ.get("TEST_HOSTS_DIR") or _CACHE / "forge-budget/test-hosts")


def path_with(host, *, with_forge=True):
    """Return a PATH on which a real host is found. Without that host, the test skips.

    Nothing else knows where the hosts are, so no test can reach one and forget to skip.
    """
    folders = [_HOSTS_FOLDER / each / "node_modules/.bin" for each in (host, ".")]
    folder = next((each for each in folders if (each / host).exists()), None)
    if not folder:
        pytest.skip(f"{host} is not installed: run `make hosts`")
    rest = os.environ["PATH"] if with_forge else "/usr/bin:/bin"
    return os.pathsep.join([str(folder), os.path.dirname(program("node")), rest])


def drive(host, project, home, *, with_forge=True, **scenario):
    """Run the host once, and report what the mock served and which tools ran.

    The scenario's keys are those of `Scenario` in models.py and `launch` in __main__.py.
    """
    path = path_with(host, with_forge=with_forge)
    program("ip")
    worker = {"FORGE_WORKER": os.environ.get("FORGE_WORKER", "1")}
    scenario["env"] = worker | dict(scenario.get("env", ()))
    request = {"host": host, "project": str(project), "home": str(home), "path": path, **scenario}
    # With its own process ids too, whatever is left running, such as a worker, ends with the rig.
    namespace = [*unshare("npf"), "--mount-proc", "--kill-child"]
    done = subprocess.run(
        [*namespace, "sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-m", "tests.support.rig"],
        input=json.dumps(request),
        capture_output=True,
        text=True,
        cwd=REPOSITORY,
        env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    return SimpleNamespace(**json.loads(done.stdout))
