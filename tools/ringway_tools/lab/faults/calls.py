"""The workload of remote calls."""

import functools

import trio

from ringway import Peer, Unavailable
from ringway.testing import Executions
from ringway_overlay.tasks import concurrently, for_each
from ringway_tools.lab.calls import NAMES, serve
from ringway_tools.lab.nemesis.run import NemesisTest
from ringway_tools.rows import Row

_SERVING_HOSTS = 2
_CALLERS = 4
_MEAN_THINK_TIME = 0.7
_MOVE_CHANCE = 0.1  # that a caller moves to another peer, before each call
_CALL_TIMEOUT = 100.0
_RETRY_INTERVAL = 0.5


class CallWorkload:
    """Any peer calls, and two hosts and a client serve."""

    def __init__(self, test: NemesisTest) -> None:
        self.servers = [
            *test.random.sample(test.nodes.hosts, _SERVING_HOSTS),
            test.nodes.clients[-2],
        ]
        self._test = test
        self._executions = Executions()
        self._succeeded = 0
        test.nodes.on_crash.append(self._executions.stopped)
        test.anomalies.on_outage.append(self._executions.outage)

    async def setup(self) -> None:
        for peer in self.servers:
            self._test.background.start_soon(self._test.nodes.keep_running, peer, self._serve)

    async def run(self) -> None:
        await concurrently([self._keep_calling] * _CALLERS)
        self._succeeded = sum(call.succeeded for call in self._executions.calls)

    async def final(self) -> None:
        async def call(name: str) -> None:
            if not await self._executions.call(test.nodes.clients[0], name, timeout=_CALL_TIMEOUT):
                test.checker.note("unavailable", f"the last call to {name}")

        test = self._test
        await for_each(NAMES, call)

    def check(self) -> tuple[int, Row]:
        self._test.checker.note_all(self._executions.faults())
        return self._succeeded, {"calls": len(self._executions.calls)}

    async def _serve(self, peer: Peer) -> None:
        try:
            await serve(self._executions, self._test.random, peer)
        except Unavailable:
            await trio.sleep(_RETRY_INTERVAL)

    async def _keep_calling(self) -> None:
        test, random = self._test, self._test.random
        peer = await test.nodes.anyone(random)
        while test.generator.take():
            if random.random() < _MOVE_CHANCE or not test.nodes.is_up(peer):
                peer = await test.nodes.anyone(random)
            call = functools.partial(
                self._executions.call, name=random.choice(NAMES), timeout=_CALL_TIMEOUT
            )
            with test.checker.attempt("a call"):
                await test.swarm.run(peer, call)
            await test.generator.think(_MEAN_THINK_TIME)
