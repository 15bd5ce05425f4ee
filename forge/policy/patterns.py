"""Matches the names of changes and actors against patterns, and finds names that patterns share."""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

#: One step of a pattern is a set in brackets, or else a single character.
_STEP = re.compile(r"\[!?+\]?+[^]]*\]|.", re.DOTALL)
#: GitHub ends the name of every app with this, so nobody means it as a choice of three letters.
_BOT = "[bot]"
_MAX_STATES = 20_000

#: For each pattern, the steps at which it may stand after some characters.
_State = tuple[frozenset[int], ...]


class TooIntricateError(Exception):
    """Some patterns overlap in more ways than can be tried."""


def matches(name: str, pattern: str) -> bool:
    """Return whether a pattern covers a name."""
    return name == pattern or fnmatchcase(name, "".join(_steps(pattern)))


def ambiguity(pattern: str) -> str | None:
    """Return how a word in brackets is read, if a pattern has one. It could mean two things."""
    for step in _STEP.findall(pattern):
        if re.fullmatch(r"\[[A-Za-z]{2,}\]", step):
            reading = "that text, and not" if step.lower() == _BOT else "not that text, but"
            return (
                f"{step} matches {reading} any one of its letters. "
                f"To make clear that you mean the text, write [[]{step[1:]}"
            )
    return None


def shortest_name(wanted: Sequence[str], unwanted: Sequence[str]) -> str | None:
    """Return a name that every wanted pattern covers and no unwanted one does, if there is one."""
    patterns, count = [_steps(each) for each in (*wanted, *unwanted)], len(wanted)
    # Every set in brackets begins and ends at a character that is written, or next to one.
    written = {ord(character) for each in (*wanted, *unwanted) for character in each}
    codes = {code + step for code in written for step in (-1, 0, 1)} & {*range(33, 0x250)}
    others = (each for each in "x0_~" if ord(each) not in written)
    alphabet = [*others, *map(chr, sorted(written | codes))]
    start = tuple(_past_stars(steps, [0]) for steps in patterns)
    queue: deque[tuple[str, _State]] = deque([("", start)])
    seen: set[_State] = set()
    while queue:
        name, state = queue.popleft()
        for character in alphabet:
            after = tuple(map(_advance, patterns, state, character * len(state)))
            if after in seen or not all(after[:count]):
                continue
            ended = [len(steps) in places for steps, places in zip(patterns, after, strict=True)]
            if all(ended[:count]) and not any(ended[count:]):
                return name + character
            seen.add(after)
            # A pattern that has reached its closing star covers every longer name too.
            if not any(ended[n] and patterns[n][-1] == "*" for n in range(count, len(ended))):
                queue.append((name + character, after))
        if len(seen) > _MAX_STATES:
            raise TooIntricateError
    return None


def _steps(pattern: str) -> list[str]:
    steps: list[str] = []
    for step in _STEP.findall(pattern):
        is_text = step.lower() == _BOT or step == "["
        steps += ["[[]", *step[1:]] if is_text else [step]
    return steps


def _advance(steps: Sequence[str], places: frozenset[int], character: str) -> frozenset[int]:
    fitting = (at for at in places if at < len(steps) and fnmatchcase(character, steps[at]))
    return _past_stars(steps, (at if steps[at] == "*" else at + 1 for at in fitting))


def _past_stars(steps: Sequence[str], places: Iterable[int]) -> frozenset[int]:
    """Add the places that are reached when stars match nothing."""
    reached = set()
    for at in places:
        reached.add(at)
        while at < len(steps) and steps[at] == "*":
            at += 1
            reached.add(at)
    return frozenset(reached)
