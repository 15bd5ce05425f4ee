"""The cache of list prices, which keeps hooks from importing genai-prices."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import genai_prices
import pytest

from forge import files
from forge.core.responses import Response, Usage
from forge.pricing.pricer import Pricer
from tests.support import REPOSITORY

pytestmark = pytest.mark.slow

NOW = "2026-12-26T07:00:00.000000Z"
CACHE = Path("rates.json")
SONNET = Response("claude-sonnet-4-5", Usage(1000))

HOOK = """
import json, pickle, sys
from pathlib import Path
from forge.pricing.pricer import Pricer
response, moments = pickle.loads(bytes.fromhex(sys.argv[1]))
pricer = Pricer({"mine": {"input": 10**9, "output": 10**9}}, Path("rates.json"), wait_seconds=60)
costs = [pricer.price(response, each).usd_nanos for each in moments]
pricer.save()
print(json.dumps([costs, "genai_prices" in sys.modules]))
"""


def start_hook(response, moments=(NOW,)):
    path = os.pathsep.join([os.getcwd(), str(REPOSITORY)])
    command = [sys.executable, "-c", HOOK, pickle.dumps([response, moments]).hex()]
    return subprocess.Popen(command, stdout=subprocess.PIPE, env={"PYTHONPATH": path})


def finish(process):
    """Return the costs that a hook found, and whether it imported the package."""
    return json.loads(process.communicate(timeout=120)[0])


def test_of_thirty_cold_hooks_only_one_imports_the_package():
    advised = SONNET._replace(passes=(("claude-opus-4-8", Usage(400)), (SONNET.model, Usage(600))))
    results = [finish(process) for process in [start_hook(advised) for _ in range(30)]]
    assert sorted(results) == [[[3_800_000], False]] * 29 + [[[3_800_000], True]]


@pytest.mark.parametrize(
    ("response", "prices"),
    [
        (SONNET, 1),
        (Response("deepseek-chat", Usage(1000)), 2),
        (Response("gpt-6.2-sol", Usage(1000), ("service_tier", "ultrafast")), 2),
        (Response("gpt-realtime", Usage(1000), media=(("input_audio_tokens", 900),)), 1),
        (Response("mine", Usage(1000), ("service_tier", "priority")), 1),
        (Response("acme-1", Usage(1000)), 1),
    ],
)
def test_one_look_up_serves_every_day_and_hour(response, prices):
    Pricer({"mine": {"input": 1, "output": 1}}, CACHE).prepare(response, NOW)
    moments = [NOW, "2026-12-27T20:00:00Z", "2027-03-01T09:00:00+09:00"]
    costs, imported = finish(start_hook(response, moments))
    assert (len(set(costs)), imported) == (prices, False)


def test_a_reported_cost_needs_no_look_up():
    assert finish(start_hook(SONNET._replace(reported_usd_nanos=5))) == [[5], False]


def test_concurrent_saves_keep_every_entry():
    def look_up(number):
        pricer = Pricer({}, CACHE)
        pricer.prepare(Response(f"acme-{number}", Usage(1)), NOW)
        pricer.save()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(look_up, range(40)))
    assert len(json.loads(CACHE.read_text())["schedules"]) == 40


def test_a_held_lock_delays_pricing_only_for_the_allowed_wait():
    pricer = Pricer({}, CACHE, wait_seconds=0.05)
    with files.locked(Path("rates.json.lock"), 1):
        started = time.monotonic()
        assert pricer.price(SONNET, NOW).usd_nanos == 3_000_000
        pricer.save()
        assert time.monotonic() - started < 5
        assert not CACHE.exists()
    pricer.save()
    assert finish(start_hook(SONNET)) == [[3_000_000], False]


@pytest.mark.parametrize(
    "options",
    [{"cache_path": Path("missing/rates.json")}, {"cache_path": CACHE, "read_only": True}],
)
def test_pricing_works_where_nothing_may_be_written(options):
    pricer = Pricer({}, **options)
    assert pricer.price(SONNET, NOW).usd_nanos == 3_000_000
    pricer.save()
    assert os.listdir() == []


OLD_RATES = {json.dumps([SONNET.model, None, NOW[:10]]): [[[-1, [1] * 6]], "old", False]}


@pytest.mark.parametrize(
    "content",
    ["", "[]", '{"schedules": 1}', json.dumps({"catalog": "1-1", "tariffs": OLD_RATES})],
)
def test_a_damaged_or_older_cache_is_replaced(content):
    CACHE.write_text(content)
    assert Pricer({}, CACHE).price(SONNET, NOW).usd_nanos == 3_000_000
    assert list(json.loads(CACHE.read_text())) == ["schedules"]


@pytest.mark.parametrize(
    "entry", [[], 7, [["", "", [[], "", False]]], [["", "", [[[-1, [1]]], "", 0]]]]
)
def test_a_damaged_entry_is_looked_up_again(entry):
    Pricer({}, CACHE).prepare(SONNET, NOW)
    (name,) = json.loads(CACHE.read_text())["schedules"]
    CACHE.write_text(json.dumps({"schedules": {name: entry}}))
    assert Pricer({}, CACHE).price(SONNET, NOW).usd_nanos == 3_000_000


def test_upgrading_the_package_alone_updates_prices():
    shutil.copytree(Path(genai_prices.__file__).parent, "genai_prices")
    assert finish(start_hook(SONNET)) == [[3_000_000], True]
    with open("genai_prices/data.py", "a") as data:
        data.write(
            "\nanthropic = next(each for each in providers if each.id == 'anthropic')\n"
            f"anthropic.find_model('{SONNET.model}').prices = ModelPrice(input_mtok=Decimal(1))\n"
        )
    assert finish(start_hook(SONNET)) == [[1_000_000], True]
    shutil.rmtree("genai_prices")  # an installation with the older package is still warm
    assert finish(start_hook(SONNET)) == [[3_000_000], False]
