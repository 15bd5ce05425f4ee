"""`forge budget record --response`, and the manual's recipe for it."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from forge import Budget
from tests.support import (
    REPOSITORY,
    events,
    forge,
    forge_process,
    program,
    sdks,
    totals,
    write,
)
from tests.support.manual import blocks
from tests.support.workers import start_worker

provider = sdks.provider
SONNET = "claude-sonnet-4-5"
LONG_ID = "msg_01XFDUDYJgAACzvnptvVoYEL"
USAGE = {"input_tokens": 1000, "output_tokens": 200}
MESSAGE = {"id": LONG_ID, "type": "message", "model": SONNET, "usage": USAGE}
NANOS = 6_000_000
OPENAI = {"id": LONG_ID, "object": "response", "model": "gpt-5", "usage": USAGE}


def report(response, flags=""):
    content = response if isinstance(response, bytes) else json.dumps(response).encode()
    return forge(f"budget record --change c --response - {flags}", stdin=content)


@pytest.mark.parametrize(
    "response",
    [
        MESSAGE,
        OPENAI | {"output": [{"type": "image_generation_call"}]},
        {"type": "response.completed", "response": OPENAI | {"background": True}},
        {"id": "chatcmpl-1", "model": "gpt-5", "usage": {"prompt_tokens": 9, "cost": 0.5}},
        {
            "responseId": "a",
            "modelVersion": "gemini-2.5-pro",
            "usageMetadata": {"promptTokenCount": 9},
        },
        {"session_id": "s", "total_cost_usd": 1, "modelUsage": {SONNET: {"inputTokens": 9}}},
    ],
    ids=["anthropic", "image", "event", "gateway", "gemini", "agent"],
)
def test_a_response_costs_what_it_does_in_python_and_counts_once(response, tmp_path):
    assert [report(response).code for _ in range(2)] == [0, 0]
    (tmp_path / "other").mkdir()
    same = Budget("c", root=tmp_path / "other").record_usage(response)
    assert totals() == (same.tokens, same.usd_nanos, 0, same.records)
    assert same.usd_nanos > 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_however_it_was_saved(encoding):
    Path("reply.json").write_text(json.dumps(MESSAGE, indent=2), encoding, newline="\r\n")
    done = forge("budget record --change c --response reply.json --max-usd 0.005 --tool-calls 2")
    assert (done.code, totals()) == (1, (1200, NANOS, 2, 1))


def test_responses_with_a_reused_id_or_none_all_count_unless_an_id_is_given():
    for text in ("one", "two"):
        report(MESSAGE | {"id": "chatcmpl-7", "content": text})
        report(MESSAGE | {"id": None})
        report({"usage": {"inputTokens": 1000, "outputTokens": 200}}, f"--model {SONNET} --id a")
    assert totals().only("tokens", "records") == (6000, 5)


def test_nothing_of_a_responses_content_is_kept():
    report(MESSAGE | {"content": [{"type": "text", "text": "private"}]})
    assert "private" not in str(events())


@pytest.mark.parametrize(
    ("content", "flags", "advice"),
    [
        (b"", "", "is empty. Pass one whole response"),
        (b"\xff\x00\xfe", "", "is not one JSON value"),
        (b'data: {"usage": {}}\n\n', "", "Of a stream, pass the final response"),
        (b"{}\n{}\n", "", "is not one JSON value"),
        (b"[" * 100_000, "", "is nested too deeply"),
        ([MESSAGE], "", "is not a JSON object"),
        ({"error": {"message": "private"}}, "", "holds no usage with token counts. Pass a whole"),
        ({"usage": USAGE}, "", "names no model, so give --model"),
        ({"type": "message_delta", "usage": USAGE}, "", "it is one event of a stream"),
        (OPENAI | {"status": "in_progress"}, "", "Pass the finished response"),
        (MESSAGE | {"usage": {"input_tokens": -1}}, "", "input_tokens must be a whole number"),
        (MESSAGE, "--tokens 5", "--tokens and a response would count tokens twice"),
        (MESSAGE, "--input-tokens 5", "--input-tokens and a response would count tokens twice"),
    ],
    ids=range(13),
)
def test_anything_else_is_refused_with_what_to_pass(content, flags, advice):
    done = report(content, flags)
    assert (done.code, done.out, totals().records) == (2, "", 0)
    assert advice in done.err and "private" not in done.err


def test_a_file_that_is_missing_a_folder_or_too_large_is_named():
    with open("huge", "wb") as file:
        file.truncate(65 * 1024 * 1024)
    for name, cause in {"gone": "No such file", ".": "Is a directory", "huge": "64 MB"}.items():
        done = forge("budget record --change c --response", name)
        assert (done.code, cause in done.err) == (2, True)


def test_stdin_arrives_while_a_worker_is_running(worker_on):
    start_worker()
    done = forge_process("budget record --change c --response -", input=json.dumps(MESSAGE))
    assert (done.code, totals().usd_nanos) == (0, NANOS)


@pytest.mark.slow
def test_the_node_recipe_stops_one_response_over_its_ceiling(provider):
    write("agent.mjs", dict(blocks((REPOSITORY / "docs/recipes.md").read_text()))["js"])
    usage = {"input_tokens": 0, "output_tokens": 1000}
    provider.script += [{"id": f"{LONG_ID}{n}", "usage": usage} for n in range(9)]
    settings = {"ANTHROPIC_API_KEY": "key", "ANTHROPIC_BASE_URL": provider.url}
    for _ in range(2):
        command, environment = [program("node"), "agent.mjs"], os.environ | settings
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
        assert (done.returncode, "BUDGET EXCEEDED — usd 0.06/0.05" in done.stdout) == (1, True)
        assert (len(provider.requests), totals("nightly").usd_nanos) == (4, 60_000_000)
