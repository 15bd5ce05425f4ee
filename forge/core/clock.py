"""The time, and the one way in which it is written down."""

from contextlib import suppress
from datetime import UTC, datetime, tzinfo


def now() -> datetime:
    return datetime.now(UTC)


def stamp(moment: datetime) -> str:
    """UTC in ISO 8601 at a fixed width, so that stamps sort as text."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def local(stamp: str, zone: tzinfo, precision: str = "minutes") -> str:
    """A stamp on the clock of `zone`, for people."""
    moment = datetime.fromisoformat(stamp)
    with suppress(OverflowError):  # on the very first or last day that a date can name
        moment = moment.astimezone(zone)
    return moment.replace(tzinfo=None).isoformat(" ", precision)


def restamp(text: object) -> str | None:
    """Another program's ISO 8601 time as a stamp; None if it is not one."""
    if not isinstance(text, str):
        return None
    try:
        moment = datetime.fromisoformat(text)
        if len(text) == 24 and text[10::9] == "T." and text[-1] == "Z" and text[7] == "-":
            return text[:-1] + "000Z"  # what every host writes, and five times as fast
        return stamp(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        return None
