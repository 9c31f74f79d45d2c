"""Where and when the nemesis strikes a Raft group.

A group's critical moments are brief, and come only after some other fault. So an aim first provokes
a moment, and then strikes in the instant when it comes.
"""

import contextlib
from collections import Counter

import trio

from ringway import Id, Peer
from ringway.testing import SimulatedWorld
from ringway_overlay.tasks import open_nursery
from ringway_tools.lab.nemesis.faults import RESTART_DURATION
from ringway_tools.lab.nemesis.run import NemesisTest
from ringway_tools.lab.raft.monitor import CriticalMoment, GroupMonitor

_PROVOCATIONS = {
    CriticalMoment.VOTED: ("flap", "restart"),
    CriticalMoment.ELECTED: ("flap", "restart"),
    CriticalMoment.FIRST_COMMIT: ("flap", "leave"),
    CriticalMoment.LEARNER: ("wipe", "retire"),
    CriticalMoment.RECONFIGURING: ("wipe", "retire"),
}
_QUIET_CHANCE = 0.4  # that a fault strikes a leader with no provocation
_FOLLOWER_CHANCE = 0.25  # that it strikes another member than the one at which the moment came
_MOMENT_TIMEOUT = 10.0  # it outlasts an election after several that have failed
_SENDING_TIME = 0.001  # for a message that has been handed over to leave its host
_DEPOSITIONS = 6  # in one fault
_LAG_DURATION = (2.0, 5.0)  # for some writes to be made meanwhile
_STALE_MAJORITY_DURATION = (4.0, 10.0)  # for an election, if there wrongly can be one


class GroupTargets:
    """Aims faults, and adds two that follow the hardest schedules in Raft's literature."""

    def __init__(
        self, test: NemesisTest, world: SimulatedWorld, monitor: GroupMonitor, favourite: str
    ) -> None:
        """Half of the faults are aimed at the `favourite` group."""
        self.hits = Counter[str]()  # the faults that struck at each kind of moment
        self._test, self._world, self._monitor, self._favourite = test, world, monitor, favourite
        self._random, self._nemesis = test.random, test.nemesis
        test.nemesis.spared = 0
        test.nemesis.kinds |= {"depose": self._depose, "stale-majority": self._leave_stale_majority}

    async def aim(self, kind: str) -> list[Peer]:
        """A group's members: first the one to strike, and then its leader."""
        random, first = self._random, None
        group = random.choice([self._favourite, random.choice(self._monitor.groups)])
        if kind not in ("depose", "stale-majority") and random.random() > _QUIET_CHANCE:
            moment = random.choice(list(CriticalMoment))
            self._test.background.start_soon(self._provoke, moment, group)
            first = await self._wait_for(moment, group, is_heard=random.choice([False, True]))
        members = self._members(group)
        if members and random.random() < _FOLLOWER_CHANCE:
            first = members[-1]
        return [*dict.fromkeys([first, *members])] if first else members

    def _members(self, group: str) -> list[Peer]:
        members = self._monitor.members(group)
        shuffled = self._random.sample(members, len(members))
        return [*dict.fromkeys(self._monitor.leaders(group) + shuffled)]

    async def _provoke(self, moment: CriticalMoment, group: str) -> None:
        if self._test.nodes.hosts:
            kind = self._random.choice(_PROVOCATIONS[moment])
            await self._nemesis.strike(kind, self._members(group))

    async def _wait_for(self, moment: CriticalMoment, group: str, *, is_heard: bool) -> Peer | None:
        """The host at which the moment comes. Unless it `is_heard`, what it then sends is lost."""
        found, came = list[Peer](), trio.Event()

        def on_moment(which: CriticalMoment, name: str, host: Id) -> None:
            if (which, name) == (moment, group) and not found:
                found.extend(each for each in self._test.nodes.hosts if each.id == host)
                came.set()

        def is_lost(_: bytes, source: tuple[str, int], __: tuple[str, int]) -> bool:
            return not is_heard and any(self._test.swarm.site(h).ip == source[0] for h in found)

        self._monitor.on_moment.append(on_moment)
        self._world.taps.append(is_lost)
        with trio.move_on_after(_MOMENT_TIMEOUT):
            await came.wait()
            if is_heard:
                await trio.sleep(_SENDING_TIME)
        self._monitor.on_moment.remove(on_moment)
        self._world.taps.remove(is_lost)
        self.hits[moment.value] += len(found)
        return next(iter(found), None)

    async def _depose(self, _: list[Peer]) -> None:
        """Cut off leader after leader, each with entries of its own, and let the last one back.

        That is the way to figure 3.7 of Ongaro's dissertation.
        """
        group = self._favourite
        leader = next(iter(self._monitor.leaders(group)), None)
        for _round in range(_DEPOSITIONS):
            with self._nemesis.cutting_off([leader]) if leader else contextlib.nullcontext():
                moment = self._random.choice([CriticalMoment.ELECTED, CriticalMoment.FIRST_COMMIT])
                if not (leader := await self._wait_for(moment, group, is_heard=False)):
                    break

    async def _leave_stale_majority(self, aimed: list[Peer]) -> None:
        """A minority falls behind. Then it is left with one host that had the latest writes, and
        has lost its disk."""
        nemesis, middle = self._nemesis, len(aimed) // 2

        async def wipe(host: Peer) -> None:
            if self._test.nodes.is_up(host):
                await nemesis.take_down([host], RESTART_DURATION, wipe=True)

        if not aimed:
            return
        with nemesis.cutting_off(aimed[middle + 1 :]):
            await nemesis.last(_LAG_DURATION)
        async with open_nursery() as nursery:  # the wiped host may need the others, to join
            with nemesis.cutting_off(aimed[:middle]):
                nursery.start_soon(wipe, aimed[middle])
                await nemesis.last(_STALE_MAJORITY_DURATION)
