"""Whom the server answers, and what it does with clients that misbehave."""

import contextlib
import socket

import pytest
import trio

from ringway import BadInput
from ringway_tools.web import budget
from ringway_tools.web.access import Access

from .support import MARKUP, TIMEOUT, TOKEN, eventually

PRIVATE = [
    "GET /metrics",
    "GET /api/overlay",
    "GET /v1/subscribe",
    "POST /v1/publish",
    "PUT /v1/kv/b/k",
    "POST /v1/call/x",
    "GET /static/../api/overlay",
]


@contextlib.contextmanager
def raw(site, request, half_close=False):
    host, port = site.url.removeprefix("http://").split(":")
    with (
        socket.create_connection((host, int(port)), TIMEOUT) as line,
        line.makefile("rb") as replies,
    ):
        line.sendall(request.encode())
        if half_close:
            line.shutdown(socket.SHUT_WR)
        yield replies


def head(line, *headers):
    headers = ("Host: localhost", f"Authorization: Bearer {TOKEN}", *headers)
    return "\r\n".join([f"{line} HTTP/1.1", *headers, "", ""])


@pytest.mark.parametrize("line", PRIVATE)
def test_all_but_the_page_needs_the_token(site, line):
    for shown in (None, "Bearer", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", "Bearer é"):
        refusal = site.ask(*line.split(), headers={"Authorization": shown}, status=401, token=TOKEN)
        assert refusal.headers["WWW-Authenticate"] == "Bearer"


def test_the_page_needs_none_and_may_run_only_its_own_scripts(site):
    page = site.ask("GET", "/", headers={"Authorization": None})
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'; script-src 'self';" in policy
    assert "unsafe" not in policy
    site.ask("GET", "/static/../app.py", status=404)


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("localhost:9", "http://localhost:9", 200),
        ("[::1]:9", None, 200),
        ("proxy.example", "https://proxy.example", 200),
        ("127.0.0.1:9", "https://proxy.example", 200),
        ("other.example", None, 403),
        ("localhost.other.example", None, 403),
        ("localhost@other.example", None, 403),
        ("localhost:9", "http://localhost:10", 403),
        ("localhost:9", "https://other.example", 403),
        ("localhost:9", "null", 403),
    ],
)
def test_a_foreign_host_or_origin_is_refused_even_with_the_token(site, host, origin, status):
    for path in ("/", "/metrics"):
        reply = site.ask("GET", path, headers={"Host": host, "Origin": origin}, status=status)
        assert "Access-Control-Allow-Origin" not in reply.headers


def test_an_error_that_quotes_markup_is_json_that_no_browser_sniffs(site):
    refusal = site.ask("GET", "/v1/subscribe", pattern="a", where=MARKUP, status=400)
    assert (refusal.json["error"], refusal.json["position"]) == ("BadFilter", 0)
    assert MARKUP in refusal.json["message"]
    assert refusal.headers["X-Content-Type-Options"] == "nosniff"


def test_a_body_past_the_limit_is_refused_before_it_is_sent(site):
    with raw(site, head("PUT /v1/kv/b/k", "Content-Length: 999999999999")) as replies:
        assert replies.readline().split()[1] == b"413"


def test_a_client_that_sends_it_all_the_same_gets_the_refusal(site, monkeypatch):
    monkeypatch.setattr("ringway_tools.web.guard._DISCARD_BODY_TIMEOUT", TIMEOUT)
    for body in (bytes(17 << 20), (bytes(1 << 20) for _ in range(18))):
        assert site.ask("PUT", "/v1/kv/b/k", body, status=413).json["error"] == "TooLarge"


def test_a_body_that_stops_coming_is_given_up_on(site, monkeypatch):
    monkeypatch.setattr("ringway_tools.web.connection.STALL_TIMEOUT", 0.2)
    with raw(site, head("PUT /v1/kv/b/k", "Content-Length: 9") + "half") as replies:
        assert replies.readline().split()[1] == b"408"
    monkeypatch.undo()
    site.ask("GET", "/v1/kv/b/k", status=404)


@pytest.mark.parametrize(
    "request_",
    [
        "not HTTP\r\n\r\n",
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + "\xff" * 40,
        head("GET /v1/kv/b/%ff"),
        head("GET /", "Connection: upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13")[:-2]
        + "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n",
    ],
    ids=["garbage", "http2", "not-utf8", "websocket"],
)
def test_a_bad_request_leaves_the_server_serving(site, request_):
    with raw(site, request_) as replies:
        assert not replies.read1().startswith(b"HTTP/1.1 200")
    site.ask("GET", "/metrics")


def test_a_client_that_stops_reading_is_dropped(harness, site, monkeypatch):
    with raw(site, head("GET /v1/subscribe?pattern=stalled")) as replies:
        assert replies.readline().split()[1] == b"200"
        monkeypatch.setattr("ringway_tools.web.connection.STALL_TIMEOUT", 0.2)
        harness.run(lambda: site.peer.publish("stalled", {}, b"x" * (16 << 20), wait="received"))
        eventually(lambda: not harness.run(lambda: site.peer.statistics().subscriptions_tracked))


def test_an_offer_of_http2_is_passed_over(site):
    offer = "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk"
    with raw(site, head("GET /metrics", *offer)) as replies:
        assert replies.readline().startswith(b"HTTP/1.1 200")
    with raw(site, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n") as replies:
        assert replies.read(10) == b"HTTP/1.1 4"


def test_a_client_that_closes_its_half_is_answered_if_its_request_is_whole(site):
    for length, body, status in [(5, "whole", b"204"), (9, "half", b"408")]:
        request = head("PUT /v1/kv/b/shut", f"Content-Length: {length}") + body
        with raw(site, request, half_close=True) as replies:
            assert replies.readline().split()[1] == status
    assert site.ask("GET", "/v1/kv/b/shut").body == b"whole"


def test_bodies_share_a_budget_that_small_ones_do_not_need(harness, site, monkeypatch):
    def status_of(size):
        with site.open("PUT", "/v1/kv/b/shared", bytes(size)) as response:
            return response.status

    async def linger(_):
        began.append(True)
        await trio.sleep_forever()

    monkeypatch.setattr(budget, "MAX_HELD", 200_000)
    began, call = [], head("POST /v1/call/hold", "Content-Length: 250000") + "x" * 250_000
    with harness.within(harness.swarm.peers[0].serve("hold", linger)), raw(site, call):
        eventually(lambda: began)
        assert (status_of(100_000), status_of(1000)) == (429, 204)
    eventually(lambda: status_of(250_000) == 204)


def test_a_wrong_method_is_told_all_the_right_ones(site):
    refusal = site.ask("POST", "/v1/kv/b/k", status=405)
    assert refusal.headers["Allow"] == "DELETE, GET, HEAD, PUT"
    assert "not POST" in refusal.json["message"]


@pytest.mark.parametrize("token", ["", "short", "sixteen with spaces", "é" * 16])
def test_a_weak_or_unusable_token_is_refused(token):
    with pytest.raises(BadInput, match="16 to 512"):
        Access.of("127.0.0.1", token)


def test_an_address_with_no_port_has_the_servers_own():
    addresses = ("0.0.0.0", "::1", "[::1]", "[::1]:7400", "localhost:0")
    assert [Access.of(each).port for each in addresses] == [7480, 7480, 7480, 7400, 0]
