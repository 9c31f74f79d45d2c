"""Moves between threads, with a rival's move put in at every point where one can come."""

import itertools
import sys

import pytest

import ringway.sync
from ringway import Missed
from ringway.bridge.lock_free import LockFreeQueue
from ringway.bridge.portal import Portal
from ringway.bridge.receiving import NOTHING, IncomingQueue, OnDemandQueue
from tests.peers.bridge.conftest import TIMEOUT


def with_rival(moment, rival, move):
    """Make the move, with the rival's before one of its lines, or else after it."""
    moments, outcome = itertools.count(), []

    def trace(frame, event, _):
        if frame.f_globals["__name__"].startswith("ringway") and next(moments) == moment:
            outcome.append(rival())
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        result = move()
    finally:
        sys.settrace(before)
    return result, outcome[0] if outcome else rival()


@pytest.mark.parametrize("rival", ["put", "close"])
def test_items_that_race_with_a_close_are_either_taken_or_refused(rival):
    verdicts = set()
    for moment in range(20):
        (queue := LockFreeQueue()).put(["early"])
        moves = [lambda queue=queue: queue.put(["a", "b"]), queue.close]
        if rival == "put":
            taken, accepted = with_rival(moment, *moves)
        else:
            accepted, taken = with_rival(moment, *reversed(moves))
        assert taken == (["early", "a", "b"] if accepted else ["early"])
        assert queue.take() == []
        verdicts.add(accepted)
    assert verdicts == {True, False}


class Filled(IncomingQueue):
    refill = None

    def read(self):
        try:
            return [] if (items := self.take_many(2)) is NOTHING else items
        except Missed as missed:
            return [missed]


@pytest.mark.parametrize("length", range(1, 6))
def test_readers_that_race_get_each_item_once_and_an_error_only_by_itself(length):
    items = [1, 2, Missed(None, 1), 3, 4][:length]
    for moment in range(40):
        (incoming := Filled(Portal()))._add(items)
        reads = [*with_rival(moment, incoming.read, incoming.read), *iter(incoming.read, [])]
        assert sorted(itertools.chain(*reads), key=items.index) == items
        assert all(len(read) == 1 for read in reads if any(type(e) is Missed for e in read))


class Fetched(OnDemandQueue):
    _fetch = None


def test_a_reader_gets_no_item_that_follows_one_which_is_being_given_back():
    for moment in range(40):
        (incoming := Fetched(Portal()))._add([1, 2, 3])
        given_back, taken = with_rival(moment, incoming.take, incoming.clear)
        assert (taken, given_back) in [(1, [2, 3]), (NOTHING, [1, 2, 3])]


def test_the_programs_thread_takes_no_lock_that_ctrl_c_could_leave_held(peer, ticket, name):
    """Whether it is ours or a library's, as Python 3.14 runs handlers just after `with lock`."""
    locks = []

    def profile(frame, event, function):
        if event == "c_call" and "lock" in type(function.__self__).__name__.lower():
            locks.append(f"{frame.f_code.co_qualname} uses {function}")

    peer.create_mailbox(name, name)
    with ringway.sync.open_peer(ticket) as own:
        sys.setprofile(profile)
        try:
            with own.subscribe(name) as events, own.mailbox(name) as box:
                own.publish(name)
                own.publish_many([(name, None, b"")] * 50, wait="received")
                got = [events.receive(TIMEOUT), *events.receive_many()]
                box.receive(TIMEOUT).ack()
        finally:
            sys.setprofile(None)
    assert (len(got), locks) == (51, [])
