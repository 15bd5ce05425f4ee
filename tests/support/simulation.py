"""A seeded fault simulation of the embedded store, against a simple reference model.

    python -m tests.support.simulation [OPERATIONS [SEED]]

Forge's real code runs on real files. Faults are injected where it calls the system.
"""

import errno
import json
import os
import random
import sqlite3
import sys
import tempfile
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from forge import Budget, BudgetExceeded, StoreError, files
from forge.budget import corrections
from forge.budget.budgets import Request
from forge.budget.opening import open_budgets
from forge.core import clock
from forge.core.context import Context
from forge.core.errors import InputError
from forge.core.events import RECORD, EventFilter
from forge.hosts import host_named
from forge.importing.importer import Import
from forge.project.roots import project_at
from forge.store.local.index import Index
from tests.support import check_event, configure_personal, run_git

CHANGES = ("main", "feat/a", "fix b")
OPERATIONS_PER_WORLD = 400
HOLD_WEIGHTS = (("reserve", 12), ("settle", 5), ("release", 4), ("lapse", 2))


class Crash(BaseException):
    """The process died here."""


class Reserved(NamedTuple):
    """A hold that was asked for. Each has a session of its own, which tells it from the others."""

    change: str
    tokens: int
    expires: datetime
    #: This is None if its process crashed.
    reservation: object


class Faults:
    """Makes the nth write step of an operation fail, and every step after it too."""

    def __init__(self, rng):
        self.rng, self.kind, self.steps_left, self.fired = rng, None, 0, False

    @contextmanager
    def installed(self):
        steps = [(files, "write_all"), (os, "fsync"), (os, "replace"), (Index, "add")]
        with ExitStack() as patches:
            for owner, name in steps:
                patches.enter_context(
                    mock.patch.object(owner, name, self.step(getattr(owner, name), name))
                )
            yield

    @contextmanager
    def armed(self, kind, steps):
        self.kind, self.steps_left, self.fired = kind, self.rng.randrange(steps), False
        try:
            yield
        finally:
            self.kind = None

    def step(self, real, name):
        def faulty(*arguments):
            self.steps_left -= 1
            if not self.kind or self.steps_left >= 0:
                return real(*arguments)
            if name == "write_all" and not self.fired:
                real(arguments[0], arguments[1][: self.rng.randrange(len(arguments[1]) + 1)])
            self.fired = True
            if self.kind == "crash":
                raise Crash
            if name == "add":
                raise sqlite3.OperationalError("database or disk is full")
            raise OSError(errno.ENOSPC, "No space left on device")

        return faulty


