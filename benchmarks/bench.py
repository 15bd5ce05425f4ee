"""What the parts of the benchmark share. Each costly thing is made when a part first needs it."""

import subprocess
import venv
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from benchmarks import data
from forge import Budget
from tests.support import REPOSITORY


@dataclass
class Bench:
    #: A scratch folder, which is also HOME.
    scratch: Path
    peers: Path
    #: The numbers of events in a short history and in a long one.
    sizes: tuple[int, int]
    rounds: int
    #: The variables that the benchmark was started with, which may tell pip where its index is.
    pip_environment: dict[str, str]

    @cached_property
    def projects(self) -> dict[int, Path]:
        """A project for each size. Its first record builds its index."""
        projects = {n: data.make_project(self.scratch / f"events-{n}", n) for n in self.sizes}
        for folder in projects.values():
            Budget("change-1", root=folder).record(tokens=600)
        return projects

    @cached_property
    def programs(self) -> Path:
        """The `bin` folder of a user's install. Any `.pth` file would slow the bare interpreter."""
        folder = self.scratch / "wheel"
        venv.create(folder, with_pip=True, symlinks=True)
        pip = [str(folder / "bin/python"), "-m", "pip", "--quiet", "--disable-pip-version-check"]
        run = partial(subprocess.run, env=self.pip_environment, check=True, capture_output=True)
        run([*pip, "install", str(REPOSITORY)])
        run([*pip, "uninstall", "--yes", "setuptools"])
        return folder / "bin"
