from hypothesis import given
from hypothesis import strategies as st

from ringway.pubsub.events import pack_event
from ringway.pubsub.fanout import backlog
from ringway.pubsub.fanout.backlog import Backlog
from ringway.pubsub.log import EventLog
from ringway.pubsub.protocol import Batch, Gap
from ringway_overlay.packing import join, unpack


def record(log, size=0):
    return log.extend(
        [pack_event(log.last_seq + 1, "t", {}, bytes(size))], times=[0], timeouts=[0]
    )[0]


@given(st.lists(st.sampled_from(["publish", "send", "arrive", "ack", "forget", "break"])))
def test_every_event_arrives_once_or_is_counted_in_a_gap(steps):
    log, owed, in_flight, received = EventLog(), Backlog(), [], 0
    owed.accounted = 0
    for step in [*steps, "break", *["send", "arrive", "ack"] * len(steps)]:
        if step == "publish":
            owed.extend([record(log)])
        elif step == "send":
            in_flight += unpack(join(owed.take(25)), Batch)
        elif step == "arrive" and in_flight:
            item = in_flight.pop(0)
            assert item.seq == received + (item.count if isinstance(item, Gap) else 1)
            received = item.seq
        elif step == "ack":
            owed.acknowledge(received)
        elif step == "forget":
            owed.drop_through(log.last_seq - 1)
        elif step == "break":
            in_flight.clear()
            owed.resume(received)
        assert owed.total() == log.last_seq
    assert received == log.last_seq
    assert not owed


def test_a_subscriber_that_never_acknowledges_is_sent_only_a_window():
    log = EventLog()
    owed = Backlog(record(log, 10_000) for _ in range(1000))
    sent = 0
    while items := owed.take(50_000):
        sent += sum(map(len, items))
    assert 0.9 * backlog.WINDOW < sent < backlog.WINDOW + 10_000


def test_gaps_are_not_counted_as_delivered_when_the_log_forgets_ahead_of_them():
    log = EventLog()
    owed = Backlog(record(log) for _ in range(10))
    owed.forfeit(lambda each: each.seq > 5)
    owed.drop_through(2)
    owed.take(1 << 20)
    assert owed.acknowledge(3) + owed.acknowledge(10) == 3
