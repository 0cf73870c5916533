"""A fleet's store, on moto's S3 server."""

import os
from pathlib import Path

import pytest

import replay
from replay._captures import stores
from tests.support.servers import Reply, Server
from tests.support.stored_captures import PATIENCE, counts, paths, run_script

s3fs = pytest.importorskip("s3fs")
boto3 = pytest.importorskip("boto3")
moto_server = pytest.importorskip("moto.server")


@pytest.fixture(scope="module")
def endpoint():
    server = moto_server.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture(autouse=True)
def account(endpoint, monkeypatch):
    """Dummy credentials, and no look for any others."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    for name, value in {
        "ENDPOINT_URL": endpoint,
        "ACCESS_KEY_ID": "dummy",
        "SECRET_ACCESS_KEY": "dummy",
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": os.devnull,
        "SHARED_CREDENTIALS_FILE": os.devnull,
        "MAX_ATTEMPTS": "1",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def bucket(account):
    bucket = boto3.resource("s3").create_bucket(Bucket=f"bucket-{os.urandom(4).hex()}")
    bucket.url = f"s3://{bucket.name}/captures"
    return bucket


def downloaded(bucket):
    for each in bucket.objects.filter(Prefix="captures/2"):
        Path("one.msgpack").write_bytes(each.get()["Body"].read())
        yield replay.load("one.msgpack")


def converse(recorder, get, id="one"):
    with recorder.capture(id):
        assert get("/").status_code == 200


def test_captures_are_private_objects_under_the_prefix(bucket, get):
    recorder, ids = replay.Recorder(bucket.url), ["one", "../two", "/three?versionId=1"]
    for id in ids:
        converse(recorder, get, id)
    with recorder.capture("open while the others are written"):
        assert counts(recorder) == {"written": 3}
    recorder.flush()

    assert [(c.origin.id, paths(c)) for c in downloaded(bucket)] == [
        *[(id, ["/"]) for id in ids],
        ("open while the others are written", []),
    ]
    for each in bucket.objects.all():
        assert each.key.rpartition("/")[0] in ("captures", "captures/.keys")
        assert [grant["Grantee"]["Type"] for grant in each.Acl().grants] == ["CanonicalUser"]
    store = stores.open_store(bucket.url)
    assert len(store.captures()) == 4 and all(map(store.read, store.captures()))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("is_used_first", [False, True])
def test_forked_workers_share_stand_ins_and_flush_at_exit(bucket, is_used_first):
    done = run_script(
        f"""
        import multiprocessing, sys, replay

        recorder = replay.Recorder(sys.argv[1])

        def converse():
            with recorder.capture("one", input="ann@mail.test"):
                pass

        if {is_used_first}:
            converse()
            recorder.flush()
        workers = [multiprocessing.get_context("fork").Process(target=converse) for _ in "ab"]
        [worker.start() for worker in workers]
        [worker.join() for worker in workers]
        converse()
        """,
        bucket.url,
    )
    assert done.stderr == ""
    inputs = [capture.origin.input for capture in downloaded(bucket)]
    assert len(inputs) == 3 + is_used_first
    assert len(set(inputs)) == 1 and inputs[0] != "ann@mail.test"


def test_a_key_that_arrives_in_the_middle_of_a_listing_is_no_error(bucket, monkeypatch):
    """s3fs follows an empty listing with a look at the folder, which by then may exist."""
    store, list_folder = stores.open_store(bucket.url), s3fs.S3FileSystem._lsdir

    async def list_then_lose_the_race(*arguments, **options):
        found = await list_folder(*arguments, **options)
        bucket.put_object(Key="captures/.keys/theirs", Body=b"their key")
        return found

    monkeypatch.setattr(s3fs.S3FileSystem, "_lsdir", list_then_lose_the_race)
    assert store.keys() == []
    assert store.keys() == [b"their key"]


def test_the_stores_requests_are_no_part_of_a_run(bucket, get, gate):
    recorder = replay.Recorder(bucket.url, sample=0, keep=lambda _: gate.wait())
    converse(recorder, get)
    with replay.use("case.json", record="all") as run:
        gate.set()
        assert counts(recorder) == {"written": 1}
    assert run.trace.requests == []


def test_a_missing_bucket_is_counted_until_it_is_there(bucket, get, caplog):
    bucket.delete()
    recorder = replay.Recorder(bucket.url)
    converse(recorder, get)
    assert counts(recorder) == {"failed": 1}
    assert f"A capture was lost: {bucket.url}" in caplog.text
    bucket.create()
    converse(recorder, get)
    assert counts(recorder) == {"failed": 1, "written": 1}


def test_an_unreachable_store_is_counted_and_logged(get, monkeypatch, caplog):
    with Server() as stopped:
        monkeypatch.setenv("AWS_ENDPOINT_URL", stopped.url)
    recorder = replay.Recorder("s3://bucket/captures")
    converse(recorder, get)
    assert counts(recorder) == {"failed": 1}
    assert "s3://bucket/captures" in caplog.text and "Could not connect" in caplog.text


def test_a_store_that_hangs_and_then_refuses(get, gate, monkeypatch, caplog):
    refusal = Reply("<Error><Code>AccessDenied</Code><Message>Denied</Message></Error>", 403)
    with Server(lambda _: gate.wait(PATIENCE) and refusal) as store:
        monkeypatch.setenv("AWS_ENDPOINT_URL", store.url)
        recorder = replay.Recorder("s3://bucket/captures")
        for _ in range(3):
            converse(recorder, get)
        assert not recorder.flush(0.01)
        gate.set()
        assert counts(recorder) == {"failed": 3}
    assert "Denied" in caplog.text
