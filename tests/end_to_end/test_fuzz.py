"""Seeded mutations of valid input: a right answer or a clear refusal, and never a wrong exit 1.

`forge()` itself fails a test on any internal error. Set FUZZ_ROUNDS for a longer run.
"""

import json
import os
import random
import re
import shutil
import tomllib
from decimal import Decimal, InvalidOperation
from pathlib import Path

import pytest
import yaml

from forge.hosts import HOSTS
from tests.support import REPOSITORY, check, configure, forge, record, timeline_file, totals, write
from tests.support.agents import ClaudeSession

pytestmark = pytest.mark.slow

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 150))
PIECES = [
    *b"0159-+.e_kM$,\"'[]{}=:#&*!|\\ \n\r\t\0\xff",
    b"nan",
    b"true",
    b"9" * 30,
    b"\xef\xbb\xbf",
]
ODD_VALUES = [
    None,
    True,
    -1,
    1.5,
    10**30,
    "",
    "x" * 5000,
    "\0",
    "\ud800",
    "/",
    "..",
    [],
    [[]],
    [None],
    {},
    {"a": {}},
]
ODD_VALUES += [
    "0001-01-01T00:00:00+23:00",
    "9999-12-31T23:59:59.999Z",
    "2026-W52-5T10:00:00.000Z",
    float("nan"),
]


@pytest.fixture
def rng(request):
    return random.Random(request.node.name)


def mutated(rng, content):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at, piece = rng.randrange(len(content) + 1), rng.choice(PIECES)
        piece = bytes([piece]) if isinstance(piece, int) else piece
        content[at : at + rng.choice([0, 0, 1, 1, 5])] = rng.choice([piece, piece, b""])
    return bytes(content)


