"""The failures that Forge expects. Each message names the cause and the next step."""

from collections.abc import Iterator
from contextlib import contextmanager


class ForgeError(Exception):
    """Forge could not check the budget, or could not do what was asked."""

    #: After a failed record: whether the spend is stored all the same.
    spend_kept: bool = False


class InputError(ForgeError, ValueError):
    """An argument was wrong, and nothing was written."""


class PolicyError(ForgeError):
    """A policy file or a `FORGE_*` variable is broken."""


class StoreError(ForgeError):
    """Storage failed, a lock timed out, or the server could not be reached."""


class DamagedLedgerError(StoreError):
    """A ledger cannot be read, and no history can replace it."""


@contextmanager
def storage_faults() -> Iterator[None]:
    """Raise a `StoreError` for whichever system call fails in the block."""
    try:
        yield
    except OSError as error:
        raise StoreError(describe(error)) from error


def describe(error: Exception) -> str:
    """Return any failure as a sentence for a person."""
    if isinstance(error, ForgeError):
        return str(error)
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        return f"{place}{error.strerror or error}. Check the path, its permissions and free space"
    return f"internal error ({type(error).__name__}: {error}). Please report it as a bug in Forge"
