import os
from contextlib import nullcontext

import pytest

from forge import files
from tests.support.simulation import CleanedWorld, TwoBudgetWorld, World, simulate

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("kind", [World, CleanedWorld, TwoBudgetWorld])
def test_no_fault_loses_doubles_or_revives_spend(seed, kind):
    counts = simulate(400, seed, kind)
    assert counts.keys() == {*dict(kind.WEIGHTS), "crash", "full disk"}
    assert min(counts.values()) > 0


def test_the_simulation_fails_without_the_lock(monkeypatch):
    monkeypatch.setattr("forge.files.locked", lambda *_: nullcontext())
    with pytest.raises(AssertionError):
        simulate(400, 1)


def test_the_simulation_fails_without_the_torn_line_repair(monkeypatch):
    monkeypatch.setattr(
        "forge.store.local.timeline._cut_unfinished_line", lambda file: file.seek(0, os.SEEK_END)
    )
    with pytest.raises((AssertionError, ValueError)):
        simulate(400, 1)


def test_the_simulation_fails_if_a_cleaning_frees_holds(monkeypatch):
    monkeypatch.setattr(
        "forge.store.local.folder.Folder.write_holds",
        lambda folder, content: files.replace(folder.holds_path, content),
    )
    with pytest.raises(AssertionError):
        simulate(400, 1, CleanedWorld)
