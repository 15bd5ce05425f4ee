"""Spend reaches both the project's budget and the personal one, exactly once."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from forge.core.context import Context
from forge.core.entries import Entry
from forge.core.responses import Response, Usage
from forge.store.local.folder import Folder
from forge.store.outbox import Outbox, PendingWrite, read_pending
from tests.support import configure, configure_personal, forge, record, totals, unshare, write
from tests.support.home_faults import FAULTS

USD = 10**9


@pytest.fixture(autouse=True)
def personal():
    configure_personal("[daily]\nmax_usd = 40")


def personal_usd():
    return forge("budget check --global --json").json["ceilings"][0]["spent_nanos"] / USD


def record_after(*faults):
    script = "\n".join([*faults, "forge budget record --change c --usd 50"])
    return subprocess.run([*unshare("m"), "sh", "-c", script], capture_output=True, text=True)


@FAULTS
@pytest.mark.parametrize("has_spent", [False, True])
def test_spend_reaches_the_personal_budget_once_home_has_room(either_store, fault, has_spent):
    if has_spent:
        record("--usd 0")
    failed = record_after(fault)
    assert (failed.returncode, "The spend was kept in" in failed.stderr) == (3, True)
    assert (forge("budget check --change c").code, totals().usd_nanos) == (1, 50 * USD)
    record("--usd 1")
    record("--usd 1")
    assert (personal_usd(), totals().usd_nanos) == (52, 52 * USD)
    assert not list(Path(".forge").glob("outbox/**/*.json"))


@FAULTS
def test_spend_that_the_personal_budget_cannot_get_is_said_to_be_missing(fault):
    write(".forge/outbox", "a file in the way")
    failed = record_after(fault)
    assert (failed.returncode, totals().usd_nanos) == (3, 50 * USD)
    assert "your personal one will not count it" in failed.stderr


def test_a_retry_counts_once_after_the_folder_is_renamed(project, monkeypatch):
    record("--usd 5 --id step")
    monkeypatch.chdir(project.rename(project.with_name("renamed")))
    assert record("--usd 5 --id step").code == 0
    assert (personal_usd(), totals().usd_nanos) == (5, 5 * USD)


@pytest.mark.parametrize("is_down", [False, True])
def test_a_retry_from_a_second_clone_counts_once(shared, monkeypatch, is_down):
    record("--usd 5 --id step")
    monkeypatch.chdir(write("../second/forge.toml", Path("forge.toml").read_text()).parent)
    with monkeypatch.context() as outage:
        if is_down:
            outage.setenv("FORGE_STORE_URL", "postgresql://127.0.0.1:1/none")
        record("--usd 5 --id step")
    record("--usd 1")
    assert (personal_usd(), totals().usd_nanos) == (6, 6 * USD)


def test_an_id_is_new_again_in_a_project_that_began_afresh():
    record("--usd 5 --id step")
    shutil.rmtree(".forge")
    record("--usd 5 --id step")
    assert (personal_usd(), totals().usd_nanos) == (10, 5 * USD)


def test_a_waiting_write_has_named_fields_and_cannot_take_spend_away(monkeypatch):
    configure('[store]\nproject = "shop"')
    monkeypatch.setenv("FORGE_STORE_URL", "postgresql://127.0.0.1:1/none")
    record("--usd 5")
    (path,) = Path(".forge/outbox").iterdir()
    waiting = json.loads(path.read_text())
    assert (waiting["format"], waiting["entries"][0]["usd_nanos"]) == (2, 5 * USD)
    write(path, path.read_text().replace("5000000000", "-5000000000"))
    assert "an amount is negative" in forge("budget check --change c").err


@pytest.mark.parametrize("later_fields", [(), (0,), (1, "us", "groq", (0,))])
def test_a_waiting_response_is_read_back_whole_in_both_formats(project, later_fields):
    usage, media = Usage(1, 2), (("input_audio_tokens", 1),)
    fields = ["m", usage, ("speed", "fast"), (("m", usage),), media, *later_fields]
    entry = Entry("id", {}, usd_nanos=None, response=Response(*fields))
    pending = PendingWrite("c", None, [entry], unconfirmed=[])
    path = Outbox(Folder(project / ".forge", Context.of_process())).put(pending)
    assert read_pending(path) == pending

    as_list = ["id", {}, 0, None, 0, fields, None, False, []]
    write(path, json.dumps(pending._asdict() | {"format": 1, "entries": [as_list]}))
    assert read_pending(path) == pending
