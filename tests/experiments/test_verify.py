"""`--replay-verify`, against a backend that changes after it was recorded."""

import httpcore  # noqa: F401 (or pytester forgets it, and httpx keeps its old exceptions)
import pytest

from tests.support.servers import Reply

ORDER = {"id": "1", "status": "paid", "total": 45, "lines": [{"sku": "a", "count": 1}]}


@pytest.fixture
def record(project, model, shop):
    """Record a test with this body against `routes`, which the caller may then change."""

    def record(body, routes, marker=""):
        def respond(seen):
            answer = routes[f"{seen.method} {seen.path.partition('?')[0]}"]
            return answer(seen) if callable(answer) else answer

        shop.respond = respond
        lines = "\n".join(f"    {line.strip()}" for line in body.strip().splitlines())
        project.tests(
            f"@pytest.mark.replay({marker})\ndef test_it(agent_run):\n"
            "    shop = httpx.Client(base_url=os.environ['SHOP_URL'], verify=False)\n"
            f"{lines}\n    shop.close()\n"
        )
        assert project.pytest("--replay-record=all").ret == 0
        shop.seen.clear()
        model.seen.clear()
        return routes

    return record


def sent(shop):
    return [f"{seen.method} {seen.path}" for seen in shop.seen]


def test_other_values_and_new_fields_are_no_drift(project, record, model, shop):
    routes = record("assert reply() == 'It is paid.'", {"GET /orders/1": ORDER})
    cassette = project.root / "cassettes/tests/test_a/test_it.json"
    before = cassette.read_bytes()
    routes["GET /orders/1"] = {**ORDER, "status": "lost", "total": 4.5, "eta": "May"}
    result = project.pytest("--replay-verify")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["1 read of 1 endpoint: 1 as recorded.", "*note: eta is new"])
    assert "no live calls" not in result.stdout.str().lower()
    assert (sent(shop), model.seen) == (["GET /orders/1"], [])
    assert cassette.read_bytes() == before


def test_drift_is_grouped_by_endpoint_and_the_agent_gets_the_recording(project, record):
    routes = record(
        """
        assert shop.get("/orders/1").json()["status"] == shop.get("/orders/2").json()["status"]
        assert shop.get("/policy").status_code == 200
        """,
        {"GET /orders/1": ORDER, "GET /orders/2": ORDER, "GET /policy": {"days": 30}},
    )
    changed = {"id": "1", "state": "paid", "total": "45", "lines": [{"sku": "a"}]}
    routes |= {"GET /orders/1": changed, "GET /orders/2": changed, "GET /policy": Reply(status=410)}
    result = project.pytest("--replay-verify")
    assert result.ret == 1
    result.stdout.fnmatch_lines(
        [
            "3 reads of 2 endpoints: 3 drifted.",
            "GET 127.0.0.1/orders/{id}: 2 drifted",
            "  drift: status is gone, perhaps renamed to state (tests/test_a.py::test_it)",
            "  drift: total was a number, and is now a string*",
            "  drift: lines[[][]].count is gone*",
            "  drift: the status was 200, and is now 410*",
        ]
    )
    assert "failed at replay" not in result.stdout.str()


@pytest.mark.parametrize(
    ("now", "drift"),
    [
        ({"data": None, "errors": [{"message": "No field n"}]}, "the body now reports an error"),
        ("<html>", "the body is no longer JSON"),
    ],
)
def test_a_failure_under_status_200_is_drift(project, record, now, drift):
    routes = record(
        "shop.post('/graphql', json={'query': 'query Stock { n }'})",
        {"POST /graphql": {"data": {"n": 1}}},
        marker="reads=['Stock']",
    )
    routes["POST /graphql"] = now
    result = project.pytest("--replay-verify")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["POST */graphql (Stock): 1 drifted", f"  drift: {drift} *"])


def test_no_write_is_sent_nor_a_read_that_depends_on_one(project, record, shop):
    routes = record(
        """
        shop.post("/search", json={"q": "hat"})
        made = shop.post("/orders", json={"sku": "hat"}).json()
        shop.get("/orders")
        shop.get("/parcels", params={"order": made["id"]})
        shop.get("/receipt")
        shop.get("/policy")
        shop.get("/hats", headers={"X-HTTP-Method-Override": "DELETE"})
        """,
        {"POST /search": [], "POST /orders": {"id": 77}}
        | {f"GET /{name}": {"a": 1} for name in ("orders", "parcels", "receipt", "policy", "hats")},
        marker="reads=['POST /search']",
    )
    routes["GET /receipt"] = Reply(status=404)
    result = project.pytest("--replay-verify")
    assert result.ret == 0
    assert sent(shop) == ["POST /search", "GET /receipt", "GET /policy"]
    result.stdout.fnmatch_lines(
        [
            "5 reads of 5 endpoints: 3 not checked, 2 as recorded.",
            "GET */parcels: 1 not checked",
            "  not checked: it depends on POST /orders, which was not sent*",
        ]
    )


