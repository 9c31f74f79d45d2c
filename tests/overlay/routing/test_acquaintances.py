"""Which links an idle host keeps."""

import pytest
import trio

from ringway.peer import calls_of, router_of
from ringway_overlay.routing import acquaintances, messages
from tests.overlay.routing.support import SMALL_TABLES, assert_lookups_correct, in_swarm


@pytest.fixture(autouse=True)
def no_link_is_too_cheap_to_close(monkeypatch):
    monkeypatch.setattr(acquaintances, "FEW_LINKS", 0)


def strangers(swarm):
    """Pairs of hosts in which neither has the other as a neighbour."""
    near = {h.id: {each.id for each in router_of(h).geometry.neighbours()} for h in swarm.peers}
    pairs = ((a, b) for a in swarm.peers for b in swarm.peers if a.id < b.id)
    return [(a, b) for a, b in pairs if a.id not in near[b.id] and b.id not in near[a.id]]


def test_links_that_only_joining_needed_are_closed_and_those_of_services_stay():
    @in_swarm(14, "kademlia", **SMALL_TABLES["kademlia"])
    async def scenario(swarm, world):
        def linked():
            return [(a, b) for a, b in strangers(swarm) if calls_of(a).is_linked(b.id)]

        (a, b), *others = linked()
        for caller, callee in ((a, b), (b, a)):
            await router_of(caller).call(router_of(callee).geometry.me, messages.HOSTS, None)
        await trio.sleep(90)
        assert (a, b) in linked()
        assert len(linked()) < len(others) / 2
        await assert_lookups_correct(swarm, 10)


def test_a_host_is_not_dialled_again_only_to_be_measured():
    @in_swarm(14, "kademlia", **SMALL_TABLES["kademlia"])
    async def scenario(swarm, world):
        a, b = next((a, b) for a, b in strangers(swarm) if not calls_of(a).is_linked(b.id))
        measured = await router_of(a).measure(router_of(b).geometry.me)
        with trio.fail_after(300):
            while calls_of(a).is_linked(b.id):  # noqa: ASYNC110
                await trio.sleep(1)
        assert await router_of(a).measure(router_of(b).geometry.me) == measured
        assert not calls_of(a).is_linked(b.id)
