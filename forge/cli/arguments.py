"""Parses a command's words with docopt, after refusing what docopt would let through.

Left alone, docopt completes abbreviations, takes a flag as another flag's value, explains
mistakes with Python reprs, and exits 1, which here means over budget.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any

from docopt import DocoptExit, docopt

from forge.core.errors import InputError
from forge.core.text import near_miss, shown

#: By Python-style name: `--max-usd` is `max_usd`, and `HOST` is `host`.
Arguments = dict[str, Any]


def flag(name: str) -> str:
    """Return the flag for a Python-style name, such as `--max-usd` for `max_usd`."""
    return "--" + name.replace("_", "-")


def wants_help(usage: str, words: list[str]) -> bool:
    """Return whether the words ask for help.

    An option's value does not, or `--note -h` would turn a record into a silent exit 0.
    """
    own, takes_value = words[: words.index("--")] if "--" in words else words, _options(usage)
    return any(
        word in ("-h", "--help") and not takes_value.get(before)
        for before, word in pairwise(["", *own])
    )


def choice(value: str, accepted: Collection[str], name: str) -> str:
    """Return a value in lower case, or refuse it if it is not one of those accepted."""
    if value.lower() not in accepted:
        raise InputError(f"{name} must be one of {', '.join(accepted)}, not {shown(value)}")
    return value.lower()


def parse(usage: str, command: str, words: list[str]) -> Arguments:
    """Return a command's arguments, read according to its help text."""
    pattern = " ".join(usage.partition("Usage:")[2].partition("\n\n")[0].split())
    try:
        parsed = _docopt(usage, *command.split(), *_checked(usage, pattern, words))
    except DocoptExit:
        required = re.findall(r"--[\w-]+", re.sub(r"\[.*?\]", "", pattern))
        missing = [name for name in required if not any(w.startswith(name) for w in words)]
        cause = f"{missing[0]} is required" if missing else _positional_mistake(pattern, words)
        raise InputError(f"{cause}. Usage: {pattern}") from None
    except InputError as error:
        raise InputError(f"{error}. See: forge {command} --help") from None
    return {name.lstrip("-").replace("-", "_").lower(): value for name, value in parsed.items()}


@lru_cache(maxsize=8)
def _docopt(usage: str, *words: str) -> Mapping[str, Any]:
    """Parse the words. The worker gets the same ones from every hook."""
    return docopt(usage, list(words), default_help=False)


def _options(usage: str) -> dict[str, bool]:
    """Return each option, and whether it takes a value."""
    found = re.findall(r"(?m)^ +(--[\w-]+)( [A-Z]+)?", usage)
    return {name: bool(value) for name, value in found}


def _checked(usage: str, pattern: str, words: list[str]) -> Iterator[str]:
    takes_value = _options(usage)
    given, remaining = set(), iter(words)
    for word in remaining:
        if word == "--":
            yield from (word, *remaining)
        elif not word.startswith("-"):
            yield word
        else:
            name, equals, value = word.partition("=")
            if name not in takes_value:
                close = near_miss(name, takes_value, 0.75)
                hint = f"; the nearest is {close}" if close else ""
                raise InputError(f"unknown option {shown(name)}{hint}")
            if name in given and not re.search(rf"{name} \w+\]\.\.\.", pattern):
                raise InputError(f"{name} is given twice")
            given.add(name)
            if not takes_value[name]:
                if equals:
                    raise InputError(f"{name} takes no value")
                yield name
                continue
            value = value if equals else next(remaining, "--")
            if not equals and value.startswith("--"):
                raise InputError(f"{name} needs a value")
            yield f"{name}={value}"


def _positional_mistake(pattern: str, words: list[str]) -> str:
    wanted = re.findall(r"\b[A-Z]+\b", re.sub(r"--[\w-]+ [A-Z]+", "", pattern))
    if wanted:
        return f"this command takes {' and '.join(wanted)}{' after --' * (' -- ' in pattern)}"
    stray = [
        word
        for before, word in pairwise(["", *words])
        if not word.startswith("-") and (not before.startswith("--") or "=" in before)
    ]
    return f"unexpected argument {shown((stray or words or [''])[-1])}"
