"""Drives a real agent host against a mock model, in a network namespace with only loopback."""

import json
import subprocess
import sys
from types import SimpleNamespace

from tests.support import REPOSITORY, unshare


def drive(host, project, home, path, **scenario):
    """Run the host once, and report what the mock served and which tools ran.

    The scenario's keys are those of `Scenario` in models.py and `launch` in __main__.py.
    """
    request = {"host": host, "project": str(project), "home": str(home), "path": path, **scenario}
    # With its own process ids too, whatever the host leaves running ends with the rig.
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
