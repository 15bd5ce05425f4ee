"""What `Budget.wrap` adds to a call."""

import asyncio
import os
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench
from benchmarks.timing import print_table
from forge import Budget
from tests.support.postgres import Server
from tests.support.providers import Provider
from tests.support.sdks import ask, new_client

_WARM_UP_ROUNDS = 5
_MODEL = "claude-sonnet-4-5"
_LONG_PROMPT = {"messages": [{"role": "user", "content": "Read this sentence. " * 100}] * 200}


def compare(
    title: str, call: Callable[[Any], object], clients: list[Any], rounds: int
) -> list[str]:
    """Time the bare and the wrapped client in turns, so that a busy machine slows both alike."""
    milliseconds: list[list[float]] = [[], []]
    for number in range(_WARM_UP_ROUNDS + rounds):
        for side in (number % 2, 1 - number % 2):
            started = time.perf_counter()
            call(clients[side])
            milliseconds[side].append((time.perf_counter() - started) * 1000)
    bare, wrapped = (each[_WARM_UP_ROUNDS:] for each in milliseconds)
    added = [later - earlier for earlier, later in zip(bare, wrapped, strict=True)]
    figures = [
        *map(statistics.median, (bare, wrapped, added)),
        statistics.quantiles(added, n=20)[-1],
    ]
    return [title, *(f"{figure:.1f}" for figure in figures)]


def rows(scratch: Path, url: str, rounds: int) -> Iterator[list[str]]:
    """Yield a row for each kind of call, and then for each other store."""

    def pair(api: str, is_async: bool = False, root: Path = scratch, **options: Any) -> list[Any]:
        client = new_client(api, url, is_async)
        return [client, Budget("bench", root=root, max_usd=1000).wrap(client, **options)]

    def message(client: Any, **options: Any) -> Any:
        return ask("messages", client, model=_MODEL, **options)

    def chat_stream(client: Any) -> object:
        return list(ask("chat", client, stream=True, model="gpt-5"))

    def long_message(client: Any) -> object:
        return message(client, extra_body=_LONG_PROMPT)

    yield compare("Anthropic message", message, pair("messages"), rounds)
    with asyncio.Runner() as loop:
        clients = pair("messages", is_async=True)
        yield compare("The same, async", lambda each: loop.run(message(each)), clients, rounds)
        loop.run(clients[0].close())
    yield compare("The same, with a 400 KB prompt", long_message, pair("messages"), rounds)
    yield compare(
        "The same, with `reserve=False`", message, pair("messages", reserve=False), rounds
    )
    yield compare("OpenAI chat stream", chat_stream, pair("chat"), rounds)
    personal = scratch / ".config/forge-budget/forge.toml"
    personal.parent.mkdir(parents=True)
    personal.write_text("[daily]\nmax_usd = 1000\n")
    yield compare("Anthropic message, with a personal budget", message, pair("messages"), rounds)
    personal.unlink()
    with Server.running() as server:
        os.environ["FORGE_STORE_URL"] = server.url()
        (shared := scratch / "shared").mkdir()
        (shared / "forge.toml").write_text('[store]\nproject = "bench"\n')
        clients = pair("messages", root=shared)
        yield compare("Anthropic message, on local PostgreSQL", message, clients, rounds)


def calls(bench: Bench) -> None:
    """Print the table, against a local server that answers at once."""
    with Provider.running() as mock:
        headers = ["Call", "Bare, ms", "Wrapped, ms", "Added, median", "Added, 95th percentile"]
        timed = rows(bench.scratch, mock.url, 10 * bench.rounds)
        print_table("What wrap adds to a call", headers, timed)
