"""A directory of plain words, beside pub/sub's: two leases meet if their first letters agree."""

import contextlib
import dataclasses

from ringway.directory import Directory, DirectoryServer, LeaseKind, LeasePolicy
from ringway_overlay.access import MEMBER
from ringway_overlay.tasks import open_background

OFFERS, WANTS = LeaseKind("offer", right=MEMBER), LeaseKind("want", right=MEMBER)


class Words:
    def __init__(self, nursery):
        self.comparisons = 0
        self._nursery = nursery

    def hold(self, host):
        def meet(one, other):
            self.comparisons += 1
            return one[0] == other[0]

        holder = DirectoryServer(host._context)
        holder.serve_pair(OFFERS, WANTS, LeasePolicy(lambda _, __, word: word, meet))

    def directory(self, peer):
        return Directory(dataclasses.replace(peer._context, nursery=self._nursery))

    async def lease(self, peer, kind, word, slots=(0,)):
        lease = self.directory(peer).lease(kind, slots, word.encode(), lambda: None)
        await lease.wait_until_stored()
        return lease


@contextlib.asynccontextmanager
async def open_words(swarm):
    async with open_background() as nursery:
        words = Words(nursery)
        for host in swarm.peers:
            words.hold(host)
        yield words
