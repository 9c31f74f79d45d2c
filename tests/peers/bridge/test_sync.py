import contextlib
import functools
import itertools
import queue
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ringway.sync
from ringway import BadInput, BadSubject, Denied, Error, RemoteError, TooLarge, Unavailable
from ringway.bridge import publishing
from ringway.pubsub import log
from ringway.pubsub.subscribe import queue as inbox
from tests.peers.bridge.conftest import TIMEOUT, wait_until
from tests.peers.pubsub.test_bursts import ODD, REFUSED


def test_a_bad_event_raises_from_its_own_publish(invite, name):
    with (
        ringway.sync.open_peer(invite(f"pub:{name}.> where n < 10", "sub:>")) as peer,
        peer.subscribe(f"{name}.>") as events,
        peer.advertise(f"{name}.a", "n > 0") as out,
    ):
        for error, subject, attributes, data in [
            (BadSubject, f"{name}.*", {"n": 1}, b""),
            (Denied, f"{name}.a", {"n": 10}, b""),
            (BadInput, f"{name}.b", {"n": 1}, b""),
            (BadInput, f"{name}.a", {"n": 0}, b""),
            (BadInput, f"{name}.a", {"n": 1, "x": object()}, b""),
            (BadInput, f"{name}.a", {"n": 1, "x": "\ud800"}, b""),
            (BadInput, f"{name}.a", {"n": 1}, "text"),
            (TooLarge, f"{name}.a", {"n": 1, "x": "x" * (1 << 20)}, b""),
        ]:
            out.publish(f"{name}.a", {"n": 2})
            with pytest.raises(error):
                out.publish(subject, attributes, data)
            assert events.receive().attributes == {"n": 2}
        out.close()
        with pytest.raises(BadInput, match="only inside"):
            out.publish(f"{name}.a", {"n": 2})


@pytest.mark.parametrize("retain", [False, True])
def test_one_mapping_can_be_filled_again_and_again(peer, name, retain):
    def refilled():
        attributes, data = {}, bytearray(1)
        for n in range(50):
            attributes["n"] = data[0] = n
            yield name, attributes, data
        attributes["n"] = -1
        raise KeyError

    with peer.subscribe(name, "n >= 0") as events:
        with pytest.raises(KeyError):
            peer.publish_many(refilled(), retain=retain)
        peer.flush()
    assert [(e.attributes["n"], e.data[0]) for e in events] == [(n, n) for n in range(50)]


def test_a_list_is_published_just_as_its_events_would_be_one_by_one(peer):
    def outcome_of(events):
        error = None
        try:
            peer.publish_many(events)
        except Error as refusal:
            error = repr(refusal)
        peer.publish("t.end")
        got = itertools.takewhile(lambda event: event.subject != "t.end", subscription)
        return error, [(event.subject, event.attributes, event.data) for event in got]

    plain = [("t.x", {"n": n % 10}, b"plain") for n in range(20)]
    with peer.subscribe(">", "n IS NULL OR n = 'red' OR n > 3") as subscription:
        for strange in (*ODD, *REFUSED):
            error, got = outcome_of(iter(events := [*plain, strange, *plain]))
            assert bool(error) == (strange in REFUSED)
            assert len(got) >= 12
            assert outcome_of(events) == (error, got)


def test_each_event_of_a_list_is_held_to_the_advertisement_and_to_the_rights(invite, name):
    events = [(name, {"n": n}, b"") for n in [*range(1, 600), 0, -1, 600]]
    with (
        ringway.sync.open_peer(invite(f"pub:{name} where n >= 0", "sub:>")) as peer,
        peer.subscribe(name) as subscription,
        peer.advertise(name, "n <> 0") as out,
    ):
        for source, error in ((out, BadInput), (peer, Denied)):
            with pytest.raises(error):
                source.publish_many(events)
        peer.flush()
    assert [e.attributes["n"] for e in subscription] == [*range(1, 600), *range(1, 600), 0]


def test_a_list_is_filtered_as_it_was_though_it_changes_before_it_crosses(peer, name):
    events, may_go_on = [(name, {"n": [n]}, b"") for n in range(1, 50)], threading.Event()
    with peer.subscribe(name, "n[0] >= 0") as subscription:
        peer.publish(name, {"n": [0]}, wait="received")
        peer._portal.post(functools.partial(may_go_on.wait, TIMEOUT))
        peer.publish_many(events)
        for _, attributes, _ in events:
            attributes["n"][0] = -1
        may_go_on.set()
        peer.flush()
    assert [event.attributes["n"][0] for event in subscription] == list(range(50))


