"""How long each step took: in a capture and its reports, and nowhere else."""

import json
import shutil
import time
from dataclasses import replace
from pathlib import Path

import pytest

import replay
from replay._cassette.cassette import Cassette
from replay._interaction.messages import Timing
from replay._reports.html import diff_page
from tests.support import agent
from tests.support.commands import put, record, run
from tests.support.pages import compared, conversation, refused, timeline_page
from tests.support.servers import call
from tests.support.stored_captures import PATIENCE

STATUS = call("status", order_id="1")
PAUSE_MS = 30


@replay.frozen
def slow_lookup():
    time.sleep(PAUSE_MS / 1000)
    return "found"


@pytest.fixture
def capture(model, shop):
    def slowly(request):
        time.sleep(PAUSE_MS / 1000)
        return STATUS if len(request["messages"]) == 2 else "It is paid."

    def capture(**options):
        recorder = replay.Recorder("store")
        with recorder.capture("one", input="Where is order 1?"):
            agent.reply(model.base_url, shop.url, **options)
            slow_lookup()
        assert recorder.flush(PATIENCE)
        [file] = [path for path in Path("store").rglob("*.*") if ".keys" not in path.parts]
        return file

    model.script = slowly
    return capture


def timings(path):
    return [interaction.timing for interaction in replay.load(path).interactions]


def timed(*durations):
    traffic = list(conversation(STATUS, "Paid."))
    traffic.insert(0, refused(traffic[0], "Slow down."))
    return [
        replace(interaction, timing=Timing(sum(durations[:at]), durations[at]))
        for at, interaction in enumerate(traffic)
    ]


@pytest.mark.parametrize("stream", [False, True])
def test_a_capture_times_each_exchange(capture, stream):
    first, shop, second, lookup = timings(capture(stream=stream))
    assert min(first.duration_ms, second.duration_ms, lookup.duration_ms) >= PAUSE_MS
    # Each figure is rounded.
    assert first.end_ms - 1 <= shop.start_ms <= shop.end_ms <= second.start_ms + 1


def test_a_test_s_cassette_has_no_times(model, shop):
    model.script = [STATUS, "It is paid."]
    assert set(timings(record("a.json", model, shop))) == {None}


def test_a_promoted_cassette_has_no_times(capture):
    Path("pyproject.toml").touch()
    Path("tests").mkdir(exist_ok=True)
    assert run("promote", capture(), "--name", "bug").exit_code == 0
    [cassette] = Path("cassettes").rglob("*.json")
    assert timings(cassette) == [None] * 4


def test_a_capture_that_a_test_records_over_loses_its_times(capture, model, shop):
    file = capture()
    copy = Path(shutil.copy(file, f"copy{file.suffix}"))
    model.script = ["No idea."]
    record(copy, model, shop, "model")
    assert any(interaction.spare for interaction in replay.load(copy).interactions)
    assert set(timings(copy)) == {None}


def test_the_reports_give_each_time():
    traffic = timed(7, 999, 1250, 59_990)
    path = put("a.json", Cassette(traffic))
    shown = run("show", path).stdout
    assert "took: 1 min 2 s\n" in shown
    assert "429 Too Many Requests: Slow down.  (7 ms)\n" in shown
    assert 'status(order_id="1")  (999 ms)\n' in shown
    assert "-> 200  (1.2 s)\n" in shown
    assert "Paid.  (1 min 0 s)\n" in shown
    events = json.loads(run("show", path, "--json").stdout)["timeline"]
    assert [it["duration_ms"] for it in events if "duration_ms" in it] == [7, 999, 1250, 59_990]
    page = timeline_page(traffic)
    assert page.count('class="took"') == 4
    assert "999 ms" in page


def test_times_are_no_part_of_a_comparison():
    quick, slow = timed(1, 2, 3, 4), timed(555, 555, 555, 555)
    assert quick == slow
    assert compared(quick, slow).status == "same"
    assert "555 ms" not in diff_page([compared(conversation("No."), slow)])


@pytest.mark.parametrize("duration", [-1, 1.5, "5", None, True])
def test_a_time_that_is_no_count_is_refused(duration):
    path = put("a.json", Cassette(timed(1, 2, 3, 4)))
    document = json.loads(path.read_text())
    document["interactions"][1]["timing"]["duration_ms"] = duration
    path.write_text(json.dumps(document))
    with pytest.raises(
        replay.ReplayError, match=r"a\.json.*interactions\[1\]\.timing\.duration_ms"
    ):
        replay.load(path)
