"""When and whether a client gets hooked. Each case needs an interpreter of its own."""

import subprocess
import sys
from textwrap import dedent

import pytest

GET = {
    "httpx": "httpx.get(url, verify=False)",
    "httpx2": "httpx2.get(url, verify=False)",
    "requests": "requests.get(url)",
    "urllib.request": "urllib.request.urlopen(url).read()",
    "aiohttp": "asyncio.run(aiohttp_get())",
}
PRELUDE = """
import asyncio, sys, replay
url = sys.argv[1]

async def aiohttp_get():
    async with aiohttp.request("GET", url) as response:
        await response.read()
"""


def run(server, script):
    command = [sys.executable, "-c", PRELUDE + dedent(script), server.url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_client_imported_after_the_run_began_is_hooked(server):
    each = "; ".join(f"import {module}; {get}" for module, get in GET.items())
    script = f"""
        with replay.use("cassette.json", record="all"):
            assert not {{"httpx", "httpx2", "urllib3", "aiohttp"}} & set(sys.modules)
            {each}
        with replay.use("cassette.json", record="none"):
            {each}
    """

    run(server, script)

    assert len(server.seen) == len(GET)


def test_httpx_as_an_alias_of_httpx2_is_hooked_once(server):
    script = """
        import httpx2
        httpx2.alias_httpx()
        import httpx
        for record in ("all", "none"):
            with replay.use("cassette.json", record=record):
                httpx.get(url, verify=False)
        print(len(replay.load("cassette.json").interactions))
    """

    assert run(server, script) == "1\n"
    assert len(server.seen) == 1


@pytest.mark.parametrize(
    ("adapter", "module", "get"),
    [
        ("urllib3", "requests", GET["requests"]),
        ("aiohttp", "aiohttp", GET["aiohttp"]),
        ("httpx", "httpx", "asyncio.run(httpx.AsyncClient(verify=False).get(url))"),
    ],
    ids=["urllib3", "aiohttp", "httpx"],
)
def test_a_client_whose_adapter_is_broken_is_refused_and_the_others_work(
    server, adapter, module, get
):
    script = f"""
        sys.modules["replay._adapters.{adapter}"] = None  # Importing it now fails.
        # Or the adapter of the client underneath would take the request.
        sys.modules["replay._adapters.httpcore"] = None
        sys.modules["replay._adapters.http_connection"] = type(sys)("absent")
        sys.modules["replay._adapters.http_connection"].install = lambda *_: None
        import {module}, urllib.request
        for record in ("all", "none"):
            with replay.use("cassette.json", record=record):
                urllib.request.urlopen(url).read()
        try:
            with replay.use("cassette.json", record="none"):
                urllib.request.urlopen(url).read()
                {get}
        except replay.Mismatch as miss:
            print(miss)
    """

    assert f"the adapter for {adapter} could not install itself" in run(server, script)
    assert len(server.seen) == 1


def test_pycurl_is_guarded_under_a_name_from_before_the_run(server):
    pytest.importorskip("pycurl")
    script = """
        from pycurl import URL, Curl
        try:
            with replay.use("cassette.json", record="none"):
                Curl().setopt(URL, url)
        except replay.Mismatch as miss:
            print(miss)
    """

    assert "pycurl is a native client" in run(server, script)


def test_a_native_client_that_cannot_be_guarded_is_flagged(server):
    script = """
        import types, warnings
        sys.modules["curl_cffi"] = types.ModuleType("curl_cffi")
        with warnings.catch_warnings(record=True) as seen, replay.use("cassette.json"):
            print(*[warning.message for warning in seen])
    """

    assert "cannot guard this version of curl_cffi" in run(server, script)
