"""botocore, which checks more of a response than other users of urllib3."""

import gzip
import io
import json
import math
import random
import zlib
from base64 import b64encode
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import pytest

import replay
from tests.support.servers import Reply

AUDIO = bytes(range(256)) * 20
SECRET = "correct-horse-battery-staple"


def aws(service, server):
    session = pytest.importorskip("botocore.session").get_session()
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    return session.create_client(service, "us-east-1", endpoint_url=server.url, **keys)


def test_botocore_waits_for_100_continue(server, twice):
    s3 = aws("s3", server)
    server.respond = lambda _: Reply(headers={"ETag": "v1"})

    assert twice(lambda: s3.put_object(Bucket="b", Key="k", Body=io.BytesIO(AUDIO))["ETag"]) == "v1"
    assert server.seen[0].headers["Expect"] == "100-continue"
    assert server.seen[0].body == replay.load("cassette.json").interactions[0].request.body == AUDIO


def frame(text):
    head = b"\x0b:event-type\x07\x00\x11contentBlockDelta\x0d:message-type\x07\x00\x05event"
    payload = json.dumps({"contentBlockIndex": 0, "delta": {"text": text}}).encode()
    prelude = (16 + len(head) + len(payload)).to_bytes(4) + len(head).to_bytes(4)
    message = prelude + zlib.crc32(prelude).to_bytes(4) + head + payload
    return message + zlib.crc32(message).to_bytes(4)


def test_botocore_event_streams_keep_their_checksums(server, twice):
    bedrock = aws("bedrock-runtime", server)
    headers = {"Content-Type": "application/vnd.amazon.eventstream"}
    server.respond = lambda _: Reply(map(frame, ["Hel", "lo"]), headers=headers)

    def converse():
        messages = [{"role": "user", "content": [{"text": "Hi"}]}]
        events = bedrock.converse_stream(modelId="m", messages=messages)["stream"]
        return [event["contentBlockDelta"]["delta"]["text"] for event in events]

    assert twice(converse) == ["Hel", "lo"]


@pytest.mark.parametrize(
    ("name", "digest"),
    [("crc32", lambda b: zlib.crc32(b).to_bytes(4)), ("sha256", lambda b: sha256(b).digest())],
)
def test_a_redacted_object_passes_its_checksum(server, recording, replaying, name, digest):
    s3, body = aws("s3", server), json.dumps({"password": SECRET, "user": "ada"}).encode()
    checksum = {f"x-amz-checksum-{name}": b64encode(digest(body)).decode()}
    server.respond = lambda _: Reply(body, headers={"Content-Type": "application/json", **checksum})
    with recording():
        s3.get_object(Bucket="b", Key="k")["Body"].read()

    with replaying():
        replayed = json.load(s3.get_object(Bucket="b", Key="k")["Body"])
    assert replayed["user"] == "ada"
    assert replayed["password"] != SECRET


def test_an_uploads_checksum_comes_back_as_it_was(server, twice):
    s3 = aws("s3", server)
    server.respond = lambda seen: Reply(headers={"x-amz-checksum-crc32": "NhCmhg=="})

    sent = twice(lambda: s3.put_object(Bucket="b", Key="k", Body=b"hello")["ChecksumCRC32"])

    assert sent == "NhCmhg=="


def test_a_redacted_item_passes_its_checksum(server, recording, replaying):
    table = aws("dynamodb", server)
    body = json.dumps({"Item": {"note": {"S": "sk-proj-" + "a1B2" * 12}}}).encode()
    server.respond = lambda _: Reply(body, headers={"x-amz-crc32": zlib.crc32(body)})

    def note():
        return table.get_item(TableName="notes", Key={"id": {"S": "1"}})["Item"]["note"]

    with recording():
        live = note()
    with replaying():
        assert note() != live


def test_a_bodys_timeout_can_be_set(server, twice):
    s3 = aws("s3", server)
    server.respond = lambda _: AUDIO

    def download():
        body = s3.get_object(Bucket="b", Key="k")["Body"]
        body.set_socket_timeout(5)
        return body.read()

    assert twice(download) == AUDIO


@pytest.fixture(scope="module")
def moto():
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.mark.parametrize("encoding", ["gzip", None])
@pytest.mark.parametrize("part_size", [1 << 20, 4000], ids=["whole", "in parts"])
def test_download_file_gives_the_bytes_of_a_compressed_object(moto, twice, part_size, encoding):
    boto3 = pytest.importorskip("boto3")
    from boto3.s3.transfer import TransferConfig

    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    s3 = boto3.Session(**keys).client("s3", "us-east-1", endpoint_url=moto)
    zipped = gzip.compress(random.Random(1).randbytes(10_000).hex().encode())
    marked = {"ContentEncoding": encoding} if encoding else {}
    s3.create_bucket(Bucket="downloads")
    s3.put_object(Bucket="downloads", Key="orders", Body=zipped, **marked)
    config = TransferConfig(multipart_threshold=part_size, multipart_chunksize=part_size)

    def download():
        file = Path("orders.gz")
        file.unlink(missing_ok=True)
        s3.download_file("downloads", "orders", str(file), Config=config)
        return file.read_bytes()

    with closing(s3):
        assert twice(download) == zipped
    gets = [
        each for each in replay.load("cassette.json").interactions if each.request.method == "GET"
    ]
    assert len(gets) == math.ceil(len(zipped) / part_size)


def test_a_secret_in_a_compressed_object_is_still_removed(server, recording, replaying):
    s3 = aws("s3", server)
    zipped = gzip.compress(json.dumps({"password": SECRET, "user": "ada"}).encode())
    server.respond = lambda _: Reply(zipped, headers={"Content-Encoding": "gzip"})
    with recording():
        assert s3.get_object(Bucket="b", Key="k")["Body"].read() == zipped

    with replaying():
        replayed = s3.get_object(Bucket="b", Key="k")
    assert "ContentEncoding" not in replayed
    assert json.load(replayed["Body"])["user"] == "ada"
    assert SECRET not in Path("cassette.json").read_text()
