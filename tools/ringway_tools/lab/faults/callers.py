"""The part of remote calls in an ordeal: any peer calls, and two hosts and a client serve."""

import functools

import trio

from ringway import Peer, Unavailable
from ringway.testing import Executions
from ringway_tools.lab.calls import NAMES, serve
from ringway_tools.lab.ordeal.scene import Scene, at_once
from ringway_tools.rows import Row

_SERVING_HOSTS = 2
_CALLERS = 4
_MEAN_PAUSE = 0.7
_MOVING = 0.1  # the chance of it, before each call
_TIMEOUT = 100.0
_PAUSE = 0.5


class Callers:
    def __init__(self, scene: Scene) -> None:
        self.servers = [
            *scene.random.sample(scene.cast.hosts, _SERVING_HOSTS),
            scene.cast.clients[-2],
        ]
        self._scene = scene
        self._executions = Executions()
        self._succeeded = 0
        scene.cast.on_crash.append(self._executions.stopped)
        scene.excuses.on_outage.append(self._executions.outage)

    async def start(self) -> None:
        for peer in self.servers:
            self._scene.background.start_soon(self._scene.cast.keep_running, peer, self._serve)

    async def play(self) -> None:
        await at_once([self._keep_calling] * _CALLERS)
        self._succeeded = sum(call.succeeded for call in self._executions.calls)

    async def finish(self) -> None:
        async def call(name: str) -> None:
            if not await self._executions.call(scene.cast.clients[0], name, timeout=_TIMEOUT):
                scene.referee.note("unavailable", f"the last call to {name}")

        scene = self._scene
        await at_once(functools.partial(call, name) for name in NAMES)

    def judge(self) -> tuple[int, Row]:
        self._scene.referee.note_all(self._executions.faults())
        return self._succeeded, {"calls": len(self._executions.calls)}

    async def _serve(self, peer: Peer) -> None:
        try:
            await serve(self._executions, self._scene.random, peer)
        except Unavailable:
            await trio.sleep(_PAUSE)

    async def _keep_calling(self) -> None:
        scene, random = self._scene, self._scene.random
        peer = await scene.cast.anyone(random)
        while scene.agenda.take():
            if random.random() < _MOVING or not scene.cast.is_up(peer):
                peer = await scene.cast.anyone(random)
            call = functools.partial(
                self._executions.call, name=random.choice(NAMES), timeout=_TIMEOUT
            )
            with scene.referee.attempt("a call"):
                await scene.swarm.run(peer, call)
            await scene.agenda.rest(_MEAN_PAUSE)
