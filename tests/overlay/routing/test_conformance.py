import pytest
import trio

from ringway.inspection import Internals
from ringway.testing import check_geometry
from ringway_overlay.routing.chord import Chord
from tests.overlay.routing.support import SMALL_TABLES, in_swarm


def test_every_geometry_conforms(overlay):
    check_geometry(overlay, examples=5)


def test_every_geometry_conforms_where_no_table_holds_every_host(overlay):
    check_geometry(overlay, examples=8, **SMALL_TABLES.get(overlay, {"dimensions": 2}))


class Greedy(Chord):
    def next_hops(self, key, previous, dead):
        return iter(())


class Deaf(Chord):
    def children(self, scope):
        return iter(())


@pytest.mark.parametrize(("broken", "fault"), [(Greedy, "converged"), (Deaf, "broadcast")])
def test_the_check_catches_a_broken_geometry(broken, fault):
    with pytest.raises(Exception, match=f"{fault}|wrong"):
        check_geometry(broken, examples=3, shrink=False)


def test_a_broadcast_takes_one_message_a_host_and_goes_round_the_dead(overlay):
    @in_swarm(40, overlay)
    async def scenario(swarm, world):
        broadcaster = Internals(swarm.peers[0]).router.broadcaster
        assert await broadcaster.send("topic", b"") == 40
        assert sum(Internals(host).router.broadcaster.sent for host in swarm.peers) == 39
        await swarm.kill(*swarm.peers[1:5])
        assert await broadcaster.send("topic", b"") == 36


def test_old_broadcasts_are_forgotten():
    @in_swarm(3, "chord")
    async def scenario(swarm, world):
        broadcasters = [Internals(host).router.broadcaster for host in swarm.peers]
        for pause in (0, 0, 61):
            await trio.sleep(pause)
            await broadcasters[0].send("topic", b"")
        assert [len(each._seen._added) for each in broadcasters] == [1, 1, 1]


def test_the_first_of_two_hosts_rejoins_after_leaving_in_good_order(overlay):
    @in_swarm(2, overlay)
    async def scenario(swarm, world):
        await swarm.leave(first := swarm.peers[0])
        await trio.sleep(3)
        await swarm.restart(first)
        await swarm.settle(timeout=30)
        assert not swarm.violations()