def test_threads_keep_their_order_beside_retained_events_and_share_a_subscription(peer, name):
    def publish(thread):
        for n in range(300 if thread else 10):
            peer.publish(name, {"thread": thread, "n": n}, retain=not thread)

    with ThreadPoolExecutor(6) as pool:
        with peer.subscribe(name) as events:
            readers = [pool.submit(list, events) for _ in range(3)]
            list(pool.map(publish, range(3)))
            peer.flush(wait="delivered")
        got = sorted((e for each in readers for e in each.result()), key=lambda e: e.seq)
    assert [event.seq for event in got] == list(range(1, 611))
    for thread, count in enumerate([10, 300, 300]):
        own = [e.attributes["n"] for e in got if e.attributes["thread"] == thread]
        assert own == list(range(count))


@pytest.mark.parametrize("form", [iter, list])
def test_a_reader_that_takes_nothing_holds_its_publisher_back(peer, name, monkeypatch, form):
    for module in (publishing, inbox, log):
        monkeypatch.setattr(module, "CAPACITY", 64 << 10)
    events = form([(name, None, bytes(16 << 10))] * 400)
    with (
        ThreadPoolExecutor(1) as pool,
        peer.subscribe(name) as subscription,
        peer.advertise(name, slow="wait") as out,
    ):
        burst = pool.submit(out.publish_many, events)
        wait_until(lambda: peer.statistics().events_received)
        with pytest.raises(TimeoutError):
            burst.result(0.3)
        assert peer.statistics().events_published < 100
        assert [subscription.receive().seq for _ in range(400)] == list(range(1, 401))


def test_a_narrower_ticket_holds_from_the_next_publish(invite, name):
    with ringway.sync.open_peer(invite("pub:>")) as peer:
        peer.publish(name, wait="received")
        peer.renew(invite("pub:other", to=peer.key))
        with pytest.raises(Denied):
            peer.publish(name)


def test_timeouts_leave_each_kind_of_reader_usable(peer, name):
    peer.create_mailbox(name, name)
    bucket = peer.bucket(name, everywhere=True)
    with peer.subscribe(name) as events, peer.mailbox(name) as box, bucket.watch() as watch:
        for wait in (events.receive, events.receive_many, box.receive, watch.receive):
            with pytest.raises(TimeoutError):
                wait(timeout=0)
            with pytest.raises(BadInput):
                wait(timeout=-1)
        peer.publish(name)
        bucket.put("key", b"1")
        assert events.receive(TIMEOUT).subject == name
        assert watch.receive(TIMEOUT).key == "key"
        box.receive(TIMEOUT).release()
        box.receive(TIMEOUT).retry()
        (letter,) = box.receive_many(timeout=TIMEOUT)
        assert letter.deliveries == 2
    assert list(watch) == list(box) == []


def test_letters_that_are_held_ahead_go_back_unseen(ticket, peer, name):
    def read_until_some_are_ahead():
        while (letter := box.receive()) and not box._incoming._items:
            letter.ack()
        return letter

    peer.create_mailbox(name, name, ack_timeout=TIMEOUT)
    peer.publish_many([(name, None, b"")] * 2000, wait="received")
    with peer.mailbox(name) as box:
        (letter := read_until_some_are_ahead()).retry()
        again = box.receive()
        assert (again.seq, again.deliveries) == (letter.seq, 2)
        again.ack()
        (letter := read_until_some_are_ahead()).ack()
        wait_until(lambda: box.status().in_flight == 0)  # as the program has stopped reading
        after = box.receive()
        assert (after.seq, after.deliveries) == (letter.seq + 1, 1)
        after.ack()
    with ringway.sync.open_peer(ticket) as other:
        box = other.mailbox(name).open()  # and is left open
        (letter := read_until_some_are_ahead()).ack()
    with pytest.raises(Unavailable, match="closed"):
        box.receive()
    with peer.mailbox(name) as box:
        after = box.receive()
        assert (after.seq, after.deliveries) == (letter.seq + 1, 1)


