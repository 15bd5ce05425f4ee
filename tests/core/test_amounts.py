import random
from decimal import ROUND_CEILING, Decimal

import pytest

from forge.core.amounts import format_usd, parse_count, parse_usd
from forge.core.errors import InputError


@pytest.mark.parametrize(
    ("typed", "nanos"),
    [
        ("0.1", 10**8),
        ("$25", 25 * 10**9),
        (".5", 5 * 10**8),
        ("1e-7", 100),
        (1e-7, 100),
        (0.1 + 0.2, 300_000_001),
        ("0.0000000001", 1),
        ("1e-999", 1),
        (Decimal("1E+3"), 10**12),
        ("1000000", 10**15),
    ],
)
def test_dollars_are_exact_and_finer_input_rounds_up(typed, nanos):
    assert parse_usd(typed, "usd") == nanos


@pytest.mark.parametrize(
    ("typed", "count"),
    [
        ("200M", 200_000_000),
        ("500k", 500_000),
        ("1.5K", 1500),
        ("1_000", 1000),
        ("012", 12),
        (5.0, 5),
    ],
)
def test_counts_take_suffixes(typed, count):
    assert parse_count(typed, "tokens") == count


@pytest.mark.parametrize("parse", [parse_usd, parse_count])
@pytest.mark.parametrize(
    "typed",
    [
        "",
        " ",
        "-5",
        "nan",
        "inf",
        "1,000",
        "0x10",
        "١٢",
        "k",
        ".",
        "1e999",
        "9" * 5000,
        True,
        None,
        [1],
        10**5000,
    ],
    ids=lambda typed: type(typed).__name__,
)
def test_bad_numbers_are_refused_by_name(parse, typed):
    with pytest.raises(InputError, match="--amount"):
        parse(typed, "--amount")


@pytest.mark.parametrize("typed", ["1.5", "1.000", 10**15 + 1])
def test_counts_must_be_whole_unambiguous_and_bounded(typed):
    with pytest.raises(InputError):
        parse_count(typed, "tokens")


@pytest.mark.parametrize(
    ("nanos", "text"),
    [(0, "0.00"), (5_100_000_000, "5.10"), (4_000_000, "0.004"), (-1, "-0.000000001")],
)
def test_dollars_print_with_two_decimals_or_more(nanos, text):
    assert format_usd(nanos) == text


def test_parsing_agrees_with_decimal_and_undoes_formatting():
    rng = random.Random(1)
    for _ in range(2000):
        typed = f"{rng.randrange(10**6)}.{rng.randrange(10**12):0{rng.randint(1, 14)}}"
        nanos = parse_usd(typed, "usd")
        assert nanos == (Decimal(typed) * 10**9).to_integral_value(ROUND_CEILING)
        assert parse_usd(format_usd(nanos), "usd") == nanos
