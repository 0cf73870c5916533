"""The warning for a world stub that answered nothing, and the unused stubs that get none."""

import warnings

import httpx
import pytest

import replay

DOWN = {"status": 500}
FINE = {"json": {}}


@replay.frozen
def find_booking(number):
    return number


def warnings_of(act):
    """Return the warnings of a replay of `act`, which must be those of its recording."""
    said = []
    for record in ("all", "none"):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", replay.ReplayWarning)
            with replay.use("c.json", record=record) as run:
                act(run)
        said.append([str(each.message) for each in caught])
    assert said[0] == said[1]
    return said[1]


def warnings_for(server, stub, options, sent, body=None):
    def act(run):
        run.world.stub(*stub.split(), **options)
        method, path = sent.split()
        httpx.request(method, server.url + path, json=body)

    return warnings_of(act)


def test_the_warning_names_the_stub_and_the_nearest_request(server):
    def act(run):
        run.world.stub("GET", "/booking/*", status=500)
        for path in ("/guests/1", "/bookings/1/notes", "/bookings/1?page=2"):
            assert httpx.get(server.url + path).status_code == 200

    assert warnings_of(act) == [
        "c.json: the world's stub for GET /booking/* answered no request. The nearest that it did "
        f"not match is GET {server.url}/bookings/1 (if it was meant for that, correct the stub)."
    ]


@pytest.mark.parametrize("options", [DOWN, FINE, {"handler": lambda request, **parts: {}}])
@pytest.mark.parametrize(
    ("stub", "sent"),
    [
        ("GET /bookigns/{id}", "GET /bookings/1"),
        ("GET /Bookings/*", "GET /bookings/1"),
        ("GET /category/*", "GET /categories/1"),
        ("GET /bookings/", "GET /bookings"),
        ("GET bookings/*", "GET /bookings/1"),
        ("GET */booking/*", "GET /bookings/1/notes"),
        ("GET /bookings/*", "GET /hotel/bookings/1"),
        ("GET /api/v1/bookings/*", "GET /v2/bookings/1"),
        ("GET http://localhost/booking/*", "GET /bookings/1"),
        ("GET /bookings?guests=*", "GET /bookings?guest=ann"),
        ("POST /bookings/*/check_in", "POST /bookings/1/check-in"),
    ],
)
def test_a_slip_in_any_stub(server, stub, options, sent):
    [warning] = warnings_for(server, stub, options, sent)
    assert f"stub for {stub} answered no request" in warning


@pytest.mark.parametrize(
    ("stub", "sent"),
    [
        ("GET /bookings", "GET /bookings/1"),
        ("GET /bookings/*", "GET /bookings?id=1"),
        ("GET /bookings/4812", "GET /bookings/4821"),
        ("GET https://hotel.test/bookings/*", "GET /bookings/1"),
        ("GET /search", "POST /search"),
        ("POST /bookings/*", "PUT /bookings/1"),
    ],
)
def test_a_neighbour_is_a_slip_only_in_an_outage(server, stub, sent):
    assert warnings_for(server, stub, FINE, sent) == []
    assert len(warnings_for(server, stub, DOWN, sent)) == 1
    assert len(warnings_for(server, stub, {"error": "timeout"}, sent)) == 1


@pytest.mark.parametrize("options", [DOWN, FINE])
@pytest.mark.parametrize(
    ("stub", "sent"),
    [
        ("GET /guests/*", "GET /bookings/1"),
        ("GET https://payments.test/*", "GET /bookings/1"),
        ("GET payments.test", "GET /bookings/1"),
        ("GET /bookings?guest=bob", "GET /bookings?guest=ann"),
        ("POST *", "GET /bookings/1"),
        ("POST /bookings/*", "GET /bookings/1"),
        ("DELETE /bookings/*", "POST /bookings/1/notes"),
        ("POST /bookings/*/cancel", "POST /bookings/1/notes"),
        ("POST /rooms/*/unlock", "POST /rooms/1/lock"),
    ],
)
def test_a_default_or_a_tripwire_is_silent(server, stub, options, sent):
    assert warnings_for(server, stub, options, sent) == []


@pytest.mark.parametrize(
    ("when", "count"),
    [({"id": 4821}, 1), ({"Id": "4821"}, 1), ({"tool": "look_ups"}, 1), ({"tool": "cancel"}, 0)],
)
def test_a_slip_in_when(server, when, count):
    body = {"id": "4821", "tool": "look_up"}
    said = warnings_for(server, "POST /rpc", DOWN | {"when": when}, "POST /rpc", body)
    assert ["correct the stub's when=" in warning for warning in said] == [True] * count


@pytest.mark.parametrize(
    ("pattern", "count"),
    [("find_booking", 1), ("function:find_booking", 1), ("*.find_bookings", 1), ("*.cancel", 0)],
)
def test_a_slip_in_a_functions_name(pattern, count):
    def act(run):
        run.world.stub("CALL", pattern, error="timeout")
        assert find_booking(1) == 1

    assert len(warnings_of(act)) == count


def test_a_slip_is_found_though_a_default_answered_the_request():
    with pytest.warns(replay.ReplayWarning) as said, replay.use("c.json") as run:
        run.world.stub("GET", "https://hotel.test/bookings/4821", json={})
        run.world.stub("GET", "https://hotel.test/bookings/4822", status=404)
        run.world.stub("GET", "https://hotle.test/*", status=500)
        httpx.get("https://hotel.test/bookings/4821")
    assert ["hotle" in str(each.message) for each in said] == [True]


def test_a_stub_that_answered_was_overridden_or_came_later_is_silent(server):
    def act(run):
        httpx.get(server.url + "/rooms/1")
        run.world.stub("GET", "/rooms/*", status=500)
        run.world.stub("GET", "/bookings/*", status=500)
        run.world.stub("GET", "/bookings/*", status=503)
        httpx.get(server.url + "/bookings/1")
        httpx.get(server.url + "/booking/1")

    assert warnings_of(act) == []


def test_the_warning_holds_no_secret(server):
    query = "?api_key=Hx91kkLp02mQ77aaZ"
    [warning] = warnings_for(server, f"GET /booking{query}", DOWN, f"GET /bookings{query}")
    assert "Hx91" not in warning