def with_odd_value(rng, value):
    """The same JSON, with one value somewhere inside it replaced or removed."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.05:
        return rng.choice(ODD_VALUES)
    copy = value.copy()
    key = rng.choice([*copy] if isinstance(copy, dict) else range(len(copy)))
    # Usage lies deep in a row, where an even choice would seldom reach.
    key = next(
        (k for k in ("message", "payload", "usage", "tokens") if k in copy and rng.random() < 0.6),
        key,
    )
    key = key if isinstance(copy, dict) or isinstance(key, int) else 0
    if rng.random() < 0.15:
        del copy[key]
    else:
        copy[key] = with_odd_value(rng, copy[key])
    return copy


def test_amounts(rng):
    for number in range(ROUNDS):
        typed = mutated(rng, b"12.50").decode(errors="surrogateescape")
        result = forge("budget record --json", f"--change={number}", f"--usd={typed}")
        assert result.code in (0, 2)
        try:
            expected = Decimal(typed)
        except InvalidOperation:
            continue
        assert result.code == 2 or 0 <= result.json["usd_nanos"] - expected * 10**9 < 1
        is_plain = re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", typed)
        assert result.code == 0 or not is_plain, typed


def test_every_valid_amount_is_accepted_exactly(rng):
    for number in range(ROUNDS):
        nanos, tokens = rng.randrange(10 ** rng.randint(1, 15)), rng.randrange(10**9)
        usd = rng.choice(["{}", "${}", " {} ", "{}0"]).format(f"{Decimal(nanos).scaleb(-9):.9f}")
        count = rng.choice([f"{tokens}", f"{tokens:_}", f"{Decimal(tokens).scaleb(-6):f}M"])
        forge("budget record", f"--change={number}", f"--usd={usd}", f"--tokens={count}")
        assert totals(number) == (tokens, nanos, 0, 1), (usd, count)


def test_policy_files(rng):
    record("--usd 30")
    accepted = 0
    example = (REPOSITORY / "forge.toml.example").read_bytes()
    example = b"\n".join(line.partition(b"#")[0].strip() for line in example.splitlines())
    for _ in range(ROUNDS):
        write("forge.toml", content := mutated(rng, example))
        result = check()
        assert forge("policy show --change c --toml").code == (2 if result.code == 2 else 0)
        if result.code == 2:
            assert "forge.toml" in result.err
            continue
        accepted += 1
        tables = tomllib.loads(content.decode("utf-8-sig"))
        ceilings = [
            tables.get(name, {}).get("max_usd", 99)
            for name in ("budget", "hard", "daily", "monthly")
        ]
        if not any(isinstance(ceiling, str) for ceiling in ceilings):
            assert result.code == (min(ceilings) < 30), content
    assert accepted > 0


def test_edits_of_a_changes_file(rng):
    sample = b'# why\nreason = "x"\nexpires = 2099-01-01\n[budget]\nmax_usd = 5.5 # old\n'
    for _ in range(ROUNDS):
        path = write("policies/c.toml", content := mutated(rng, sample))
        if (code := forge("policy set --change c --max-usd 7").code) == 0:
            assert 7 in [ceiling["limit"] for ceiling in check("--json").json["ceilings"]]
        else:
            assert (code, path.read_bytes()) == (2, content)


def test_ledgers(rng):
    accepted = 0
    for _ in range(ROUNDS):
        content = mutated(rng, b"tokens: 1200\nusd: 0.42\ntool_calls: 37\nrecords: 5\n")
        write(".forge/changes/c/budget.yaml", content)
        result = check("--json")
        assert result.code in (0, 3)
        accepted += result.code == 0
        if (
            result.code == 0
            and (text := yaml.load(content, yaml.BaseLoader).get("tokens", "")).isdecimal()
        ):
            assert result.json["tokens"] == int(text)
    assert accepted > 0


def test_every_valid_ledger_is_accepted_exactly(rng):
    for _ in range(ROUNDS):
        tokens, cents, calls, records = (rng.randrange(10**7) for _ in range(4))
        values = {"tokens": tokens, "usd": Decimal(cents) / 100, "tool_calls": calls}
        lines = [
            rng.choice(["{}: {}", '{}: "{}"', "{}:   {}  # checked"]).format(key, value)
            for key, value in rng.sample([*values.items(), ("records", records)], 4)
        ]
        content = rng.choice(["", "\ufeff", "---\n"]) + rng.choice(["\n", "\r\n"]).join(lines)
        write(".forge/changes/c/budget.yaml", content)
        assert totals() == (tokens, cents * 10**7, calls, records), content


@pytest.mark.damages_timeline
def test_timelines(rng):
    for flags in ("--model m --input-tokens 5 --session s --id k --max-tokens 1", "--usd 1"):
        record(flags)
    forge("policy set --change c --max-usd 999999")
    forge("budget reset --change c")
    rows = [json.loads(line) for line in timeline_file().read_text().splitlines()]
    for _ in range(ROUNDS):
        Path(".forge/index.sqlite").unlink(missing_ok=True)
        odd = rng.randrange(len(rows))
        lines = [json.dumps(with_odd_value(rng, r) if n == odd else r) for n, r in enumerate(rows)]
        write(timeline_file(), "\n".join(lines) + "\n")
        reader = rng.choice(["budget status", "timeline", "budget report --format html"])
        for result in (forge(reader), record("--tokens 1")):
            assert result.code == 0 or "Upgrade Forge" in result.err, lines[odd]


@pytest.mark.parametrize("host", HOSTS)
def test_hook_payloads(rng, host):
    configure("[budget]\nmax_tool_calls = 1e6")
    session, call = ClaudeSession(start=False), {"tool_name": "Bash", "tool_use_id": "t"}
    call["tool_input"] = {"command": "cd ~; rm -rf 'a b' > c", "file_path": "f"}
    names = [
        "PreToolUse",
        "BeforeTool",
        "PostToolBatch",
        "SessionStart",
        "ConfigChange",
        "AfterAgent",
    ]
    for _ in range(ROUNDS):
        fields = json.loads(
            session.payload(rng.choice(names), tool_calls=[{"tool_name": "x"}], **call)
        )
        payload = json.dumps(with_odd_value(rng, fields)).encode()
        result = forge(f"hooks run {host}", stdin=rng.choice([payload, mutated(rng, payload)]))
        assert (result.code, type(result.json)) == (0, dict)
        assert "BUDGET EXCEEDED" not in result.out
    assert totals("default").tool_calls > 0


@pytest.mark.parametrize("host", [host for host in HOSTS if host != "opencode"])  # It has no log.
def test_host_logs(rng, host):
    logs = sorted(
        path for path in (REPOSITORY / "tests/data/captures" / host).rglob("*") if path.is_file()
    )
    for number in range(ROUNDS // 3):
        shutil.rmtree(".forge", ignore_errors=True)
        lines = rng.choice(logs).read_bytes().splitlines()
        odd = [json.dumps(with_odd_value(rng, json.loads(line))).encode() for line in lines]
        write(
            "log.jsonl", b"\n".join(mutated(rng, line) if number % 4 == 0 else line for line in odd)
        )
        first, again = (
            forge(f"budget import {host} log.jsonl --change c --json") for _ in range(2)
        )
        assert (first.code, again.code, again.json["imported"]["records"]) == (0, 0, 0)
        Path(".forge/index.sqlite").unlink()
        assert check("--json")[1:] == (
            json.dumps({k: v for k, v in first.json.items() if k != "imported"}) + "\n",
            "",
        )


def test_oversized_input_is_refused(monkeypatch):
    configure("")
    reply = forge("hooks run claude", stdin=b" " * (64 * 1024 * 1024 + 1)).json
    assert "limit of 64 MB" in reply["stopReason"]
    assert record("--tokens 1", "x" * 2001).code == 2
    monkeypatch.setattr("forge.hosts.logs.MAX_LINE_BYTES", 1000)
    write("log.jsonl", json.dumps({"padding": "x" * 1500}) + "\n")
    assert "damaged" in forge("budget import claude log.jsonl --change c").err
