"""What a release has stored must open whole, and what it has offered must stay on offer."""

import dataclasses
import inspect
import json
import re
import shutil
from collections import ChainMap
from pathlib import Path

import pytest

import forge as package
from forge.cli import COMMANDS
from forge.cli.console import Exit
from tests.support import REPOSITORY, SCHEMA, check, events, forge, record, timeline_file, totals
from tests.support.agents import ClaudeSession

FORMATS = REPOSITORY / "tests/formats"


@pytest.fixture
def version_1(set_clock):
    """The folder is stored as `dot-forge`, since `.forge` would ignore itself in git."""
    set_clock("2026-12-25T12:00Z")
    shutil.copytree(FORMATS / "v1/project", ".", dirs_exist_ok=True)
    Path("dot-forge").rename(".forge")


@pytest.mark.parametrize("with_index", [True, False])
def test_a_version_1_project_opens_whole(version_1, with_index):
    if not with_index:
        Path(".forge/index.sqlite").unlink()
    stored = [json.loads(line) for line in timeline_file().read_text().splitlines()]
    assert events() == stored
    kinds = {event["event"] for event in stored}
    assert (len(kinds), kinds <= {*SCHEMA["properties"]["event"]["enum"]}) == (8, True)
    assert totals("feat/login") == (2200, 2_923_000_000, 38, 8)
    assert (totals("done"), totals("ledger-only")) == ((0, 0, 0, 0), (9, 10**7, 1, 2))
    assert [c["limit"] for c in check("--json", "feat/login").json["ceilings"]] == [
        200_000_000,
        60,
        500,
        100,
        1500,
    ]
    assert forge("budget status --json").json["daily"]["usd"] == 32.503
    assert "already recorded" in record("--usd 2.5 --id deploy", "feat/login").err
    assert record("--tokens 1", "feat/login").err == ""


def test_a_version_1_database_and_outbox_open_whole(postgres_server, set_clock, monkeypatch):
    set_clock("2026-12-25T12:00Z")
    database = postgres_server.new_database()
    postgres_server.sql((FORMATS / "v1/postgresql.sql").read_text(), database=database)
    monkeypatch.setenv("FORGE_STORE_URL", postgres_server.url(database=database))
    Path("forge.toml").write_text('[store]\nproject = "shop"')
    shutil.copytree(FORMATS / "v1/outbox", ".forge/outbox")
    assert "already recorded" in record("--usd 2.5 --id deploy").err
    assert totals() == (1000, 2_503_000_000, 0, 2)
    assert [event["event"] for event in events()] == ["budget.record"] * 2


def fields_of(value, prefix):
    if isinstance(value, list):
        return {name for item in value for name in fields_of(item, prefix)}
    items = value.items() if isinstance(value, dict) else ()
    return {
        name
        for key, item in items
        for name in (f"{prefix}.{key}", *fields_of(item, f"{prefix}.{key}"))
    }


def surface():
    """Everything that a program may rely on, one name at a time."""
    names = {f"exit {name} {code}" for name, code in vars(Exit).items() if name.isupper()}
    for name in package.__all__:
        public = getattr(package, name)
        bases = [b for b in public.__mro__[1:] if b.__module__ in ("builtins", "forge.core.errors")]
        names |= {f"api {name}({base.__name__})" for base in bases}
        own = [each for each in public.__mro__ if each.__module__.startswith("forge.api")]
        names |= (
            {f"api {name}.{field.name}" for field in dataclasses.fields(public)}
            if dataclasses.is_dataclass(public)
            else set()
        )
        for member, value in ChainMap(*map(vars, own or [public])).items():
            if member[0] != "_" or (member, name) == ("__init__", "Budget"):
                parameters = (
                    [*inspect.signature(value).parameters.values()][1:] if callable(value) else []
                )
                names |= {
                    f"api {name}.{member}",
                    *(f"api {name}.{member}({p.name}) {p.kind.name}" for p in parameters),
                }
    for command in COMMANDS:
        flags = re.findall(r"(?m)^  (--[\w-]+)", forge(f"{command} --help").out)
        names |= {f"forge {command}", *(f"forge {command} {flag}" for flag in flags)}
    names |= {
        f"event {name} {field.get('type', '')}".strip()
        for name, field in SCHEMA["properties"].items()
    }
    log = ClaudeSession(start=False)
    log.log({})
    for command in (
        "budget check --change feat/login --max-usd 1",
        "budget status",
        "budget report",
        "policy show --change feat/login",
        "doctor",
        f"budget import claude {log.path} --change c",
    ):
        names |= fields_of(forge(f"{command} --json").json, f"json {' '.join(command.split()[:2])}")
    metrics = re.findall(r"# TYPE (\w+)", forge("budget status --format prometheus").out)
    return names | {f"metric {name}" for name in metrics}


def test_the_public_surface_is_pinned(version_1):
    pinned, present = set((FORMATS / "surface.txt").read_text().splitlines()), surface()
    assert sorted(pinned - present) == [], "programs rely on these"
    assert sorted(present - pinned) == [], "add these to surface.txt, once they are meant to stay"
