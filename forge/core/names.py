"""Names Forge's files. A change's file is valid on every system, and never leaves its folder."""

import re
from functools import lru_cache
from pathlib import Path

from forge.core.text import checksum

PROJECT_FILE = "forge.toml"
MAX_POLICY_BYTES = 256 * 1024
#: Forge's files in `.forge/`. They are listed one by one, because other tools keep files there too.
OWN_FILES = (
    "/.gitignore",
    "/changes/*/budget.yaml*",
    "/timeline/",
    "/index.sqlite*",
    "/lock",
    "/rates.json*",
    "/outbox/",
    "/joined*",
    "/had-policy",
    "/sessions/",
    "/holds.json*",
)

_MAX_NAME_BYTES = 120
_NOT_IN_FOLDER_NAMES = re.compile(r"[^A-Za-z0-9._-]|^\.|\.\Z")
# People name policy files themselves, so only what some file system rejects is escaped.
_NOT_IN_POLICY_NAMES = re.compile(r'[\x00-\x1f\x7f<>:"\\|?*]|[. ]\Z')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|\Z)", re.IGNORECASE)


def folder_name(change: str) -> str:
    """Return a name as one folder, so that `feat/login` becomes `feat%2Flogin`."""
    return _portable(change, _NOT_IN_FOLDER_NAMES, _MAX_NAME_BYTES)


def policy_file_name(change: str) -> str:
    """Return a change's policy file, so that `feat/login` becomes `feat/login.toml`."""
    parts = (_portable(part, _NOT_IN_POLICY_NAMES, 200) or "%2F" for part in change.split("/"))
    return "/".join(parts) + ".toml"


def apart(name: str) -> str:
    """Return the name that `fix` gets on a disk that ignores case, if `Fix` was there first."""
    stem = name.removesuffix(".toml")
    return f"{stem}~{checksum(stem)}{name.removeprefix(stem)}"


def _portable(name: str, forbidden: re.Pattern[str], limit_bytes: int) -> str:
    escaped = forbidden.sub(lambda found: _percent(found[0]), name)
    if _WINDOWS_DEVICE.match(escaped):
        escaped = _percent(escaped[0]) + escaped[1:]
    if len(escaped.encode()) <= limit_bytes:
        return escaped
    import hashlib

    start = escaped.encode()[: limit_bytes - 17].decode(errors="ignore")
    return f"{start}~{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def _percent(character: str) -> str:
    return "".join(f"%{byte:02X}" for byte in character.encode())


@lru_cache(maxsize=512)
def path_of(*parts: str | Path) -> Path:
    """Return `Path(*parts)`. It is remembered, since building paths took a seventh of a hook."""
    return Path(*parts)
