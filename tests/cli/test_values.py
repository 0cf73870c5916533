"""Values as people type them. Every parameter of every command is of one of the kinds here."""

from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

import click
import pytest

from replay._cli.main import COMMANDS, group
from replay._cli.values import parse_age, parse_mode, parse_size, parse_time
from tests.support import commands

PARAMETERS = {
    f"{name} {parameter.opts[0]}": parameter
    for name in COMMANDS
    for parameter in group.get_command(click.Context(group), name).params
}
# The user's own words, in which neither letter case nor `~` is ours to change.
FREE_TEXT = """
    --agent --base --bug --called --expect-call --id --name --not-called --replace --tag --text
    command for_pytest
""".split()  # noqa: SIM905
READERS = {parse_mode: "mode", parse_time: "time", parse_age: "age", parse_size: "size"}


def kind_of(parameter):
    if isinstance(parameter.type, click.Path):
        return "path"
    if isinstance(parameter.type, click.Choice):
        return "choice"
    if isinstance(parameter.type, click.IntRange | click.types.BoolParamType):
        return "number or switch"
    if parameter.opts[0] in FREE_TEXT:
        return "text"
    return READERS.get(getattr(parameter.type, "func", None))


def each(kind):
    found = {name: each for name, each in PARAMETERS.items() if kind_of(each) == kind}
    assert found
    return pytest.mark.parametrize("read", [each.type for each in found.values()], ids=list(found))


@pytest.fixture
def home(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("USERPROFILE", str(folder))
    return folder


def test_every_parameter_is_of_a_known_kind():
    assert [name for name, parameter in PARAMETERS.items() if kind_of(parameter) is None] == []


@each("path")
def test_every_path_may_start_at_home(read, home):
    (home / "a.json").touch()
    assert Path(read("~/a.json")) == home / "a.json"


@each("choice")
def test_every_choice_may_be_in_any_case(read):
    for choice in read.choices:
        assert read(choice.upper()) == read(choice.title()) == choice


@each("mode")
def test_every_mode_may_be_in_any_case_and_once_points_to_new(read):
    assert read("Changed") == "changed"
    with pytest.raises(click.BadParameter, match="For vcrpy's 'once', use 'new'"):
        read("ONCE")


@pytest.mark.parametrize("to", ["yml", "YML", ".yml"])
def test_commands_take_home_and_yml(home, model, shop, to):
    model.script = ["Hello!"]
    commands.record("~/in/a.json", model, shop)
    assert commands.run("convert", "~/in", "~/out", f"--to={to}").exit_code == 0
    [converted] = (home / "out").iterdir()
    assert converted.suffix in (".yml", ".yaml")
    assert commands.run("convert", "~/in/a.json", "~/b.YML").exit_code == 0
    assert "Hello!" in commands.run("show", "~/b.YML", "--html=~/page.html").stdout
    assert "Hello!" in (home / "page.html").read_text(encoding="utf-8")
    assert "3 cassettes checked" in commands.run("check", "~", "--max-size=1MiB").stdout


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


@pytest.mark.parametrize("text", ["2H", "1h30m"])
def test_a_cassettes_age_is_a_day_or_more(text):
    with pytest.raises(click.BadParameter, match=r"is under a day\. Give 1d or more\.$"):
        parse_age(text)


def test_a_capital_m_alone_is_no_time():
    with pytest.raises(click.BadParameter, match="minutes or months: 1min or 1mo"):
        parse_time("1M")
    assert parse_time("1H30M") < parse_time("1m")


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
