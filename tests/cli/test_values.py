"""Times, ages and sizes, as people type them."""

from datetime import UTC, date, datetime, time, timedelta

import click
import pytest

from replay._cli.values import parse_age, parse_size, parse_time


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        ("2H", 120),
        ("30min", 30),
        ("1h30m", 90),
        ("1h 30m", 90),
        ("1.5h", 90),
        (" 2 Hours ", 120),
        ("2 hours ago", 120),
        ("an hour ago", 60),
        ("1 day, 2 hrs and 5 mins", 1565),
        ("1,440 minutes", 1440),
        ("1w", 10_080),
    ],
)
def test_an_age_counts_back_from_now(text, minutes):
    before = datetime.now(UTC)
    then = parse_time(text)
    assert before <= then + timedelta(minutes=minutes) <= datetime.now(UTC)


@pytest.mark.parametrize(("text", "days"), [("today", 0), ("Yesterday", 1)])
def test_a_day_starts_at_local_midnight(text, days):
    before = date.today()
    then = parse_time(text).astimezone()
    assert then.time() == time.min
    assert then.date() + timedelta(days=days) in (before, date.today())


def test_a_time_may_be_in_lower_case():
    assert parse_time("2026-01-31t09:30z") == datetime(2026, 1, 31, 9, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    "text", ["", "30", "1h30", "1,5h", "-2h", "2 fortnights", "h", "9" * 15 + "y"]
)
def test_what_is_no_time_is_refused(text):
    with pytest.raises(click.BadParameter, match="not an age with its unit"):
        parse_time(text)


@pytest.mark.parametrize(
    ("text", "days"),
    [("30", 30), ("30D", 30), ("4 weeks", 28), ("48H", 2), ("6mo", 180), ("yesterday", 1)],
)
def test_a_cassettes_age(text, days):
    assert parse_age(text) == timedelta(days=days)


def test_m_is_not_taken_for_months():
    with pytest.raises(click.BadParameter, match="m is minutes, and mo is months"):
        parse_age("6M")


@pytest.mark.parametrize(
    ("text", "size"),
    [("1MiB", 2**20), ("1 mb", 2**20), ("0.5KiB", 512), ("500,000", 500_000), ("2G", 2**31)],
)
def test_a_size(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["0", "big", "1,5MB", "1MB2", "-1", "0.1"])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(click.BadParameter, match="not a size"):
        parse_size(text)
