"""The helper process: what it does for the service, and how it starts, fails and ends."""

import enum
import gzip
import os
import pkgutil
import re
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from textwrap import dedent

import httpx
import psutil
import pytest

import replay
from replay._captures import exchanges, helper_process, writer
from replay._captures.helper_process import HELPER, Helper
from replay._redaction.stand_ins import StandIns
from tests.support import agent
from tests.support.servers import Reply, call
from tests.support.stored_captures import PATIENCE, STORE, captures, counts, run_script

pytestmark = pytest.mark.skipif(not hasattr(os, "posix_spawn"), reason="needs posix_spawn")

ENDLESS_REGEX = r"(a+)+$"
ENDLESS_INPUT = "a" * 60 + "!"


def save(recorder, input=None, id="one"):
    with recorder.capture(id, input=input):
        pass


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_ended(process):
    """Whether it is gone, or waits for an adoptive parent that is slow to reap it."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until_busy(process):
    before = process.cpu_times().user
    wait_until(lambda: process.cpu_times().user > before + 0.1)


@pytest.fixture
def helper():
    """The running helper process."""
    with HELPER.in_use():
        yield psutil.Process(HELPER.call(os.getpid))


def test_the_service_neither_decodes_nor_redacts(recorder, model, shop, monkeypatch):
    def refuse(*_):
        raise AssertionError

    model.script = [call("status", order_id="1"), "Write to ann@mail.test"]
    with monkeypatch.context() as patch:
        patch.setattr(exchanges.Exchange, "unpack", refuse)
        patch.setattr(StandIns, "capture", refuse)
        with recorder.capture("one"):
            agent.reply(model.base_url, shop.url, stream=True)
        assert counts(recorder) == {"written": 1}
    assert captures()[0].trace.final_text.endswith("@example.com")


def test_all_recorders_share_one_process_of_lower_priority(helper):
    for _ in range(3):
        recorder = replay.Recorder(STORE)
        save(recorder)
        assert counts(recorder) == {"written": 1}
    assert HELPER.call(os.getpid) == helper.pid != os.getpid()
    assert helper.nice() > psutil.Process().nice() or helper.nice() == 19


def test_a_thread_writes_the_same_where_no_process_can_start(model, server, monkeypatch, caplog):
    long = "naïve \ud800 " * 20_000
    details = gzip.compress(b"Ann Lee, CUST-204817, door code q7x, ann@mail.test")
    server.respond = lambda _: Reply(details, headers={"Content-Encoding": "gzip"})
    model.script = [call("status", order_id="1"), "Hello Ann Lee, at +44 20 7946 0958."]

    def converse():
        rules = [r"CUST-\d+", lambda text: re.findall("Ann Lee", text)]
        recorder = replay.Recorder(STORE, personal=rules, redact_text=[r"door code \w+"])
        input = {"long": long, "bytes": b"\0\1", "first_name": "Ngozi"}
        with recorder.capture("one", input=input, personal={"name": "Will Harker"}):
            agent.reply(model.base_url, server.url, "I am Will Harker.", stream=True)
        model._ids = iter(range(1, 9))  # The next conversation gets the same replies.
        capture = captures(recorder)[-1]
        return capture.interactions, replace(capture.origin, recorded_at=None)

    in_process = converse()
    monkeypatch.setattr(writer, "HELPER", Helper())
    monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    assert caplog.messages == []
    assert converse() == in_process == converse()

    origin = in_process[1]
    assert (origin.input["long"], origin.input["bytes"]) == (long, "base64:AAE=")
    assert len(origin.stand_ins) >= 6
    [message] = caplog.messages
    assert "'/usr/bin/uwsgi', which is no plain Python. It redacts in a thread" in message


@pytest.mark.parametrize(
    ("script", "reason"),
    [(None, "No such file"), ("#!/bin/sh\nexit 1", "ended before it had imported replay")],
)
def test_an_interpreter_that_does_not_work(monkeypatch, caplog, script, reason):
    program = Path("python3").absolute()
    if script:
        program.write_text(script)
        program.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(program))
    assert Helper().call(os.getpid) == os.getpid()
    assert reason in caplog.text


def test_a_frozen_application_is_not_started_again(monkeypatch, caplog):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert Helper().call(os.getpid) == os.getpid()
    assert "no plain Python" in caplog.text


def test_files_that_were_replaced_under_the_service_are_not_used(monkeypatch, caplog):
    monkeypatch.setattr(helper_process, "EDITION", (sys.version, 0.0))
    assert Helper().call(os.getpid) == os.getpid()
    assert "another version of Python or of replay" in caplog.text


def test_secrets_are_those_of_the_environment_at_that_moment(recorder, helper, monkeypatch):
    value = "plain words that are long"
    monkeypatch.setenv("SHOP_TOKEN", value)
    save(recorder, value)
    assert value not in captures(recorder)[0].origin.input
    monkeypatch.delenv("SHOP_TOKEN")
    save(recorder, value)
    assert captures(recorder)[1].origin.input == value


def test_modules_are_found_where_the_service_finds_them(helper, monkeypatch):
    Path("late_module.py").write_text("GREETING = 'hello'")
    monkeypatch.syspath_prepend(os.getcwd())
    assert HELPER.call(pkgutil.resolve_name, "late_module:GREETING") == "hello"


def test_classes_of_the_services_own_do_not_reach_the_process(server):
    words = enum.StrEnum("Words", {"PIN": "pin", "NAME": "Ann Lee", "CODE": r"CUST-\d+"})
    rules = [words.CODE, lambda text: [words.NAME]]
    recorder = replay.Recorder(STORE, redact=[words.PIN], personal=rules)
    with recorder.capture(words.PIN, input={"pin": "zq91x", "text": "Ann Lee, CUST-204817"}):
        httpx.get(server.url, headers={"X-Kind": words.PIN}, verify=False)
    assert not re.search("zq91x|Ann Lee|204817", str(captures(recorder)[0].origin.input))


def test_a_personal_function_keeps_its_state_and_sees_each_text_once():
    seen = []
    recorder = replay.Recorder(STORE, personal=[lambda text: seen.append(text) or "Ann Lee"])
    texts = [f"Ann Lee wrote note {number}" for number in range(1200)]
    save(recorder, texts)
    assert "Ann Lee" not in str(captures(recorder)[0].origin.input)
    assert set(texts) <= set(seen) and len(seen) == len(set(seen))


def test_a_personal_function_that_hangs_holds_up_no_other_recorder(recorder, gate):
    seen = []
    stuck = replay.Recorder(STORE, personal=[lambda text: seen.append(text) or not gate.wait()])
    save(stuck, "Hello")
    wait_until(lambda: seen)
    save(recorder)
    assert counts(recorder) == {"written": 1}
    gate.set()
    assert counts(stuck) == {"written": 1}


def test_a_process_that_dies_while_idle_costs_nothing(recorder, helper):
    helper.kill()
    wait_until(lambda: has_ended(helper))
    save(recorder)
    assert counts(recorder) == {"written": 1}
    assert not helper.is_running()


def test_a_process_that_dies_at_work_is_counted_and_replaced(helper, caplog):
    recorder = replay.Recorder(STORE, redact_text=[ENDLESS_REGEX])
    save(recorder, ENDLESS_INPUT)
    save(recorder, "Hello")
    wait_until_busy(helper)
    helper.kill()
    assert counts(recorder) == {"failed": 1, "written": 1}
    assert "the helper process died" in caplog.text and not helper.is_running()


def test_a_process_that_hangs_is_counted_and_replaced(helper, monkeypatch, caplog):
    recorder = replay.Recorder(STORE, redact_text=[ENDLESS_REGEX])
    with monkeypatch.context() as patch:
        patch.setattr(helper_process, "_SECONDS_FOR_A_CALL", 0.1)
        save(recorder, ENDLESS_INPUT)
        assert counts(recorder) == {"failed": 1}
    save(recorder, "Hello")
    assert counts(recorder) == {"failed": 1, "written": 1}
    assert "gave no answer in 0.1 seconds" in caplog.text and not helper.is_running()


def test_an_error_in_the_process_is_named_without_its_message(helper):
    with pytest.raises(replay.ReplayError, match=r"met ValueError at .*\.py:\d+\.$") as raised:
        HELPER.call(int, "ann@mail.test")
    assert "ann@" not in str(raised.value) and HELPER.call(os.getpid) == helper.pid


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_every_process_leaves_it_for_the_last_flush(helper, number):
    helper.send_signal(number)
    assert HELPER.call(os.getpid) == helper.pid


def test_it_starts_late_runs_none_of_the_services_code_and_ends_when_idle(monkeypatch):
    Path("sitecustomize.py").write_text("open('started', 'a').write('site ')")
    monkeypatch.setenv("PYTHONPATH", os.getcwd(), prepend=os.pathsep)
    run_script("""
        import os, select, threading, psutil, replay
        from replay._captures import write_queue

        open("started", "a").write("main ")
        write_queue._IDLE = 0.1
        children = psutil.Process().children
        reading, writing = os.pipe()
        os.set_inheritable(writing, True)
        seen = []

        def look(text):
            if not seen:
                os.close(writing)
                seen.append((len(children()), select.select([reading], [], [], 0)[0]))

        recorder = replay.Recorder("captures", personal=[look])
        assert not children()
        for _ in range(2):
            with recorder.capture("one", input="Hello"):
                pass
            for thread in set(threading.enumerate()) - {threading.main_thread()}:
                thread.join()
            assert not children()
        assert seen == [(1, [reading])] and recorder.stats.written == 2
    """)
    assert Path("started").read_text() == "site main "


def test_it_is_reaped_before_the_service_exits():
    done = run_script("""
        import psutil, replay
        recorder = replay.Recorder("captures")
        with recorder.capture("one"):
            pass
        recorder.flush()
        print(*(child.pid for child in psutil.Process().children()))
    """)
    assert not psutil.pid_exists(int(done.stdout))


@pytest.mark.parametrize("is_busy", [False, True])
def test_it_ends_with_a_service_that_is_killed(is_busy):
    source = f"""
        import sys, replay
        recorder = replay.Recorder("captures", redact_text=[{ENDLESS_REGEX!r}])
        for line in sys.stdin:
            with recorder.capture("one", input=line.strip()):
                pass
            print(recorder.flush(), flush=True)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", dedent(source)], **pipes) as service:
        try:
            print("Hello", file=service.stdin, flush=True)
            assert service.stdout.readline() == "True\n"
            [helper] = psutil.Process(service.pid).children()
            if is_busy:
                print(ENDLESS_INPUT, file=service.stdin, flush=True)
                wait_until_busy(helper)
        finally:
            service.kill()
    wait_until(lambda: has_ended(helper))