def test_the_agents_own_key_and_bound_values_are_sent_and_not_shown(
    project, record, shop, monkeypatch
):
    monkeypatch.setenv("SHOP_KEY", "Zq81Lmw0Pd73Kx92Vb")
    monkeypatch.setenv("TENANT", "tenant-old")
    routes = record(
        """
        agent_run.bind(tenant=os.environ["TENANT"])
        query = {"api_key": os.environ["SHOP_KEY"], "tenant": os.environ["TENANT"]}
        shop.get("/me", params=query, headers={"X-Api-Key": os.environ["SHOP_KEY"]})
        """,
        {"GET /me": {"plan": "a"}},
    )
    monkeypatch.setenv("SHOP_KEY", "Hh55Rt20Yu64Io17Nn")
    monkeypatch.setenv("TENANT", "tenant-new")
    routes["GET /me"] = Reply(status=401)
    result = project.pytest("--replay-verify")
    assert sent(shop) == ["GET /me?api_key=Hh55Rt20Yu64Io17Nn&tenant=tenant-new"]
    assert shop.seen[0].headers["x-api-key"] == "Hh55Rt20Yu64Io17Nn"
    assert result.ret == 1
    assert "Hh55Rt20Yu64Io17Nn" not in result.stdout.str()


LOGINS = {
    "token": (
        """
        form = {"grant_type": "client_credentials", "client_secret": "Zq81Lmw0Pd73Kx92Vb"}
        token = shop.post("/login", data=form).json()["access_token"]
        shop.get("/me", headers={"Authorization": f"Bearer {token}"})
        """,
        lambda secret: {"access_token": secret, "token_type": "Bearer"},
        "authorization",
        "Bearer {}",
    ),
    "session token": (
        """
        token = shop.post("/login", json={"user": "ann"}).json()["data"]["token"]
        shop.get("/me", headers={"X-Auth-Token": token})
        """,
        lambda secret: {"data": {"token": secret}},
        "x-auth-token",
        "{}",
    ),
    "cookie": (
        'shop.post("/login")\nshop.get("/me")',
        lambda secret: Reply({}, headers={"Set-Cookie": f"session={secret}; Path=/"}),
        "cookie",
        "session={}",
    ),
}


@pytest.mark.parametrize("login", LOGINS)
def test_a_replayed_credential_is_made_real_only_if_its_request_is_a_read(
    project, record, shop, monkeypatch, login
):
    body, issue, header, form = LOGINS[login]
    routes = record(body, {"POST /login": issue("Aa19Qw83Er72Ty61Ui"), "GET /me": {"plan": "a"}})
    routes["POST /login"] = issue("Bb28Zx74Cv65Bn50Mk")
    result = project.pytest("--replay-verify")
    assert (result.ret, shop.seen) == (0, [])
    result.stdout.fnmatch_lines(['*not checked: its credential comes from *add "POST /login" to*'])

    monkeypatch.setenv("REPLAY_READS", "POST /login")
    result = project.pytest("--replay-verify")
    assert (result.ret, sent(shop)) == (0, ["POST /login", "GET /me"])
    assert shop.seen[1].headers[header] == form.format("Bb28Zx74Cv65Bn50Mk")
    assert "Bb28Zx74Cv65Bn50Mk" not in result.stdout.str()


def test_a_backend_that_does_not_answer_is_no_success(project, record, shop):
    record("shop.get('/policy')", {"GET /policy": {"days": 30}})

    def broken_off():
        yield "{"
        raise ConnectionError

    shop.respond = lambda seen: Reply(broken_off())
    result = project.pytest("--replay-verify")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["1 read of 1 endpoint: 1 got no answer."])


def test_an_async_client_is_verified_and_a_frozen_function_is_listed(project, shop):
    project.tests(
        """
        import asyncio

        @replay.frozen
        def find():
            return 1

        async def get():
            async with httpx.AsyncClient(verify=False) as client:
                await client.get(os.environ["SHOP_URL"] + "/orders/1")

        @pytest.mark.replay(reads=["find"])
        def test_it():
            find()
            asyncio.run(get())
        """
    )
    project.pytest("--replay-record=new")
    project.pytest("--replay-verify").stdout.fnmatch_lines(
        ["2 reads of 2 endpoints: 1 not checked, 1 as recorded.", "*it is a frozen function*"]
    )