class World:
    """One project, and the model of what its ledgers must be."""

    #: A fault strikes within this many of an operation's write steps.
    WRITE_STEPS = 9
    #: How often each operation is chosen.
    WEIGHTS = (
        *{"record": 40, "retry": 10, "reset": 4, "void": 6, "import_log": 8, "race": 2}.items(),
        *{"edit_policy": 3, "jump_clock": 4, "harm_index": 4, "harm_ledger": 2}.items(),
        *{"tear_line": 3, "prune": 2}.items(),
        *HOLD_WEIGHTS,
    )

    def __init__(self, root, rng, faults, counts):
        self.root, self.rng, self.faults, self.counts = root, rng, faults, counts
        self.now = datetime(2027, 1, 15, tzinfo=UTC)
        self.timeline = root / ".forge/timeline"
        #: The model: each change's records since its last reset, as {key: tokens}.
        self.ledgers = {change: {} for change in CHANGES}
        #: Every id whose timeline file still exists: (change, tokens, that file).
        self.ids = {}
        #: The log that imports read, as {response: tokens}, and how much of it is billed.
        self.log, self.billed = {}, {}
        self.ceiling, self.serial = None, 0
        #: Every hold by its session, and those that count now as (budget's name, session).
        self.reserved, self.holds = {}, set()
        #: These have lapsed, but may count again if the clock goes back.
        self.lapsed = set()

    def step(self):
        (name,) = self.rng.choices(*zip(*self.WEIGHTS, strict=True))
        self.counts[name] += 1
        self.now += timedelta(seconds=self.rng.randrange(600))
        getattr(self, name)(change := self.rng.choice(CHANGES))
        for each in CHANGES if name in ("prune", "harm_index", "jump_clock", "clean") else [change]:
            self.verify(each)
        if self.holds or name in dict(HOLD_WEIGHTS):
            self.verify_holds()

    def attempt(self, operation):
        """Run it, perhaps under a fault. Returns done, refused (it said so) or unknown."""
        kind = self.rng.choices([None, "crash", "full disk"], [6, 3, 1])[0]
        try:
            with self.faults.armed(kind, self.WRITE_STEPS):
                operation()
        except Crash:
            return "unknown"
        except StoreError as error:
            assert self.faults.fired
            return "done" if error.spend_kept else "refused"
        finally:
            self.counts[kind] += self.faults.fired
        return "done"

    def observed(self, change):
        verdict = Budget(change, root=self.root).check()
        assert verdict.ok == (self.ceiling is None or verdict.tokens <= self.ceiling)
        return verdict.tokens, verdict.records

    def expected(self, change):
        return sum(self.ledgers[change].values()), len(self.ledgers[change])

    def verify(self, change):
        assert self.observed(change) == self.expected(change), change

    def all_or_nothing(self, change, operation, ledger_after):
        """Done means done and refused means not; after a crash, either, and nothing between."""
        outcome = self.attempt(operation)
        after = sum(ledger_after.values()), len(ledger_after)
        if outcome == "done" or (outcome == "unknown" and self.observed(change) == after):
            self.ledgers[change] = ledger_after
        self.verify(change)

    def new_key(self):
        self.serial += 1
        return f"k{self.serial}"

    def budgets(self):
        context = Context.of_process()
        return open_budgets(project_at(self.root, "root", context), context)

    def newest_file(self):
        return max(self.timeline.glob("*.jsonl"), default=None)

    def record(self, change):
        key, tokens = self.new_key(), self.rng.randint(1, 1000)
        budget, after = Budget(change, root=self.root), {**self.ledgers[change], key: tokens}
        while key not in self.ledgers[change]:
            self.all_or_nothing(change, lambda: budget.record(tokens=tokens, id=key), after)
        self.ids[key] = change, tokens, self.newest_file()

    def retry(self, _):
        if self.ids:
            key = self.rng.choice([*self.ids][-self.rng.choice([1, 1000]) :])
            change, tokens, _ = self.ids[key]
            budget = Budget(change, root=self.root)
            self.all_or_nothing(
                change, lambda: budget.record(tokens=tokens, id=key), self.ledgers[change]
            )

    def stored_holds(self):
        budgets = self.budgets().all
        return {(b.name, hold.spender["session"]) for b in budgets for hold in b.store.holds()}

    def verify_holds(self, unsure=None):
        """A fault in an operation on the hold `unsure` may have left it in place or not."""
        stored = self.stored_holds()
        ended = {hold for hold in self.holds if self.reserved[hold[1]].expires <= self.now}
        self.lapsed |= ended
        self.holds = {hold for hold in self.holds - ended if hold[1] != unsure}
        self.holds |= {hold for hold in stored if hold[1] == unsure}
        assert self.holds == stored - self.lapsed
        assert all(self.reserved[session].expires > self.now for _, session in stored)

    def reserve(self, change):
        session, tokens, taken = self.new_key(), self.rng.randint(1, 1500), [None]
        others = [self.reserved[session] for _, session in self.stored_holds()]
        held = sum(each.tokens for each in others if each.change == change)
        fits = self.ceiling is None or self.expected(change)[0] + held + tokens <= self.ceiling
        budget = Budget(change, root=self.root, session=session)
        try:
            outcome = self.attempt(lambda: taken.append(budget.reserve(tokens=tokens, ttl=9000)))
        except BudgetExceeded:
            assert not fits
            return
        expires = self.now + timedelta(seconds=9000)
        self.reserved[session] = Reserved(change, tokens, expires, taken[-1])
        if outcome == "done":
            assert fits
            self.holds |= {(each.name, session) for each in self.budgets().all}
        elif fits:
            self.verify_holds(unsure=session)

    def end_a_hold(self, end):
        """End the hold of a process that is still alive. A fault may leave it to lapse."""
        alive = sorted({session for _, session in self.holds if self.reserved[session].reservation})
        if alive:
            reserved = self.reserved[session := self.rng.choice(alive)]
            self.reserved[session] = reserved._replace(reservation=None)
            end(session, reserved)
            if reserved.expires <= self.now:  # It has just lapsed, so there was nothing to end.
                self.lapsed |= {hold for hold in self.holds if hold[1] == session}
            self.holds = {hold for hold in self.holds if hold[1] != session}
            self.verify_holds(unsure=session if self.faults.fired else None)

    def settle(self, _):
        def settle(key, reserved):
            change, hold = reserved.change, reserved.reservation.__enter__()
            tokens = self.rng.randint(1, reserved.tokens)
            after, mine = {**self.ledgers[change], key: tokens}, (self.budgets().main.name, key)
            while key not in self.ledgers[change]:
                # Until the spend is stored, the hold must keep its room.
                assert mine in self.stored_holds() or reserved.expires <= self.now
                self.all_or_nothing(change, lambda: hold.record(tokens=tokens, id=key), after)
            self.ids[key] = change, tokens, self.newest_file()

        self.end_a_hold(settle)

    def release(self, _):
        self.end_a_hold(lambda _, reserved: self.attempt(reserved.reservation.__exit__))

    def lapse(self, _):
        if self.holds:
            self.now = max(self.now, min(self.reserved[each].expires for _, each in self.holds))

    def reset(self, change):
        self.all_or_nothing(
            change, lambda: corrections.reset(self.budgets(), change, None, None), {}
        )

    def void(self, _):
        if not self.ids:
            return
        key = self.rng.choice([*self.ids][-30:])
        change, _, path = self.ids[key]
        line = next(row for row in path.read_text().splitlines() if f'"key":"{key}"' in row)

        def void():
            corrections.void(self.budgets(), json.loads(line)["id"], "wrong", None)

        if key in self.ledgers[change]:
            without = {k: tokens for k, tokens in self.ledgers[change].items() if k != key}
            self.all_or_nothing(change, void, without)
            return
        # It is voided already, or a reset has cleared it. Either way the ledger must not move.
        with suppress(InputError):
            void()
        self.verify(change)
        try:
            void()
        except InputError:
            return
        raise AssertionError(f"{key} was voided twice")

    def import_log(self, change):
        for _ in range(self.rng.randint(0, 3)):
            key = (
                self.rng.choice([*self.log])
                if self.log and self.rng.random() < 0.3
                else self.new_key()
            )
            self.log[key] = self.log.get(key, 0) + self.rng.randint(1, 500)
        rows = (
            {"type": "assistant", "message": {"id": key, "usage": {"input_tokens": tokens}}}
            for key, tokens in self.log.items()
        )
        (path := self.root / "log.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))

        def run():
            Import(self.budgets(), Request(change)).run(
                [(host_named("claude"), path)], lambda _: None
            )

        while self.attempt(run) != "done":
            pass
        for key, tokens in self.log.items():
            if growth := tokens - self.billed.get(key, 0):
                self.ledgers[change][self.new_key()] = growth
        self.billed = dict(self.log)

    def race(self, change):
        """A second writer starts while the first is between reading and writing."""
        budget, keys = Budget(change, root=self.root), [self.new_key(), self.new_key()]
        rival = threading.Thread(target=budget.record, kwargs={"tokens": 2, "id": keys[1]})
        write_all, waiting = files.write_all, threading.Event()

        def let_rival_in(*arguments):
            if rival.ident is None and arguments[1].startswith(b"{"):
                rival.start()
                while rival.is_alive() and not waiting.wait(0.001):
                    pass
            write_all(*arguments)

        with (
            mock.patch.object(files, "write_all", let_rival_in),
            mock.patch.object(files.time, "sleep", lambda _: waiting.set()),
        ):
            budget.record(tokens=1, id=keys[0])
            rival.join()
        self.ledgers[change] |= {keys[0]: 1, keys[1]: 2}

    def edit_policy(self, _):
        self.ceiling = self.rng.choice([None, self.rng.randrange(8000)])
        ceiling = "" if self.ceiling is None else f"max_tokens = {self.ceiling}\nwarn_at = 0.5"
        (self.root / "forge.toml").write_text(f"[budget]\n{ceiling}")

    def jump_clock(self, _):
        self.now += timedelta(days=self.rng.uniform(-25, 45))

    def harm_index(self, _):
        if (index := self.root / ".forge/index.sqlite").exists():
            content = index.read_bytes()
            page = 4096 * self.rng.randrange(len(content) // 4096 + 1)
            index.unlink()
            spoiled = [
                b"",
                content[:page],
                content[:page] + b"\xff" * 4096 + content[page + 4096 :],
            ]
            index.write_bytes(self.rng.choice(spoiled))

    def harm_ledger(self, change):
        """Only where the change has history, since its ledger is otherwise all there is."""
        path, newest = self.budgets().main.folder.ledgers.path(change), self.newest_file()
        if path.exists() and any(
            c == change and file == newest for c, _, file in self.ids.values()
        ):
            path.write_text(self.rng.choice(["", "tokens: 0\nusd: 0\ntool_calls: 0\nrecords: 0\n"]))

    def tear_line(self, _):
        if path := self.newest_file():
            with open(path, "a") as file:
                file.write('{"schema":1,"event":"budget.reset","change":"ma')

    def prune(self, _):
        # A full disk may leave a new month's file empty, and then the one before it is current.
        for path in sorted(p for p in self.timeline.glob("*.jsonl") if b"\n" in p.read_bytes())[
            :-1
        ][:1]:
            path.unlink()
            # Ids are remembered for as long as their events are kept.
            self.ids = {key: kept for key, kept in self.ids.items() if kept[2] > path}
            self.log, self.billed = {}, {}

    def verify_timeline(self):
        Budget("main", root=self.root).record(tokens=0)
        lines = [
            line for path in self.timeline.glob("*.jsonl") for line in path.read_text().splitlines()
        ]
        stored = [*map(json.loads, lines)]
        assert len({event["id"] for event in stored}) == len(stored)
        for event in stored:
            check_event(event)


class CleanedWorld(World):
    """A project in a git repository whose work tree is cleaned and stashed."""

    WEIGHTS = (*World.WEIGHTS, ("clean", 6))
    WRITE_STEPS = 14

    def __init__(self, root, *others):
        super().__init__(root, *others)
        self.git("init")
        (root / "forge.toml").touch()
        (root / "README").touch()
        self.git("add", ".")
        self.git("commit", "-m", "first")

    def git(self, *arguments, check=True):
        run_git("-C", str(self.root), *arguments, check=check)

    def edit_policy(self, change):
        super().edit_policy(change)
        self.git("commit", "--allow-empty", "-m", "policy", "forge.toml")

    def clean(self, _):
        # Git refuses to pop a stash over files that have come back.
        command = self.rng.choice(["clean -fdx", "stash --all", "stash pop"])
        self.git(*command.split(), check=command != "stash pop")

    def step(self):
        super().step()
        if self.rng.random() < 0.5:
            self.restore()

    def restore(self):
        with self.budgets().main.folder.locked():
            pass

    def newest_file(self):
        self.restore()
        return super().newest_file()

    def void(self, change):
        self.restore()
        super().void(change)

    def prune(self, change):
        self.restore()
        self.git("stash", "clear")  # An old stash would bring back what is pruned.
        super().prune(change)
        if self.timeline.exists():
            os.utime(self.timeline, (0, 0))  # The backup lets go of a file only after a while.
        self.restore()


class TwoBudgetWorld(World):
    """A project whose user has a personal budget, so that each write goes to two stores."""

    WEIGHTS = (
        *{"record": 40, "retry": 10, "reset": 4, "import_log": 8, "jump_clock": 2}.items(),
        *HOLD_WEIGHTS,
    )
    WRITE_STEPS = 20

    def __init__(self, *arguments):
        super().__init__(*arguments)
        configure_personal('[rolling."31d"]\nmax_tokens = 1000000000')

    def record(self, change):
        """Record with no id, so that only Forge's own care can keep it from counting twice."""
        tokens = self.rng.randint(1, 1000)
        if tokens % 2:
            return super().record(change)
        after = {**self.ledgers[change], self.new_key(): tokens}
        budget = Budget(change, root=self.root)
        return self.all_or_nothing(change, lambda: budget.record(tokens=tokens), after)

    def verify_timeline(self):
        super().verify_timeline()
        own, personal = (
            sum(event["tokens"] for event in each.store.events(EventFilter(kinds=(RECORD,))))
            for each in self.budgets().all
        )
        assert own == personal > 0


def simulate(operations, seed, kind=World):
    """Returns how often each operation ran and each fault struck."""
    rng, counts = random.Random(seed), Counter()
    faults = Faults(rng)
    for done in range(0, operations, OPERATIONS_PER_WORLD):
        with (
            tempfile.TemporaryDirectory() as folder,
            tempfile.TemporaryDirectory() as home,
            mock.patch.dict(os.environ, {"HOME": home, "PATH": os.environ["PATH"]}, clear=True),
        ):
            world = kind(Path(folder).resolve(), rng, faults, counts)
            with faults.installed(), mock.patch.object(clock, "now", lambda: world.now):  # noqa: B023
                for _ in range(min(OPERATIONS_PER_WORLD, operations - done)):
                    world.step()
                world.verify_timeline()
    del counts[None]
    return counts


if __name__ == "__main__":
    given = [int(word) for word in sys.argv[1:]]
    operations, seed = given + [100_000, 1][len(given) :]
    for kind in (World, CleanedWorld, TwoBudgetWorld):
        counts = dict(simulate(operations, seed, kind))
        print(f"{kind.__name__}: no violation in {operations} operations:", counts)
