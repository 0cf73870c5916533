"""`replay import`: the formats, the conventions, and what it does with bad input."""

import base64
import json
import shutil
import tracemalloc
from pathlib import Path

import pytest

import replay
from tests.support.agent_job import ANSWER
from tests.support.commands import run
from tests.support.spans import asks, chat, conversation, said, span

EXPORTS = sorted(path.stem for path in Path(__file__).with_name("exports").glob("*.jsonl"))
PUBLIC = Path(__file__).resolve().parents[2].parent / "shared/traces"
HELLO = chat([said("user", "Hi")], said("assistant", "Hello"))


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write(*records, name="export.jsonl"):
    texts = (each if isinstance(each, str) else json.dumps(each) for each in records)
    Path(name).write_text("\n".join(texts) + "\n")
    return name


def captures():
    return [replay.load(path) for path in sorted(Path("store").glob("*.msgpack"))]


def assert_is_the_usual_run(capture):
    capture = replay.load(capture)
    trace = capture.trace
    assert capture.origin.id == "ticket-7"
    assert [step.system for step in trace.steps] == ["Be kind."] * 3
    calls = [(call.name, call.args["order_id"]) for call in trace.tool_calls]
    assert calls == [("status", "1"), ("status", "2"), ("refund", "1")]
    results = ["order 1 is paid", "order 2 is paid", "order 1 is refunded"]
    assert all(text in call.result for text, call in zip(results, trace.tool_calls, strict=True))
    assert trace.steps[-1].reply.text == ANSWER
    assert (trace.usage.input_tokens, trace.usage.output_tokens) == (30, 15)


@pytest.mark.parametrize("name", [name for name in EXPORTS if name != "otel-no-content"])
def test_every_instrumentation_gives_the_same_trace(name, imported):
    assert_is_the_usual_run(imported(name))


def otlp_spans(path):
    return [line["resourceSpans"][0]["scopeSpans"][0]["spans"][0] for line in lines(path)]


def attributes(span):
    return {pair["key"]: next(iter(pair["value"].values())) for pair in span["attributes"]}


