"""Faults that are aimed at the members of a process group, whether those are hosts or clients."""

import contextlib

import trio

from ringway import Error, Peer
from ringway.groups import GROUPS_SERVICE, key_of
from ringway.inspection import Internals
from ringway_overlay.tasks import open_nursery
from ringway_tools.lab.groups.workload import NAME, GroupWorkload, Teller
from ringway_tools.lab.nemesis.run import NemesisTest

MEMBER_FAULT_KINDS = ("mid-send", "two-senders", "sequencer", "in-flush", "hang", "isolate")

_DOWN_DURATION = (0.0, 10.0)  # so that a peer is back before its removal, or after it
_SENDING_DURATION = (0.1, 0.5)  # for a member's last messages to reach those that still hear it
_HANG_DURATION = (1.0, 20.0)  # from barely noticed to past a member's lease
_FLUSH_TIMEOUT = 10.0  # it outlasts the detection of a crash
_POLL_INTERVAL = 0.01


class MemberFaults:
    def __init__(self, test: NemesisTest, workload: GroupWorkload) -> None:
        self.struck_in_flush = 0
        self._test, self._workload = test, workload
        self._random, self._nemesis = test.random, test.nemesis
        test.nemesis.spared = 0  # or a network of one host could never be struck
        test.nemesis.kinds |= {
            "mid-send": lambda _: self._crash_in_mid_send(self._any(1)),
            "two-senders": lambda _: self._crash_in_mid_send(self._any(2)),
            "sequencer": lambda _: self._crash_in_mid_send(workload.oldest_first()[:1]),
            "in-flush": self._crash_in_flush,
            "hang": lambda _: self._nemesis.freeze(_peers(self._any(2)), _HANG_DURATION),
            "isolate": self._isolate,
        }

    def _any(self, count: int) -> list[Teller]:
        tellers = self._workload.oldest_first()
        return self._random.sample(tellers, min(count, len(tellers)))

    async def _crash_in_mid_send(self, senders: list[Teller]) -> None:
        """The first is heard by some members only. A second hears it, and then sends to all."""
        if not senders:
            return
        others = [each for each in self._workload.oldest_first() if each not in senders]
        spared = len(senders) == 1 and len(others) > 1  # so that some survivor gets it
        deaf = self._random.sample(others, self._random.randint(0, len(others) - spared))
        with self._nemesis.blocking([senders[0].peer], _peers(deaf)):
            for teller in [*self._random.sample(others, min(2, len(others))), *senders]:
                await self._pay(teller)
                if teller in senders:
                    await self._nemesis.last(_SENDING_DURATION)
        await self._crash(_peers(senders))

    async def _crash_in_flush(self, _: list[Peer]) -> None:
        """One member crashes in mid-send, and another as it has stopped for the flush."""
        async with open_nursery() as nursery:
            nursery.start_soon(self._crash_in_mid_send, self._any(1))
            with trio.move_on_after(_FLUSH_TIMEOUT) as waiting:
                while not (flushing := [*filter(_is_flushing, self._workload.oldest_first())]):  # noqa: ASYNC110
                    await trio.sleep(_POLL_INTERVAL)
            if not waiting.cancelled_caught:
                self.struck_in_flush += 1
                await self._crash([self._random.choice(flushing).peer])

    async def _isolate(self, _: list[Peer]) -> None:
        with self._nemesis.cutting_off(_peers(self._any(2))):
            await self._nemesis.last(_HANG_DURATION)

    async def _pay(self, teller: Teller) -> None:
        peer = teller.peer
        if teller in self._workload.oldest_first() and not self._test.swarm.site(peer).paused:
            with contextlib.suppress(Error):
                await teller.pay()

    async def _crash(self, peers: list[Peer]) -> None:
        await self._nemesis.take_down([*filter(self._test.nodes.is_up, peers)], _DOWN_DURATION)


def _peers(tellers: list[Teller]) -> list[Peer]:
    return [each.peer for each in tellers]


def _is_flushing(teller: Teller) -> bool:
    membership = Internals(teller.peer).service(GROUPS_SERVICE).memberships.get(key_of(NAME))
    return bool(membership and membership.is_admitted and membership.member.multicast.is_stopped)
