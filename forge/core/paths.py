"""Builds the paths that every call needs."""

from functools import lru_cache
from pathlib import Path


@lru_cache(maxsize=512)
def path_of(*parts: str | Path) -> Path:
    """Return `Path(*parts)`. It is remembered, since building paths took a seventh of a hook."""
    return Path(*parts)
