"""A directory of plain words, beside pub/sub's: two leases meet if their first letters agree."""

import contextlib

from ringway.directory import Directory, Holder, Side, Terms
from ringway.inspection import Internals
from ringway_overlay.access import MEMBER
from ringway_overlay.world import open_background

OFFERS, WANTS = Side("offer", right=MEMBER), Side("want", right=MEMBER)


class Words:
    def __init__(self, nursery):
        self.comparisons = 0
        self._nursery = nursery

    def hold(self, host):
        def meet(one, other):
            self.comparisons += 1
            return one[0] == other[0]

        holder = Holder(Internals(host).rpc, Internals(host).router, Internals(host).trust)
        holder.keep_pair(OFFERS, WANTS, Terms(lambda _, __, word: word, meet))

    def directory(self, peer):
        return Directory(Internals(peer).rpc, peer._router, peer._endpoint.world, self._nursery)

    async def lease(self, peer, side, word, places=(0,)):
        lease = self.directory(peer).lease(side, places, word.encode(), lambda: None)
        await lease.wait_until_stored()
        return lease


@contextlib.asynccontextmanager
async def open_words(swarm):
    async with open_background() as nursery:
        words = Words(nursery)
        for host in swarm.peers:
            words.hold(host)
        yield words
