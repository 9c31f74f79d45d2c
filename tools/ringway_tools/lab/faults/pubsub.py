"""The workload of pub/sub."""

import functools

import trio

from ringway import Peer
from ringway.testing import Deliveries
from ringway_overlay.tasks import open_nursery
from ringway_tools.lab.nemesis.run import NemesisTest
from ringway_tools.rows import Row

_ON_HOSTS = (("jobs.>", None), ("jobs.*", "size >= 5"), ("jobs.a", None))
_ON_A_CLIENT = ("jobs.*", "size < 8")
_RETRY_INTERVAL = 0.5


class PubsubWorkload:
    """Hosts and clients subscribe to the events that the mailbox workload publishes."""

    def __init__(self, test: NemesisTest, deliveries: Deliveries) -> None:
        self.peers = [
            *test.random.sample(test.nodes.hosts, len(_ON_HOSTS)),
            test.nodes.clients[-1],
        ]
        self._test = test
        self._deliveries = deliveries
        self._reading: set[Peer] = set()
        test.recovered["subscribing"] = lambda: len(self._reading) == len(self.peers)
        test.anomalies.on_outage.append(deliveries.outage)
        test.anomalies.on_disturbance.append(deliveries.disturbance)

    async def setup(self) -> None:
        for peer, interest in zip(self.peers, [*_ON_HOSTS, _ON_A_CLIENT], strict=True):
            read = functools.partial(self._read, *interest)
            self._test.background.start_soon(self._test.nodes.keep_running, peer, read)

    async def run(self) -> None:
        """The mailbox workload's publishers make the operations."""

    async def final(self) -> None:
        """The final events also come from the mailbox workload's publishers."""

    def check(self) -> tuple[int, Row]:
        verdict = self._deliveries.verdict()
        self._test.checker.note_all(verdict.faults)
        return 0, {"delivered": verdict.delivered}

    async def _read(self, pattern: str, where: str | None, peer: Peer) -> None:
        try:
            async with open_nursery() as nursery:
                with self._test.checker.attempt("subscribing"):
                    await nursery.start(self._deliveries.read, peer, pattern, where)
                    self._reading.add(peer)
        finally:
            self._reading.discard(peer)
        await trio.sleep(_RETRY_INTERVAL)
