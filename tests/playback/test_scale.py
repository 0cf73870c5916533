"""Matching and misses take work in step with the job. Work is counted, not seconds."""

import base64
import json
import random
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay._cassette.cassette import Cassette, Origin
from replay._interaction.json_body import MessageCache
from replay._interaction.messages import Response
from replay._matching.compare import Matcher
from replay._matching.normalize import Normalizer
from replay._matching.variables import Variables
from replay._playback.misses import MissExplainer
from replay._playback.player import Player, Replay
from replay._playback.policy import POLICIES, RerunHint
from replay._playback.recordings import Recordings
from replay._redaction.scanner import MARKER
from replay._redaction.secrets import CredentialRules, Redactor
from replay._settings import Settings
from tests.support.cassette_traffic import post, said, step
from tests.support.work import lines_run


def with_body(interaction, body, media_type="application/json"):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    request = replace(interaction.request, headers=(("content-type", media_type),), content=content)
    return replace(interaction, request=request)


def asked(*contents):
    messages = [said("user", content) for content in contents]
    return with_body(step([]), {"model": "m", "messages": messages})


def posted(body, media_type="application/json"):
    return with_body(post("/search"), body, media_type)


def miss_message(recorded, live, stand_ins=None, **settings):
    cassette = Cassette([recorded], origin=Origin(stand_ins=stand_ins or {}))
    player = Player(cassette, Settings(**settings), POLICIES["none"])
    hint = RerunHint("c.json", "run", lambda mode, live_world: "pytest")
    return MissExplainer(player, hint, Redactor()).explain(player.decide(live.request), 1)


def assert_linear(work, size):
    for warming in (size, 4 * size):  # Regexes are compiled only once.
        work(warming)
    assert lines_run(lambda: work(4 * size)) < 5 * lines_run(lambda: work(size))


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (lambda n: asked(f"Question {n}"), {}),
        (lambda n: asked("Hello", *"abcdefg", f"Question {n}"), {}),
        (lambda n: asked(f"Question {'x' * n} at 12:00"), {"ignore_text": {"*": (r"\d+:\d+",)}}),
        (lambda n: posted({"n": n, "nonce": -n}), {"ignore": {"*": ("$.nonce",)}}),
        (lambda n: posted({"n": n, "callback": "http://localhost:8000/"}), {}),
    ],
    ids=["conversations", "last turns", "ignore_text", "ignore", "port"],
)
def test_requests_in_another_order(make, settings):
    def work(count):
        recorded = [make(n) for n in range(count)]
        player = Player(Cassette(recorded), Settings(**settings), POLICIES["none"])
        for interaction in reversed(recorded):
            decision = player.decide(interaction.request)
            assert isinstance(decision, Replay)
            assert decision.recorded is interaction

    assert_linear(work, 15)


@pytest.mark.parametrize(
    "make",
    [
        lambda text: asked(f"Write to {text} today."),
        lambda text: posted({"to": text}),
        lambda text: post(f"/customers/{text}"),
    ],
    ids=["prompt", "body", "path"],
)
@pytest.mark.parametrize("stand_in", ["user{}@example.com", "__REDACTED__{}__"])
@pytest.mark.parametrize("is_handed_over", [True, False])
def test_requests_that_only_a_variable_tells_apart(make, stand_in, is_handed_over):
    def work(count):
        stand_ins = [stand_in.format(n + 1) for n in range(count)]
        values = [f"person{n}@corp.io" for n in range(count)]
        opening = posted({"all": stand_ins})
        live_opening = posted({"all": values})
        if is_handed_over:
            listing = Response(200, body=json.dumps(stand_ins).encode())
            opening = live_opening = replace(posted({}), response=listing)
            values = stand_ins
        recorded = [make(text) for text in stand_ins]
        kinds = {text: "email" for text in stand_ins if "@" in text}
        cassette = Cassette([opening, *recorded], origin=Origin(stand_ins=kinds))
        player = Player(cassette, Settings(), POLICIES["none"])
        assert player.decide(live_opening.request).recorded is opening
        for value, interaction in reversed(list(zip(values, recorded, strict=True))):
            assert player.decide(make(value).request).recorded is interaction

    assert_linear(work, 60)


def test_a_miss_after_many_stand_ins():
    def work(count):
        stand_ins = {f"user{n}@example.com": "email" for n in range(count)}
        *recorded, last = stand_ins
        live = [f"person{n}@corp.io" for n in range(count - 1)]
        # The edit is before the last address, so that all the others are fitted first.
        old = asked(f"Customers: {', '.join(recorded)} Summarise for {last}.")
        new = asked(f"Customers: {', '.join(live)} Summarize for ann@corp.io.")
        message = miss_message(old, new, stand_ins)
        assert "Summarise" in message
        assert "Summarize" in message

    assert_linear(work, 60)


@pytest.mark.parametrize(
    "edit",
    [
        lambda lines: [line + "!" * (n % 2) for n, line in enumerate(lines)],
        lambda lines: lines[::-1],
    ],
    ids=["every other line", "reversed"],
)
def test_a_miss_with_many_changed_lines(edit):
    def work(count):
        lines = [f"row {n}" for n in range(count)]
        assert "- row " in miss_message(asked("\n".join(lines)), asked("\n".join(edit(lines))))

    assert_linear(work, 400)


