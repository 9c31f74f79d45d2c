"""The checker of mailboxes finds each kind of fault, in a mailbox that does as it is told."""

from collections import Counter, deque
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
import trio
from msgspec.structs import replace

from ringway import Letter
from ringway.testing import Mail, simulate
from ringway_overlay.identity import Id
from tests.seeds import shifted


class Puppet:
    """A peer and its one mailbox, which delivers whatever is put in `queue`."""

    id = Id.of(b"puppet")

    def __init__(self):
        self.letters, self.queue, self.backlog = [], deque(), 0
        self.wait = 0  # for each letter

    async def create_mailbox(self, *_):
        pass

    async def publish(self, subject, attributes, data, **_):
        fields = subject, attributes, data, self.id, "puppet", len(self.letters)
        self.letters.append(
            Letter(
                *fields,
                deliveries=1,
                reason=None,
                _place=None,
                _reader=Mock(yield_budget=AsyncMock()),
            )
        )

    async def flush(self):
        await trio.sleep(0.1)

    def mailbox(self, _, dead=False):
        return self

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    async def receive(self):
        await trio.sleep(self.wait)
        return self.queue.popleft()

    async def requeue(self):
        return 1

    async def status(self):
        return SimpleNamespace(backlog=self.backlog)


class Scene:
    """Events 0 and 1 are owed, 2 does not match, and 3 was not flushed."""

    def __init__(self):
        self.mail, self.peer, self.counts = Mail(), Puppet(), Counter()

    async def begin(self):
        await self.mail.create(self.peer, "m", "t.>", "n <> 2")
        for n in range(4):
            await self.mail.publish(self.peer, "t.x", {"n": n})
            if n == 2:
                await self.mail.flush(self.peer)

    async def read(self, *numbers, then="ack", dead=False, after=None, **changes):
        async with self.mail.reading(self.peer, "m", dead=dead) as box:
            for n in numbers:
                self.counts[n] += 1
                fields = {"deliveries": self.counts[n]} | changes
                self.peer.queue.append(replace(self.peer.letters[n], **fields))
                arrival = await box.receive()
                if then:
                    await getattr(box, then)(arrival, *[after] * bool(after))


def faults_of(play, **options):
    async def main(_):
        await (scene := Scene()).begin()
        await play(scene)
        await scene.mail.status(scene.peer, "m")
        return [fault.kind for fault in scene.mail.audit(**options).faults]

    return simulate(main, seed=shifted(1))


@pytest.mark.parametrize(
    ("numbers", "faults"),
    [
        ((0, 1), []),
        ((0, 1, 3), []),
        ((1,), ["lost"]),
        ((0, 1, 2), ["unwanted"]),
        ((1, 0), ["out_of_order"]),
        ((0, 1, 0), ["repeated"]),
    ],
)
def test_with_no_faults_each_owed_event_comes_once_and_in_order(numbers, faults):
    assert faults_of(lambda scene: scene.read(*numbers), faultless=True) == faults


def test_under_faults_an_event_may_come_again():
    assert faults_of(lambda scene: scene.read(0, 1, 0)) == []


def test_but_not_as_a_first_delivery_again():
    assert faults_of(lambda scene: scene.read(0, 1, 0, deliveries=1)) == ["doubled"]


def test_an_event_that_was_delivered_but_never_acknowledged_is_lost():
    assert faults_of(lambda scene: scene.read(0, 1, then=None)) == ["lost", "lost"]


def test_an_event_may_be_retried_and_end_in_the_dead_letters():
    async def play(scene):
        await scene.read(0, 0, then="retry")
        await scene.read(1)
        await scene.read(0, dead=True)

    assert faults_of(play, faultless=True) == []


@pytest.mark.parametrize("changes", [{"data": b"made up!"}, {"attributes": {"n": 9}}])
def test_an_event_that_nobody_published_is_unwanted(changes):
    async def play(scene):
        await scene.read(0, 1)
        await scene.read(3, **changes)

    assert faults_of(play) == ["unwanted"]


def test_readers_that_share_a_mailbox_are_held_to_no_order():
    async def play(scene):
        async with scene.mail.reading(scene.peer, "m"):
            await scene.read(1, 0)

    assert faults_of(play) == []


@pytest.mark.parametrize("dead", [False, True])
def test_no_fault_excuses_an_event_that_comes_after_its_acknowledgement_was_flushed(dead):
    async def play(scene):
        with scene.mail.disturbance():
            await scene.read(0, 1)
            await trio.sleep(5)
            await scene.read(0, dead=dead)

    assert faults_of(play) == ["revived"]


def test_nor_may_it_come_to_a_reader_that_was_already_waiting():
    async def play(scene):
        await scene.read(0, 1)
        scene.peer.wait = 10
        await scene.read(0)

    assert faults_of(play) == ["revived"]


@pytest.mark.parametrize(("wait", "faults"), [(4, ["early"]), (5, [])])
def test_a_letter_must_wait_out_its_delay(wait, faults):
    async def play(scene):
        await scene.mail.publish(scene.peer, "t.x", {"n": 4}, delay=5)
        await trio.sleep(wait)
        await scene.read(0, 1, 4)

    assert faults_of(play) == faults


def test_and_that_of_a_retry_which_has_counted():
    async def play(scene):
        await scene.read(0, then="retry", after=5)
        await scene.read(0, reason="retry 0")
        await scene.read(1)

    assert faults_of(play) == ["early"]


@pytest.mark.parametrize(("numbers", "faults"), [((5,), []), ((), ["lost"]), ((4, 5), ["doubled"])])
def test_events_with_one_id_count_as_one(numbers, faults):
    async def play(scene):
        await scene.mail.publish(scene.peer, "t.x", {"n": 4}, id="x", wait="stored")
        await scene.mail.publish(scene.peer, "t.x", {"n": 4}, id="x")
        await scene.read(0, 1, *numbers)

    assert faults_of(play) == faults


def test_a_requeue_starts_the_count_again_once():
    async def play(scene):
        await scene.read(0, then="retry")
        await scene.mail.requeue(scene.peer, "m")
        await scene.read(0, 0, 1, deliveries=1)

    assert faults_of(play) == ["doubled"]


def test_the_backlog_must_end_at_nothing():
    async def play(scene):
        await scene.read(0, 1)
        scene.peer.backlog = 1

    assert faults_of(play) == ["undrained"]
