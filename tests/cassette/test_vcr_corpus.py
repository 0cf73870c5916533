"""vcrpy as the oracle: we read the requests that it reads, and it reads what we export."""

import gzip
import json
from pathlib import Path
from urllib.parse import parse_qsl

import pytest
import yaml
from vcr.serialize import deserialize
from vcr.serializers import jsonserializer, yamlserializer
from vcr.util import read_body

import replay
from replay._cassette import vcr
from replay._interaction.messages import Interaction, Request, without_noise

CORPUS = Path(__file__).resolve().parents[3] / "shared" / "corpus" / "cassettes"
if not CORPUS.is_dir():
    pytest.skip("the corpus of public cassettes is not in ../shared", allow_module_level=True)
FILES = sorted(path for path in CORPUS.rglob("*") if path.is_file())


def read_by_vcrpy(path):
    """Return vcrpy's requests, or `None` if it cannot load the file."""
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    serializer = jsonserializer if path.suffix == ".json" else yamlserializer
    try:
        return deserialize(data.decode(), serializer)[0]
    except (ValueError, TypeError, KeyError, yaml.YAMLError):
        return None


def same_but_for_dummies(ours, theirs):
    """Loading puts our marker for the dummy that a filter left."""
    start, marker, rest = ours.partition(b"__REDACTED__")
    if not marker:
        return ours == theirs
    return theirs.startswith(start) and theirs.endswith(rest.rpartition(marker)[2])


def assert_same(ours, theirs):
    assert ours.method == theirs.method.upper()
    assert same_but_for_dummies(ours.url.encode(), theirs.uri.encode())
    body = read_body(theirs) or b""
    if not isinstance(body, bytes) and "form" in ours.media_type:
        assert dict(parse_qsl(ours.text)) == body
    elif not isinstance(body, bytes):
        assert json.loads(ours.body) == body
    elif body.startswith(b"\x1f\x8b"):
        assert ours.body == gzip.decompress(body)
    else:
        assert same_but_for_dummies(ours.body, body)
    headers = vcr.marked_headers(vcr.read_headers(dict(theirs.headers)))
    kept = without_noise(Interaction(Request("GET", "", headers))).request.headers
    assert {name for name, _ in kept} - {"content-encoding"} <= dict(ours.headers).keys()


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name[:60])
def test_both_read_the_same_requests(path):
    cassette = replay.load(path)
    ours = [interaction.request for interaction in cassette.interactions]
    exported, responses = deserialize(vcr.dumps(cassette).decode(), yamlserializer)

    assert [(each.method, each.uri, each.body or b"") for each in exported] == [
        (each.method, each.url, each.body) for each in ours
    ]
    assert [(each["status"]["code"], each["body"]["string"]) for each in responses] == [
        (each.response.status, each.response.body) for each in cassette.interactions
    ]
    if (theirs := read_by_vcrpy(path)) is not None:
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
