"""Opens the rollouts that Codex has compressed with Zstandard after they lay idle."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from forge.hosts.logs import Compression


@contextmanager
def open_archive(path: Path) -> Iterator[BinaryIO]:
    """Give the block an archive's content. Reading raises EOFError where it is cut or damaged."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    try:
        with zstd.ZstdFile(path) as file:
            yield cast(BinaryIO, file)
    except zstd.ZstdError as error:
        raise EOFError(str(error)) from error


ZSTANDARD = Compression(".zst", open_archive)