def test_ctrl_c_ends_a_wait_and_leaves_the_peer_usable(peer, name, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    main = threading.get_ident()
    with peer.subscribe(name) as events, peer.serve(name, str) as service:
        for wait in (events.receive, service.serve_forever):
            with pytest.raises(KeyboardInterrupt):  # noqa: PT012 - it may come at once
                threading.Timer(0.05, signal.pthread_kill, (main, signal.SIGINT)).start()
                wait()
        peer.publish(name, data=b"after")
        assert (events.receive().data, peer.call(name, 1)) == (b"after", "1")


@contextlib.contextmanager
def interrupted_at(moment, handler=lambda: signal.default_int_handler(signal.SIGINT, None)):
    """Runs it where CPython would run a signal's handler: in a call, or as a built-in returns."""
    moments = itertools.count()

    def profile(frame, event, _):
        is_ours = "ringway" in frame.f_globals["__name__"]
        if is_ours and event in ("call", "c_return") and next(moments) == moment:
            handler()

    sys.setprofile(profile)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            yield
    finally:
        sys.setprofile(None)


def test_ctrl_c_at_any_moment_of_a_receive_loses_no_event(peer, name):
    with peer.subscribe(name) as events:
        got = []
        for moment in range(20):
            peer.publish_many([(name, None, b"")] * 4, wait="received")
            with interrupted_at(moment):
                got.append(events.receive())
            with interrupted_at(moment):
                got.append(next(events))
            with interrupted_at(moment):
                got += events.receive_many(timeout=1)
    assert [event.seq for event in (*got, *events)] == list(range(1, 81))


def test_ctrl_c_at_any_moment_of_a_list_leaves_a_prefix_published(peer, name):
    with peer.subscribe(name) as events:
        peer.publish(
            name, {"call": -1, "n": 0}
        )  # so that no later call waits for its advertisement
        for moment in range(100):
            with interrupted_at(moment):
                peer.publish_many([(name, {"call": moment, "n": n}, b"") for n in range(8)])
        peer.flush()
    got = list(events)
    assert [event.seq for event in got] == list(range(1, len(got) + 1))
    calls = itertools.groupby(got, lambda event: event.attributes["call"])
    prefixes = {tuple(event.attributes["n"] for event in call) for _, call in calls}
    assert {(0,), tuple(range(8))} <= prefixes <= {tuple(range(n)) for n in range(9)}


def test_a_signals_handler_can_use_the_peer_in_the_middle_of_any_call(peer, name):
    def handler():
        peer.publish(name, wait="received")

    with peer.subscribe(name) as events:
        got = []
        for moment in range(60):
            with interrupted_at(moment, handler):
                peer.publish(name)
                got.append(events.receive())
        peer.flush()
    published = peer.statistics().events_published
    assert published > 60
    assert [event.seq for event in (*got, *events)] == list(range(1, published + 1))


def test_a_handler_can_close_its_own_service_and_still_reply(ticket, peer, name):
    def serve():
        with (
            ringway.sync.open_peer(ticket) as server,
            server.serve(name, lambda _: service.close() or "stopping") as service,
        ):
            serving.set()
            service.serve_forever()

    serving = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        served = pool.submit(serve)
        assert serving.wait(TIMEOUT)
        assert peer.call(name) == "stopping"
        served.result()


def test_handlers_run_in_threads_and_can_call_the_peer(peer, name):
    together = threading.Barrier(3, timeout=TIMEOUT)

    class Served:
        def meet(self):
            together.wait()
            return peer.stub(name).who()

        def who(self):
            return ringway.sync.current_caller().name

        async def wrong(self):
            pass

    with peer.serve(name, Served()), ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: peer.stub(name).meet(), range(3))) == ["tester"] * 3
        with pytest.raises(RemoteError, match=r"use ringway\.asyncio"):
            peer.stub(name).wrong()
    with pytest.raises(BadInput, match=r"use ringway\.asyncio"):
        peer.serve(name, Served().wrong)


def test_callers_that_hang_up_cannot_pile_up_threads(peer, name):
    began, release = queue.SimpleQueue(), threading.Event()

    def handler(request):
        began.put(request)
        release.wait(TIMEOUT)

    with peer.serve(name, handler, concurrency=1):
        while began.empty():
            with pytest.raises(Unavailable):
                peer.call(name, timeout=0.1)
        with pytest.raises(Unavailable):
            peer.call(name, timeout=0.2)
        threads = began.qsize()
        release.set()
    assert threads == 1


def test_a_merge_function_that_calls_its_peer_gets_an_error_and_not_a_deadlock(peer, name):
    bucket = peer.bucket(name, everywhere=True, merge=lambda _: peer.flush())
    for value in (b"1", b"2"):
        bucket.put("key", value, replacing=None)
    with pytest.raises(BadInput, match="cannot call the peer"):
        bucket.get("key")


def test_closing_from_another_thread_ends_every_wait(ticket, name):
    peer = ringway.sync.open_peer(ticket)
    waits = peer.subscribe(name).open().receive, peer.serve(name, str).open().serve_forever
    with ThreadPoolExecutor(2) as pool:
        waiting = [pool.submit(wait) for wait in waits]
        peer.close()
    assert all(isinstance(each.exception(), Unavailable) for each in waiting)
