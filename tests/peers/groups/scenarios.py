"""What the scenarios of process groups share."""

import contextlib

import trio

from ringway import Error, Message, View
from ringway.testing import VirtualSynchrony
from ringway_overlay.tasks import open_background


class Program:
    """A task in a peer's process, which stays in a group and keeps receiving."""

    def __init__(self, peer, block):
        self.peer, self.items, self.error = peer, [], None
        self.joined, self.ended = trio.Event(), trio.Event()
        self._block, self._scope = block, trio.CancelScope()

    @property
    def values(self):
        return [item.value for item in self.items if isinstance(item, Message)]

    @property
    def views(self):
        return [item for item in self.items if isinstance(item, View)]

    async def leave(self):
        self._scope.cancel()
        await self.ended.wait()

    async def run(self, _peer):
        try:
            async with self._block(lambda: self.values) as self.group:
                self.joined.set()
                with self._scope:
                    while True:
                        self.items.append(await self.group.receive())
        except Error as error:
            self.error = error
        finally:
            self.joined.set()
            self.ended.set()


@contextlib.asynccontextmanager
async def open_programs(swarm, **options):
    """Gives a function that has peers join one by one. At the end, the history must be sound."""
    history = VirtualSynchrony()

    async def join(*peers):
        programs = []
        for peer in peers:
            block = lambda state, peer=peer: history.member(peer, "g", state=state, **options)  # noqa: E731
            programs.append(program := Program(peer, block))
            nursery.start_soon(swarm.run, peer, program.run)
            await program.joined.wait()
        await trio.sleep(1)
        return programs

    async with open_background() as nursery:
        yield join
        await trio.sleep(2)
        assert history.faults(settled=True) == []


def ids(*programs):
    return tuple(each.peer.id for each in programs)


async def until(condition):
    began = trio.current_time()
    while not condition():  # noqa: ASYNC110
        await trio.sleep(0.05)
    return trio.current_time() - began


async def next_message(group):
    while not isinstance(item := await group.receive(), Message):
        pass
    return item
