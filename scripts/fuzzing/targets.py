"""For each parser: how to make an input, and what must hold for any input."""

import json
from contextlib import suppress
from functools import partial

import yaml

from fuzzing import mutations
from replay import Cassette, ReplayError
from replay._cassette import encodings, files
from replay._interaction import bodies, streams
from replay._interaction.json_body import MessageCache
from replay._interaction.messages import Interaction, Request, Response
from replay._matching.equivalence import same_traffic
from replay._providers import registry
from replay._redaction.secrets import Redactor

_CODECS = {
    "case.json": (json.loads, lambda value: json.dumps(value).encode()),
    "case.msgpack": (encodings.load_msgpack, encodings.dump_msgpack),
    "case.yaml": (yaml.safe_load, lambda value: yaml.safe_dump(value).encode()),
}
_MULTIPART = (("content-type", "multipart/form-data; boundary=mark"),)
_PARTS = [
    bodies.Part(b'Content-Disposition: form-data; name="password"', b"one"),
    bodies.Part(b"Content-Disposition: form-data; name=f\r\nContent-Type: a/b", b"\xff\r\n--m"),
    bodies.Part(b"", b""),
]


def make_file(name, random, seeds):
    if name == "case.yaml" and seeds.yaml_files and random.random() < 0.5:
        return mutations.of_bytes(random, random.choice(seeds.yaml_files))
    data = files.dumps(random.choice(seeds.cassettes), name)
    if random.random() < 0.4:
        return mutations.of_bytes(random, data)
    loads, dumps = _CODECS[name]
    return dumps(mutations.of_value(random, loads(data)))


def check_file(name, data):
    try:
        cassette = files.loads(data, name)
    except ReplayError as error:
        assert str(error).encode().startswith(f"{name} cannot be loaded: ".encode())
        assert "more memory" not in str(error)
    else:
        check_cassette(cassette)


def check_cassette(cassette):
    """Whatever loads or is recorded can be traced, compared, redacted and stored again."""
    assert same_traffic(cassette.interactions, cassette.interactions)
    str(cassette.trace)
    Redactor().interactions(cassette.interactions)
    for name in ("again.json", "again.msgpack"):
        assert files.loads(files.dumps(cassette, name), name) == cassette
    with suppress(ReplayError):  # vcrpy's format holds less.
        files.loads(files.dumps(cassette, "again.yaml"), "again.yaml")


def make_stream(media_type, random, seeds):
    response = random.choice(seeds.by_type[media_type])
    if random.random() < 0.5:
        return mutations.of_bytes(random, response.body)
    return mutations.of_events(random, streams.split_stream(response))


def check_stream(media_type, body):
    response = Response(200, (("content-type", media_type),), body)
    assert b"".join(streams.split_stream(response)) == body
    for wire in registry.PROVIDERS:
        wire.read_reply(response)


def make_multipart(random, _):
    return mutations.of_bytes(random, write_multipart(_PARTS, random.choice([b"\r\n", b"\n"])))


def write_multipart(parts, newline):
    pieces = (
        b"--mark" + (part.head and newline + part.head) + 2 * newline + part.content + newline
        for part in parts
    )
    return b"".join(pieces) + b"--mark--" + newline


def check_multipart(body):
    request = Request("POST", "https://shop.test/upload", _MULTIPART, body)
    Redactor().request(request)
    if (parts := bodies.read_multipart(request)) is not None:
        assert all(isinstance(part.name, str) for part in parts)
        newline = b"\n" if body.startswith(b"--mark\n") else b"\r\n"
        again = Request("POST", request.url, _MULTIPART, write_multipart(parts, newline))
        assert bodies.read_multipart(again) == parts


def make_traffic(wire, random, seeds):
    """As plain values, so that a report can show them."""
    found = [each for each in random.choice(seeds.by_wire[wire]).interactions if each.response]
    chosen, traffic = random.choice(found), []
    for each in found:
        asked, answered = each.request.body, each.response.body
        if each is chosen and random.random() < 0.5:
            asked = random.choice([mutations.of_bytes, *[mutations.of_event] * 4])(random, asked)
        elif each is chosen:
            answered = mutations.of_events(random, streams.split_stream(each.response))
        traffic.append((each.lane, each.request.url, asked, each.response.headers, answered))
    return traffic


def check_traffic(traffic):
    histories, interactions = MessageCache(), []
    for lane, url, asked, headers, answered in traffic:
        request = Request("POST", url, (), histories.read(asked))
        assert request.body == histories.write(request.content) == asked
        registry.is_model(request)
        interactions.append(Interaction(request, Response(200, headers, answered), lane=lane))
    check_cassette(Cassette(interactions))


def _pair(make, check, subject):
    return partial(make, subject), partial(check, subject)


TARGETS = {
    **{name.removeprefix("case."): _pair(make_file, check_file, name) for name in _CODECS},
    "event-stream": _pair(make_stream, check_stream, streams.SSE),
    "json-lines": _pair(make_stream, check_stream, "application/x-ndjson"),
    "aws-frames": _pair(make_stream, check_stream, streams.AWS_EVENT_STREAM),
    "multipart": (make_multipart, check_multipart),
    **{wire.name: (partial(make_traffic, wire.name), check_traffic) for wire in registry.PROVIDERS},
}