def test_a_miss_deep_inside_lists():
    def work(depth):
        old, new = (posted(b"[" * depth + leaf + b"]" * depth) for leaf in (b"1", b"2"))
        assert "+ 2" in miss_message(old, new)

    assert_linear(work, 3)


def image(seed):
    return random.Random(seed).randbytes(150_000)


def data_url(seed):
    return "data:image/png;base64," + base64.b64encode(image(seed)).decode()


def upload(seed):
    head = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="a.png"\r\n\r\n'
    return posted(head + image(seed) + b"\r\n--edge--\r\n", "multipart/form-data; boundary=edge")


@pytest.mark.parametrize(
    ("make", "shown"),
    [
        (lambda seed: asked(data_url(seed)), "data:image/png;base64,<200,000 bytes of base64"),
        (lambda seed: posted({"image": data_url(seed)}), "<200,000 bytes of base64"),
        (lambda seed: posted(image(seed), "image/png"), "<150,000 bytes of binary data"),
        (upload, "<150,000 bytes of binary data"),
    ],
    ids=["prompt", "JSON", "body", "upload"],
)
def test_a_miss_on_an_image_does_not_search_it_for_secrets(make, shown, monkeypatch):
    sizes = []
    for name in ("may_match", "in_binary"):

        def counted(rules, text, search=getattr(CredentialRules, name)):  # noqa: B008
            sizes.append(len(text))
            return search(rules, text)

        monkeypatch.setattr(CredentialRules, name, counted)
    message = miss_message(make(1), make(2))
    assert message.count(shown) == 2
    assert "ignore" not in message
    assert 0 < sum(sizes) < 10_000


def test_an_ignored_image_is_no_part_of_a_miss():
    old, new = asked(data_url(1), "What is it?"), asked(data_url(2), "Who is it?")
    message = miss_message(old, new, ignore_text={"*": (r"base64,[\w+/=]+",)})
    assert "+ Who is it?" in message
    assert "base64" not in message


def test_a_plain_replay_imports_only_what_it_uses(tmp_path):
    Cassette([]).save(tmp_path / "c.json")
    code = "import sys, replay\nwith replay.use('c.json', record='none'): pass\nprint(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert "replay._engine.engine" in modules
    unused = ["_trace", "_playback.misses", "_playback.index", "_engine.sockets", "_proxy.server"]
    assert not {f"replay.{name}" for name in unused} & set(modules)


UUIDS = [f"{digit * 8}-0000-4000-8000-{digit * 12}" for digit in "12"]
# The values of one row can match each other, under some rule or variable.
ALIKE = [
    ["a"],
    [1, 1.0, True],
    ["at 1:00", "at 2:00"],
    ["localhost:81", "localhost:82", "localhost"],
    ["user1@example.com", "ann@corp.io"],
    [MARKER, f"key {MARKER}", "key b", {"deep": "b"}],
    ["pyd_ai_" + digit * 32 for digit in "12"],
    UUIDS,
]


@st.composite
def similar_bodies(draw):
    names = st.sampled_from([["x"], ["nonce"], ["ClientToken"], ALIKE[4]])
    shape = draw(st.lists(st.tuples(names, st.sampled_from(ALIKE)), min_size=1, max_size=3))
    bodies = []
    for _ in range(3):
        messages = [
            {draw(st.sampled_from(keys)): draw(st.sampled_from(values))} for keys, values in shape
        ]
        if draw(st.booleans()):
            results = [{"role": "tool", "tool_call_id": id, "content": id} for id in "pq"]
            messages += draw(st.permutations(results))
        bodies.append({"model": "m", "messages": messages})
    return bodies


@given(
    similar_bodies(),
    st.sampled_from([step([]), post("/search")]),
    st.sampled_from(["$..nonce", "$.messages[0]", "$.messages[-1]", "$.messages[*].x"]),
    st.sampled_from(["AWS4-HMAC-SHA256", "other"]),
)
def test_the_index_hides_no_recording_that_matches(bodies, base, ignore, authorization):
    def make(body):
        interaction = with_body(base, body)
        headers = (*interaction.request.headers, ("authorization", authorization))
        return replace(interaction, request=replace(interaction.request, headers=headers))

    settings = Settings(ignore={"*": (ignore,)}, ignore_text={"*": (r"\b\d:00",)})
    normalizer = Normalizer(settings)
    matcher = Matcher(Variables({"user1@example.com": "email"}))
    matcher.ports |= {"81", "82"}
    # The others hold what all requests share, so that each recording is filed by its own values.
    others = [{"model": "m", "messages": [{"role": "user", "content": n}]} for n in range(9)]
    recorded = list(map(make, others + bodies))
    recordings = Recordings(recorded, normalizer, matcher, MessageCache())
    for body in bodies:
        live = normalizer.normalize(make(body).request)
        proposed = []
        recordings.find(live, proposed.append)
        for index in set(range(len(recorded))) - set(proposed):
            assert any(matcher.differences(recordings.normalized(index), live))
