"""Consistent buckets over HTTP."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from ringway import HistoryGone, OutcomeUnknown, Unavailable
from ringway.table import Table

from .support import eventually

MATCH, NONE_MATCH = "If-Match", "If-None-Match"


@pytest.fixture(scope="module", autouse=True)
def bank(site):
    site.ask("PUT", "/v1/kv/bank", consistent="true", status=204)


def put(site, key, value=b"v", headers=(), status=204):
    return site.ask("PUT", f"/v1/kv/bank/{key}", value, headers, status=status).headers["ETag"]


def commit(site, changes, status=200, **others):
    return site.ask("POST", "/v1/commit/bank", {"changes": changes, **others}, status=status).json


@contextlib.contextmanager
def watching(site, headers=(), **query):
    """Frames as (id, keys). As in a browser, one that is cut short counts for nothing."""

    def frames():
        fields = {}
        for line in response:
            if name := line.decode().partition(":")[0].strip():
                fields[name] = line.decode().partition(": ")[2]
            elif "data" in fields:
                yield int(fields["id"]), [e["key"] for e in json.loads(fields["data"])["entries"]]
                fields = {}

    with site.open("GET", "/v1/watch/bank", headers=headers, **query) as response:
        assert response.status == 200
        yield frames()


def test_the_etag_is_the_revision_wherever_a_key_is_shown(harness, site):
    tag = put(site, "shown")
    revision = harness.run(site.peer.bucket("bank").get, "shown").revision
    assert tag == f'"{revision}"'
    for method in ("GET", "HEAD"):
        assert site.ask(method, "/v1/kv/bank/shown").headers["ETag"] == tag
    listing = site.ask("GET", "/v1/kv/bank", prefix="shown", values="true").json["entries"]
    assert listing == [{"bucket": "bank", "key": "shown", "value": "v", "revision": revision}]


@pytest.mark.parametrize(
    ("headers", "read", "write", "create"),
    [
        ({MATCH: "TAG"}, 200, 204, 412),
        ({MATCH: "*"}, 200, 204, 412),
        ({MATCH: '"a,b", TAG ,, "999999"'}, 200, 204, 412),
        ({MATCH: "W/TAG"}, 412, 412, 412),
        ({MATCH: '"0", "999999"'}, 412, 412, 412),
        ({MATCH: "TAG", "If-Unmodified-Since": "Sat, 29 Oct 1994 19:43:31 GMT"}, 200, 204, 412),
        ({NONE_MATCH: "*"}, 304, 412, 204),
        ({NONE_MATCH: '"999999", W/TAG'}, 304, 412, 204),
        ({NONE_MATCH: '"0", "999999"'}, 200, 204, 204),
        ({MATCH: "*", NONE_MATCH: "TAG"}, 304, 412, 412),
        ({MATCH: '"999999"', NONE_MATCH: "TAG"}, 412, 412, 412),
    ],
    ids=range(11),
)
def test_preconditions_are_as_rfc_9110_has_them(site, headers, read, write, create):
    def ask(method, tag, status):
        given = {name: text.replace("TAG", tag) for name, text in headers.items()}
        return site.ask(method, path, b"new" if method == "PUT" else None, given, status=status)

    path, tag = "/v1/kv/bank/rfc", put(site, "rfc", b"old")
    assert ask("GET", tag, read).headers["ETag"] == (None if read == 412 else tag)
    ask("PUT", tag, write)
    assert site.ask("GET", path).body == (b"new" if write == 204 else b"old")
    ask("DELETE", tag := put(site, "rfc"), write)
    site.ask("DELETE", path, status=404 if write == 204 else 204)
    ask("GET", tag, 404)
    ask("DELETE", tag, 404)
    ask("PUT", tag, create)
    site.ask("GET", path, status=200 if create == 204 else 404)


def test_of_racing_conditional_writes_one_wins_unless_all_may(site):
    def race(headers):
        def attempt(_):
            with site.open("PUT", "/v1/kv/bank/race", b"", headers) as response:
                return response.status

        with ThreadPoolExecutor(8) as pool:
            return sorted(pool.map(attempt, range(8)))

    assert race({NONE_MATCH: "*"}) == [204] + [412] * 7
    assert race({MATCH: f'"999999", {put(site, "race")}'}) == [204] + [412] * 7
    assert race({MATCH: "*"}) == [204] * 8


def test_a_ticket_that_cannot_read_can_write_conditionally_but_not_watch(harness):
    site = harness.site(harness.client(["write:bank/own/"]))
    put(site, "own/k", headers={MATCH: "*"}, status=412)
    put(site, "own/k", headers={NONE_MATCH: "*"})
    put(site, "own/k", headers={MATCH: "*"})
    put(site, "shown", headers={MATCH: "*"}, status=403)
    site.ask("GET", "/v1/watch/bank", prefix="own/", status=403)


@pytest.mark.parametrize("text", ["7", '"7" "8"', '*, "7"', '"7', 'w/"7"', ","])
def test_a_malformed_precondition_is_refused(site, text):
    put(site, "malformed", headers={NONE_MATCH: text}, status=400)


def test_what_needs_a_consistent_bucket_is_refused_by_any_other_and_creates_none(site):
    site.ask("PUT", "/v1/kv/loose/k", b"1", status=204)
    for bucket, reason in [("loose", "loose is not one"), ("unmade", "no bucket named unmade")]:
        for request in [
            ("PUT", f"/v1/kv/{bucket}/k", b"2", {NONE_MATCH: "*"}),
            ("DELETE", f"/v1/kv/{bucket}/k", None, {MATCH: "*"}),
            ("GET", f"/v1/kv/{bucket}/k?wait=1"),
            ("POST", f"/v1/add/{bucket}/k"),
            ("POST", f"/v1/commit/{bucket}", {"changes": {"k": "2"}}),
            ("GET", f"/v1/watch/{bucket}"),
        ]:
            assert reason in site.ask(*request, status=400).json["message"]
    site.ask("GET", "/v1/kv/loose/k", headers={NONE_MATCH: "*"}, status=400)
    site.ask("PUT", "/v1/kv/loose", consistent="true", status=400)
    assert site.ask("GET", "/v1/kv/loose/k").body == b"1"
    assert "unmade" not in site.ask("GET", "/api/buckets").json
    made = site.ask("PUT", "/v1/kv/unmade/k", b"", {NONE_MATCH: "*"}, consistent="true", status=204)
    assert made.headers["ETag"] == '"1"'


def test_what_would_be_ignored_is_refused(site):
    for request in [
        ("GET", "/v1/kv/bank", None, {NONE_MATCH: "*"}),
        ("PUT", "/v1/kv/bank", b"a value with no key"),
        ("PUT", "/v1/kv/bank/no", b"", {"If-Unmodified-Since": "Sat, 29 Oct 1994 19:43:31 GMT"}),
        ("PUT", "/v1/kv/bank/no", b"", {"Ringway-Replacing": "none"}),
        ("POST", "/v1/add/bank/no", b"5"),
        ("POST", "/v1/add/bank/no", None, {MATCH: "*"}),
        ("POST", "/v1/commit/bank", {"changes": {"no": "1"}}, {MATCH: "*"}),
        ("POST", "/v1/commit/bank", {"changes": {"no": "1"}, "if_revision": {"no": 1}}),
        ("POST", "/v1/commit/bank", {"changes": {"no": "1"}, "changes_base64": {"no": "MQ=="}}),
        ("GET", "/v1/watch/bank?after=1&current=true"),
        ("GET", "/v1/watch/bank?after=999999"),
        ("GET", "/v1/watch/bank", None, {"Last-Event-ID": "-1"}),
    ]:
        site.ask(*request, status=400)
    site.ask("GET", "/v1/kv/bank/no", status=404)


def test_a_counter_counts(site):
    assert site.ask("POST", "/v1/add/bank/hits").json == {"total": 1}
    assert site.ask("POST", "/v1/add/bank/hits", amount=-5).json == {"total": -4}


def test_a_commit_changes_all_its_keys_or_none(site):
    first = commit(site, {"c/a": "1", "c/b": "2"}, if_revisions={"c/a": 0})["revision"]
    refusal = commit(site, {"c/b": None}, if_revisions={"c/b": first, "c/a": 0}, status=412)
    assert (refusal["error"], refusal["key"], refusal["revision"]) == ("Changed", "c/a", first)
    assert site.ask("GET", "/v1/kv/bank/c/b").body == b"2"
    commit(site, {"c/b": None}, changes_base64={"c/a": "/w=="}, if_revisions={"c/b": first})
    assert site.ask("GET", "/v1/kv/bank", prefix="c/").json == {"keys": ["c/a"]}
    assert site.ask("GET", "/v1/kv/bank/c/a").body == b"\xff"


def test_the_largest_commit_is_taken_and_a_larger_one_refused(site):
    keys = [f"many/{n}" for n in range(1024)]
    commit(site, dict.fromkeys(keys), changes_base64={}, if_revisions=dict.fromkeys(keys, 0))
    commit(site, dict.fromkeys(map(str, range(5000))), status=413)


def test_a_watch_resumes_from_any_frame_with_no_change_lost_or_repeated(site):
    put(site, "w/old")
    with watching(site, prefix="w/", current="true") as frames:
        seen = [next(frames)]
        commit(site, {"w/a": "1", "other": "1", "w/b": "1", "w/c": "1"})
        put(site, "other")
        commit(site, {"w/a": None, "w/old": None})
        put(site, "w/b")
        seen += [next(frames) for _ in range(3)]
    expected = [["w/old"], ["w/a", "w/b", "w/c"], ["w/a", "w/old"], ["w/b"]]
    assert [keys for _, keys in seen] == expected
    for index, (last, _) in enumerate(seen):
        by_header = {"headers": {"Last-Event-ID": str(last)}, "current": "true"}
        for how in (by_header, {"after": last}):
            with watching(site, prefix="w/", **how) as frames:
                assert [next(frames) for _ in seen[index:]] == [(last, []), *seen[index + 1 :]]


def test_a_watch_that_cannot_go_on_says_whether_to_come_back(site, monkeypatch):
    async def fail(*_, **__):
        raise error

    monkeypatch.setattr(Table, "changes", fail)
    error = Unavailable("no majority")
    ended = site.ask("GET", "/v1/watch/bank", headers={"Last-Event-ID": "1"}).body
    assert ended.startswith(b"id: 1\nretry: 3000\nevent: ended\n")
    error = HistoryGone("no longer kept")
    assert site.ask("GET", "/v1/watch/bank", after=1, status=410).json["error"] == "HistoryGone"
    ended = site.ask("GET", "/v1/watch/bank", prefix="none", current="true").body
    assert b'\n\nevent: ended\ndata: {"error":"HistoryGone"' in ended


def test_a_write_whose_outcome_is_unknown_says_so_and_is_not_repeated(site, monkeypatch):
    async def fail(_, command):
        commands.append(command)
        raise OutcomeUnknown("the write may or may not take effect")

    commands = []
    monkeypatch.setattr(Table, "commit", fail)
    unknown = site.ask("PUT", "/v1/kv/bank/k", b"", {NONE_MATCH: "*"}, status=504)
    assert (unknown.json["error"], len(commands)) == ("OutcomeUnknown", 1)


def test_a_read_can_wait_for_a_value_a_change_or_a_deletion(site):
    def waited(headers, status, *change):
        eventually(lambda: site.metric("ringway_http_streams") == 0)
        with ThreadPoolExecutor() as pool:
            waiter = pool.submit(site.ask, "GET", path, None, headers, wait="1h", status=status)
            eventually(lambda: site.metric("ringway_http_streams") == 1)
            put(site, "awaited-not")
            site.ask(*change, status=204)
            return waiter.result()

    path = "/v1/kv/bank/awaited"
    site.ask("GET", path, wait="10ms", status=404)
    first = waited({}, 200, "PUT", path, b"1")
    known = {NONE_MATCH: first.headers["ETag"]}
    site.ask("GET", path, headers=known, wait="10ms", status=304)
    second = waited(known, 200, "PUT", path, b"2")
    assert (first.body, second.body) == (b"1", b"2")
    waited({NONE_MATCH: second.headers["ETag"]}, 404, "DELETE", path)