def test_ctrl_c_to_the_group_still_flushes():
    source = """
        import os, signal, time, replay
        signal.signal(signal.SIGINT, signal.default_int_handler)
        recorder = replay.Recorder("captures")
        for number in range(30):
            with recorder.capture(number):
                pass
            if number == 0:
                recorder.flush()
        os.killpg(0, signal.SIGINT)
        time.sleep(60)
    """
    command = [sys.executable, "-c", dedent(source)]
    done = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
    assert (done.stderr.count("Traceback"), len(captures())) == (1, 30)


def test_a_forked_worker_starts_its_own_and_leaves_the_parents():
    run_script("""
        import os, sys, psutil, replay
        recorder = replay.Recorder("captures")

        def save():
            with recorder.capture("one"):
                pass
            assert recorder.flush() and not recorder.stats.failed
            [helper] = psutil.Process().children()
            return helper

        parents = save()
        if (worker := os.fork()) == 0:
            sys.exit(save() == parents)
        assert os.waitpid(worker, 0)[1] == 0 and save() == parents
    """)
    assert len(captures()) == 3


@pytest.mark.parametrize("options", ["", "thread=False"])
def test_other_greenlets_run_while_the_process_works(options):
    pytest.importorskip("gevent")
    done = run_script(f"""
        from gevent import monkey; monkey.patch_all({options})
        import gevent, psutil, replay

        recorder = replay.Recorder("captures", redact_text=[{ENDLESS_REGEX!r}])
        for input in ("Hello", {ENDLESS_INPUT!r}, "Goodbye"):
            with recorder.capture("one", input=input):
                pass
        while not recorder.stats.written:
            gevent.sleep(0.01)
        [helper] = psutil.Process().children()
        before = helper.cpu_times().user
        while helper.cpu_times().user < before + 0.1:
            gevent.sleep(0.01)
        helper.kill()  # The rest is left to the flush at exit.
    """)
    assert [capture.origin.input for capture in captures()] == ["Hello", "Goodbye"]
    [line] = done.stderr.splitlines()
    assert "the helper process died" in line


def test_a_run_neither_admits_nor_reports_the_process(gate):
    recorder = replay.Recorder(STORE, sample=0, keep=lambda _: gate.wait())
    save(recorder)
    HELPER.stop()
    with replay.use("case.json", record="all"):
        gate.set()
        assert counts(recorder) == {"written": 1}
        assert "_REPLAY_PROXY" not in psutil.Process(HELPER.call(os.getpid)).environ()
