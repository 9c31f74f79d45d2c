import weakref

import trio

from ringway_overlay.tasks import ExpiringSet


async def test_a_member_stays_for_its_lifetime_after_it_was_last_added(autojump_clock):
    members = ExpiringSet(10)
    members.add("renewed")
    members.add("left alone")
    await trio.sleep(9)
    members.add("renewed")
    assert "left alone" in members
    assert members.added_within(5) == ["renewed"]
    await trio.sleep(1)
    assert "left alone" not in members
    assert members.added_within(100) == ["renewed"]
    members.discard("renewed")
    assert "renewed" not in members


async def test_a_full_set_forgets_its_oldest_member(autojump_clock):
    members = ExpiringSet(10, capacity=3)
    for member in "abcbad":
        members.add(member)
    assert members.added_within(10) == ["b", "a", "d"]


async def test_adding_frees_the_members_that_have_expired(autojump_clock):
    class Member:
        pass

    members, member = ExpiringSet(10), Member()
    members.add(member)
    member = weakref.ref(member)
    await trio.sleep(10)
    members.add("another")
    assert member() is None
