"""Reads the response that `forge budget record --response` is given."""

import json
from pathlib import Path
from typing import Any

from forge.budget.responses import response_entries
from forge.cli.arguments import Arguments, flag
from forge.cli.console import Console, is_terminal
from forge.core.entries import Entry
from forge.core.errors import InputError
from forge.core.events import looks_unique
from forge.core.text import checksum, shown
from forge.usage.responses import origin_of

_MAX_MEGABYTES = 64
_MAX_BYTES = _MAX_MEGABYTES * 1024 * 1024
_WHAT_TO_PASS = (
    "Pass one whole response as a JSON object, as the provider sent it. "
    "Of a stream, pass the final response or the last chunk, without `data:`"
)


def entries_in_file(arguments: Arguments, console: Console) -> list[Entry]:
    """Return the entries for the response. Unless `--id` is given, its own id counts once."""
    response = _json_object(_content(arguments["response"], console))
    given = arguments if arguments["id"] is not None else arguments | {"id": _key(response)}
    try:
        return response_entries(response, given, flag)
    except InputError as error:
        reason = str(error).replace("record_usage cannot read this dict", "--response is unusable")
        raise InputError(reason.replace("model=", "--model")) from None


def _content(name: str, console: Console) -> bytes:
    if name == "-":
        if not console.stdin or is_terminal(console.stdin):
            raise InputError("--response - reads stdin. Pipe a response in, or name its file")
        return console.stdin.buffer.read(_MAX_BYTES + 1)
    try:
        with Path(name).open("rb") as file:
            return file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"--response cannot read {shown(name)}: {error.strerror}. "
            "Name a file that holds the response, or give - to read stdin"
        ) from None


def _json_object(content: bytes) -> dict[str, Any]:
    if len(content) > _MAX_BYTES:
        raise InputError(
            f"--response is larger than {_MAX_MEGABYTES} MB. Leave out its images and recordings"
        )
    try:
        response = json.loads(content)
    except (ValueError, RecursionError) as error:
        cause = "is not one JSON value" if content.strip() else "is empty"
        if isinstance(error, RecursionError):
            cause = "is nested too deeply"
        raise InputError(f"--response {cause}. {_WHAT_TO_PASS}") from None
    if not isinstance(response, dict):
        raise InputError(f"--response is not a JSON object. {_WHAT_TO_PASS}")
    return response


def _key(response: dict[str, Any]) -> str | None:
    """Gateways reuse short ids, so such an id only marks a repeat of the very same response."""
    own_id = origin_of(response).id
    if own_id is None or looks_unique(own_id):
        return own_id
    return f"{own_id}#{checksum(json.dumps(response, sort_keys=True))}"