def as_otlp(spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def as_tempo(spans):
    def encoded(span):
        ids = span.keys() & {"traceId", "spanId", "parentSpanId"}
        return span | {key: base64.b64encode(bytes.fromhex(span[key])).decode() for key in ids}

    return {"batches": [{"instrumentationLibrarySpans": [{"spans": list(map(encoded, spans))}]}]}


def as_jaeger(spans):
    def converted(span):
        return {
            "traceID": span["traceId"],
            "spanID": span["spanId"],
            "references": [{"refType": "CHILD_OF", "spanID": span.get("parentSpanId")}],
            "startTime": int(span["startTimeUnixNano"]) // 1000,
            "duration": 5,
            "tags": [{"key": key, "value": value} for key, value in attributes(span).items()],
        }

    return {"data": [{"traceID": spans[0]["traceId"], "spans": list(map(converted, spans))}]}


def test_one_trace_in_three_layouts_is_one_capture(export):
    spans = otlp_spans(export("openllmetry"))
    for layout in (as_jaeger, as_tempo, as_otlp):
        name = write(json.dumps(layout(spans), indent=2), name="export.json")
        assert run("import", name, layout.__name__).exit_code == 0
        assert_is_the_usual_run(next(Path(layout.__name__).glob("*.msgpack")))
        done = run("import", name, "store")
    assert "Imported 0 captures into store. Already there: 1." in done.stdout
    assert len(captures()) == 1


@pytest.mark.parametrize("nested", [True, False])
def test_langfuse_as_traces_or_as_observations(nested, export, imported):
    observations = [
        {
            "id": str(number),
            "traceId": "t",
            "sessionId": "ticket-7",
            "type": "GENERATION",
            "startTime": f"2026-01-31T09:30:0{number}Z",
            "model": "scripted",
            "modelParameters": json.loads(fields["langfuse.observation.model.parameters"]),
            "input": json.loads(fields["langfuse.observation.input"]),
            "output": fields["langfuse.observation.output"],
            "usage": {"input": 10, "output": 5},
        }
        for number, fields in enumerate(map(attributes, otlp_spans(export("langfuse-sdk"))[:3]))
    ]
    capture = imported([{"id": "t", "observations": observations}] if nested else observations)
    assert_is_the_usual_run(capture)
    # Langfuse's parameters were never sent.
    assert replay.load(capture).origin.imported.endswith("kept: messages, model, tools")


def test_a_trace_may_be_spread_over_files_and_repeated(export):
    spans = lines(export("otel"))
    run("import", write(*spans[2:], name="a"), write(*spans[:3], name="b"), "store")
    assert_is_the_usual_run(*Path("store").glob("*.msgpack"))


def test_the_other_commands_read_the_captures(export):
    run("import", export("otel"), export("langsmith"), "store")
    first, second = sorted(Path("store").glob("*.msgpack"))
    found = run("find", "store", "--id", "ticket-7", "--called", "refund", "--json")
    assert len(json.loads(found.stdout)) == 2
    assert "imported: from LangSmith" in run("show", first).stdout + run("show", second).stdout
    assert run("diff", first, first).exit_code == 0
    with pytest.raises(AssertionError):
        replay.load(first).trace.assert_not_called("refund")


def test_secrets_and_personal_data_are_redacted_and_such_an_id_is_known_again():
    key = "sk-proj-" + "aB3dE5gH7jK9mN1pQ2rS4tU6vW8xY0zC"
    rounds = conversation(
        ("log_in", {"password": "hunter2hunter2"}, {"api_key": key}),
        question="I am dana@mail.test",
        **{"session.id": "dana@mail.test"},
    )
    for _ in range(2):
        assert run("import", write(*rounds), "store").exit_code == 0
    (path,) = Path("store").glob("*.msgpack")
    assert key.encode() not in path.read_bytes()
    assert b"dana@mail.test" not in path.read_bytes()
    assert len(json.loads(run("find", "store", "--id", "dana@mail.test", "--json").stdout)) == 1


def test_spans_without_content_are_refused_with_the_variable(export):
    done = run("import", export("otel-no-content"), "store")
    assert done.exit_code == 2
    assert "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT" in done.stderr
    assert not Path("store").exists()


HIDDEN = {"openinference.span.kind": "LLM", "input.value": "__REDACTED__"}
INDEXED = {"llm.request.type": "chat", "gen_ai.prompt.1.content": "Hi", "gen_ai.completion": "Yes"}


@pytest.mark.parametrize(
    ("bad", "advice"),
    [
        (span(2, {"llm.request.type": "chat"}), "TRACELOOP_TRACE_CONTENT"),
        (span(2, HIDDEN, scope="openinference.openai"), "OPENINFERENCE_HIDE_INPUTS"),
        (span(2, HELLO | {"gen_ai.input.messages": '[{"ro'}), "VALUE_LENGTH_LIMIT"),
        (span(2, HELLO | {"gen_ai.output.messages": []}), "holds no reply"),
        (span(2, INDEXED, droppedAttributesCount=3), "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"),
    ],
)
def test_a_trace_with_an_unreadable_call_is_refused_whole(bad, advice):
    done = run("import", write(span(1, HELLO), bad), "store")
    assert done.exit_code == 2
    assert "span 0000000000000002" in done.stderr
    assert advice in done.stderr


def test_each_bad_record_is_named_and_the_rest_are_imported():
    undated = span(1, HELLO, trace="c" * 32, startTimeUnixNano="noon")
    records = ['ans":[]}', span(1, HELLO), {"a": 1}, undated, span(1, {}, trace="b" * 32)]
    done = run("import", write(*records), "store")
    assert done.exit_code == 0
    assert "Imported 1 capture into store. Skipped: 4." in done.stdout
    notes = done.stderr.splitlines()
    assert notes[0].startswith("Skipped export.jsonl, line 1: it is not valid JSON")
    assert notes[1].startswith("Skipped export.jsonl, line 3: it is no record of OTLP")
    assert notes[2].startswith("Skipped export.jsonl, line 4: one of its fields is damaged")
    assert notes[3] == f"Skipped trace {'b' * 32} (export.jsonl, line 5): it holds no model call."


@pytest.mark.parametrize("content", [b"", b"\x1f\x8b\x08\xff", b'{"format": 2}', b"[" * 10**5])
def test_a_file_that_is_no_export_stops_the_import(content, export):
    Path("other.json").write_bytes(content)
    done = run("import", export("otel"), "other.json", "store")
    assert done.exit_code == 2
    assert "other.json holds no traces" in done.stderr
    assert not Path("store").exists()


def test_a_forgotten_store_costs_no_file():
    done = run("import", write(span(1, HELLO), name="a"), write(span(1, HELLO), name="b"))
    assert (done.exit_code, "b is a file" in done.stderr) == (2, True)


def test_two_reports_side_by_side_are_one_step_and_two_equal_calls_are_two(imported):
    twice = [span(1, HELLO, scope="one"), span(2, HELLO, start=1.1, scope="other")]
    again = [span(3, HELLO, scope="one"), span(4, HELLO, start=3.1, scope="one")]
    assert len(replay.load(imported(twice + again)).trace.steps) == 3


def test_a_sub_agent_inside_a_tool_is_a_step_of_its_own(imported):
    outer = span(1, chat([said("user", "Hi")], asks("expert", {})), end=9)
    tool = span(2, {"gen_ai.operation.name": "execute_tool"}, parent=1, end=8)
    assert len(replay.load(imported([outer, tool, span(3, HELLO, parent=2)])).trace.steps) == 2


def test_a_tool_that_no_reply_names_is_in_the_trace(imported):
    tool = {"openinference.span.kind": "TOOL", "tool.name": "refund", "input.value": {"id": 1}}
    (made,) = replay.load(imported([span(1, HELLO), span(2, tool)])).trace.tool_calls
    assert (made.name, made.args) == ("refund", {"id": 1})


def test_a_store_that_was_copied_without_its_key_gets_nothing_twice(export):
    run("import", export("otel"), "store")
    shutil.rmtree("store/.keys")
    assert "Already there: 1." in run("import", export("otel"), "store").stdout


def test_memory_does_not_grow_with_the_file():
    def peak(count):
        noise = {"http.url": "x" * 20_000}
        traces = (span(1, noise, trace=f"{number:032x}") for number in range(count))
        name = write(span(1, HELLO), *traces)
        tracemalloc.start()
        try:
            assert run("import", name, f"store{count}").exit_code == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(200) - peak(10) < 200 * 20_000 / 4


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public exports are not beside the project")
def test_exports_of_real_agents():
    names = ("jaeger.json", "tempo.json", "langfuse.jsonl")
    assert run("import", *(PUBLIC / name for name in names), "store").exit_code == 0
    traces = {capture.origin.id: capture.trace for capture in captures()}
    helm = [trace for id, trace in traces.items() if id.startswith("ctx-")]
    assert [(len(trace.steps), len(trace.tool_calls)) for trace in helm] == [(2, 1), (2, 1)]
    assert len(traces) == 8
    assert [[call.name for call in step.calls] for step in traces["returns-ticket-006"].steps] == [
        ["lookup_order"],
        ["check_shipping"],
        ["get_return_policy", "create_replacement"],
        ["final_result"],
    ]
