"""The usual way to run a real agent host in the test's project."""

from pathlib import Path

import pytest

from tests.support import configure, forge_process, rig


@pytest.fixture
def drive(repository, either_way):
    """Installs the hooks as a user would, and runs the host."""

    def run(host, policy="", install="", **scenario):
        configure(policy)
        if install is not None:
            assert forge_process(f"hooks install {host.removesuffix('2')} {install}").code == 0
        return rig.drive(host, repository, Path.home(), **scenario)

    return run
