"""Calls over HTTP."""

import pytest
import trio

from .support import MARKUP, TOKEN, eventually


@pytest.mark.parametrize(
    ("body", "kind", "seen"),
    [
        (b"[1, 2]", None, "[1, 2]"),
        (b"\xef\xbb\xbf[1]", None, "[1]"),
        (b"\xef\xbb\xbf[1]", "application/json", "[1]"),
        (b"words", None, "'words'"),
        (b"", "application/json", "None"),
        (b"[1]", "application/octet-stream", "b'[1]'"),
    ],
)
def test_the_body_is_read_as_its_type_says(harness, site, body, kind, seen):
    with harness.within(harness.swarm.peers[0].serve("show", repr)):
        reply = site.ask("POST", "/v1/call/show", body, {"Content-Type": kind})
    assert reply.json == {"reply": seen}


def test_each_failure_has_its_status(harness, site):
    def fail(_):
        raise ValueError(MARKUP)

    with harness.within(harness.swarm.peers[0].serve("fail", fail)):
        failure = site.ask("POST", "/v1/call/fail", status=502).json
        site.ask("POST", "/v1/call/fail", b"{", {"Content-Type": "application/json"}, status=400)
        site.ask("POST", "/v1/call/fail", timeout=0, status=400)
    assert failure == {
        "error": "RemoteError",
        "message": f"ValueError: {MARKUP}",
        "type": "ValueError",
    }
    assert site.ask("POST", "/v1/call/nobody", timeout=0.5, status=503).json["message"]


def test_hanging_up_cancels_the_call(harness, site):
    stages = []

    async def linger(_):
        stages.append("began")
        try:
            await trio.sleep_forever()
        finally:
            stages.append("ended")

    with harness.within(harness.swarm.peers[0].serve("linger", linger)):
        connection = site.connect()
        connection.request("POST", "/v1/call/linger", headers={"Authorization": f"Bearer {TOKEN}"})
        eventually(lambda: stages)
        connection.close()
        eventually(lambda: stages == ["began", "ended"])


def test_json_with_too_many_items_is_not_parsed_but_a_command_can_have_it(
    harness, site, monkeypatch
):
    monkeypatch.setattr("ringway.calls.protocol.MAX_ITEMS", 10)
    monkeypatch.setattr("ringway_tools.web.gateway.calls.MAX_ITEMS", 10)
    monkeypatch.delattr("ringway_tools.payloads.parse")
    host, body = harness.swarm.peers[0], str([1] * 10)
    with (
        harness.within(host.serve("py", len)),
        harness.within(host.serve("sh", len, verbatim=True)),
    ):
        site.ask("POST", "/v1/call/py", body, status=413)
        assert site.ask("POST", "/v1/call/sh", body).json == {"reply": len(body)}
        assert site.ask("POST", "/v1/call/py", "," * 20).json == {"reply": 20}
