"""Drives a real agent host against a mock model, in a network namespace with only loopback."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

from tests.support import REPOSITORY, unshare


def drive(host, project, home, path, **scenario):
    """Run the host once, and report what the mock served and which tools ran.

    The scenario's keys are those of `Scenario` in models.py and `launch` in __main__.py.
    """
    worker = {"FORGE_WORKER": os.environ.get("FORGE_WORKER", "1")}
    scenario["env"] = worker | dict(scenario.get("env", ()))
    request = {"host": host, "project": str(project), "home": str(home), "path": path, **scenario}
    # With its own process ids too, whatever is left running, such as a worker, ends with the rig.
    namespace = [*unshare("npf"), "--mount-proc", "--kill-child"]
    done = subprocess.run(
        [*namespace, "sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-m", "tests.rig"],
        input=json.dumps(request),
        capture_output=True,
        text=True,
        cwd=REPOSITORY,
        env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    return SimpleNamespace(**json.loads(done.stdout))
