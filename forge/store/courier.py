"""Delivers the alerts that wait in a store. A process of its own does it, so no verdict waits."""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from typing import NamedTuple

from forge.core import clock
from forge.core.context import Context
from forge.core.errors import describe
from forge.core.spend import StoredHold
from forge.store import alerts
from forge.store.alerts import Addresses, Waiting
from forge.store.places import Place

#: After a failure, the next try waits for this share of the alert's age, and at most this long.
_PAUSE_SHARE, _LONGEST_PAUSE = 0.1, timedelta(minutes=10)
# Where a program has added to its own path, Forge may be found only there.
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from forge.store.courier import main; main()"


class Errand(NamedTuple):
    """The turns that a writer has taken at some of a budget's addresses."""

    place: Place
    addresses: Addresses
    turns: Sequence[StoredHold]

    def start(self, context: Context) -> None:
        """Have another process deliver the alerts, and do not wait for it."""
        try:
            # It gets no pipe of the caller's, whose reader would wait for it.
            process = subprocess.Popen(
                [
                    sys.executable,
                    "-I",
                    "-c",
                    _PROGRAM,
                    *map(os.path.abspath, filter(None, sys.path)),
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=os.sep,
                env=context.env,
                start_new_session=True,
            )
            threading.Thread(target=process.wait, daemon=True).start()
            assert process.stdin
            with process.stdin:
                pickle.dump(self, process.stdin)
        except (OSError, RuntimeError) as error:
            context.note(f"an alert is waiting ({describe(error)}). To send it, run: forge doctor")

    def run(self, context: Context) -> dict[str, str]:
        """Deliver the alerts now, and return the cause for each address that has failed."""
        with ThreadPoolExecutor() as pool:
            causes = pool.map(lambda turn: self._deliver(turn, context), self.turns)
            numbers = (turn.spender["address"] for turn in self.turns)
            return {number: cause for number, cause in zip(numbers, causes, strict=True) if cause}

    def _deliver(self, turn: StoredHold, context: Context) -> str | None:
        """Send one address a message for each write, until none waits or one fails."""
        from forge.timeline.sending import send
        from forge.timeline.writing import emit

        store, number = self.place.open(context), turn.spender["address"]
        address, sent, failure = self.addresses.urls[int(number) - 1], set[str](), None
        while True:
            # The turn ends under the lock, so an alert that is raised meanwhile is never missed.
            with store.transaction() as transaction:
                now, holds = context.now(), transaction.holds()
                lacking = [x for x in alerts.waiting(transaction, now) if number not in x.reached]
                done = [x.receipt(number, self.addresses) for x in lacking if x.alert["id"] in sent]
                left = [x for x in lacking if x.alert["id"] not in sent]
                others = [each for each in holds if each.id != turn.id]
                if any(_is_sending(each, number) for each in others):  # This turn has lapsed.
                    left = []
                if left and failure:
                    asked = timedelta(seconds=failure.retry_after)
                    until = now + (asked or _pause(left[0], now))
                    turn = alerts.turn(number, "asked" if asked else "failed", until, failure.cause)
                elif left:
                    until = now + timedelta(seconds=alerts.TURN_SECONDS)
                    turn = alerts.turn(number, "sending", until)
                mark = {"budget": kind} if (kind := self.place.kind) == "organisation" else {}
                transaction.set_holds([*others, turn] if left else others)
                transaction.append(
                    emit([x | mark for x in done], self.place.origin, clock.stamp(now))
                )
            if failure or not left:
                return failure.cause if failure else None
            message = [x.alert for x in left if x.alert["timestamp"] == left[0].alert["timestamp"]]
            failure = send(address, message, only_web=self.addresses.only_web)
            sent |= set() if failure else {alert["id"] for alert in message}


def _is_sending(hold: StoredHold, number: str) -> bool:
    return (hold.spender.get("address"), hold.spender.get("state")) == (number, "sending")


def _pause(oldest: Waiting, now: datetime) -> timedelta:
    age = now - datetime.fromisoformat(oldest.alert["timestamp"])
    return min(age * _PAUSE_SHARE, _LONGEST_PAUSE)


def main() -> None:
    """Run the errand that `Errand.start` has written to stdin."""
    pickle.load(sys.stdin.buffer).run(Context.of_process())
