"""How much of a subscription's allowance is used, as its provider reports it."""

import math
from collections.abc import Iterable
from datetime import datetime, timedelta, tzinfo
from typing import NamedTuple

from forge.core import clock

#: The `billing` of spend that a subscription is known to cover.
COVERED = "plan"
#: From this percent on, a plan's usage is refused or paid for.
USED_UP = 100


class PlanWindow(NamedTuple):
    """One allowance of a plan."""

    #: Its length, such as "5h".
    name: str
    #: This is rounded up, so it crosses a whole ceiling exactly when the provider's figure does.
    percent: int
    resets_at: str

    @classmethod
    def reported(cls, length: timedelta, percent: float, resets_at: datetime) -> "PlanWindow":
        """Return a window from a host's figures."""
        used = max(0, min(USED_UP, math.ceil(percent)))
        return cls(clock.window_name(length), used, clock.stamp(resets_at))

    def period(self, zone: tzinfo) -> clock.Period:
        """Return the time until the window resets. Its name ignores a drift of some seconds."""
        length = clock.window_length(self.name) or timedelta()
        start = datetime.fromisoformat(self.resets_at) - length
        until = f"{clock.local(self.resets_at, zone)} {zone}, when the window resets"
        return clock.Period(self.resets_at[:13], clock.stamp(start), self.resets_at, until)


class Plan(NamedTuple):
    """One person's subscription with one host."""

    #: What `account_of` returns for it.
    account: str = ""
    windows: tuple[PlanWindow, ...] = ()

    @classmethod
    def read(cls, account: str, text: str, now: str) -> "Plan":
        """Return the plan that `windows_text` gave, without the windows that have reset since."""
        parts = (word.split("/") for word in text.split())
        windows = (PlanWindow(name, int(percent), end) for name, percent, end in parts)
        return cls(account, tuple(each for each in windows if each.resets_at > now))

    @property
    def covers(self) -> bool:
        """Whether usage costs no money. That takes evidence, and room in every window."""
        return bool(self.windows) and all(each.percent < USED_UP for each in self.windows)


NO_PLAN = Plan()


def account_of(host: str, actor: str) -> str:
    """Return the name by which a team's store tells one person's plan from another's."""
    return f"{host} of {actor}"


def windows_text(windows: Iterable[PlanWindow]) -> str:
    """Return some windows as an event holds them, such as "5h/41/2027-01-31T15:00:00.000000Z"."""
    return " ".join("/".join(map(str, window)) for window in windows)
