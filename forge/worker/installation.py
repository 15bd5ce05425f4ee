"""Notices that the code on disk is no longer the code that the worker has loaded."""

from importlib.util import find_spec
from pathlib import Path

from forge.files import file_version
from forge.pricing.cache import catalog_files
from forge.worker.address import PACKAGE


class Installation:
    """Remembers the files of Forge and its libraries as they are now."""

    def __init__(self) -> None:
        library = find_spec("structlog")
        libraries = Path(library.origin or "").parents[1] if library else PACKAGE
        # Installing anything changes the libraries' folder, and installing Forge its every file.
        self._landmarks = [str(libraries), f"{PACKAGE}/core/version.py", *catalog_files()]
        self._sources = [str(path) for path in Path(PACKAGE).rglob("*.py")]
        self._installed = _versions(self._landmarks)
        self._written = _versions(self._sources)

    def was_upgraded(self) -> bool:
        """Return whether a package has been installed. This is quick enough for every call."""
        return _versions(self._landmarks) != self._installed

    def was_edited(self) -> bool:
        """Return whether any of Forge's source has changed, as it does in a checkout."""
        return _versions(self._sources) != self._written


def _versions(paths: list[str]) -> list[tuple[int, ...]]:
    return [*map(file_version, paths)]
