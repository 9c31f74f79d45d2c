"""What the core does in particular situations, most of which other libraries have got wrong."""

import pytest

from ringway.raft.core import ChangeRefused, Configuration, NotLeader, Role
from ringway.raft.core.log import ENTRY_OVERHEAD
from ringway.raft.core.member import FIRST_ELECTION_TICKS, STALL_TICKS, TRANSFER_TICKS
from ringway.raft.core.messages import AppendEntries, InstallSnapshot, RaftMessage
from ringway.raft.core.replication import RESEND_TICKS, FlowControl
from ringway_overlay.packing import pack, unpack
from tests.seeds import shifted

from .group import Group


def settled(size, **options):
    """An idle group, its leader, and the other members."""
    group = Group(size, shifted(), **options)
    assert group.run()
    return group, group.leader, *(each for each in group if each is not group.leader)


def ids(*members):
    return tuple(each.id for each in members)


def deliver_once(group):
    messages, group.network = group.network, []
    for message in messages:
        group.deliver(*message)
    return [message for *_, message in messages]


@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_an_idle_group_sends_and_writes_nothing_however_long_it_is_ticked(size):
    group, leader, *_ = settled(size)
    index = group.propose(leader)
    assert group.run()
    assert {each.disk.applied for each in group} == {index}
    for member in list(group) * 500:
        group.tick(member)
    assert (group.network, group.leader) == ([], leader)
    assert not any(each.write for each in group)


def test_a_group_of_one_commits_only_after_its_sync():
    group, leader = settled(1)
    index = group.propose(leader)
    assert leader.core.commit < index
    group.sync(leader)
    assert leader.core.commit == index


def test_a_leader_sends_before_its_own_sync_and_commits_without_it():
    group, leader, *_ = settled(3)
    index = group.propose(leader)
    group.flow_freely(stalled=[leader])
    assert leader.core.commit == index > leader.core.log.saved


def test_commands_that_wait_together_share_a_write_and_an_append():
    group, leader, *followers = settled(3)
    for _ in range(100):
        leader.core.propose(b"x")
    group.pump(leader)
    assert len(leader.write.entries) == 100
    assert [len(each.entries) for each in deliver_once(group)] == [100, 100]
    for follower in followers:
        group.sync(follower)
    assert len(deliver_once(group)) == 2


def with_a_standby():
    group, leader, quick, standby = settled(3)
    group.propose(leader)
    group.flow_freely(stalled=[standby])
    group.flow_freely()
    return group, leader, quick, standby


def test_a_voter_that_answered_late_gets_its_entries_in_one_append_at_the_next_tick():
    group, leader, _, standby = with_a_standby()
    had = standby.core.log.last_index
    for _ in range(5):
        index = group.propose(leader)
        group.flow_freely()
    assert (leader.core.commit, standby.core.log.last_index) == (index, had)
    group.tick(leader)
    assert sorted(len(each.entries) for each in deliver_once(group)) == [0, 5]


@pytest.mark.parametrize("is_noticed", [True, False])
def test_a_standby_takes_the_place_of_a_voter_that_fails_within_a_tick(is_noticed):
    group, leader, quick, _ = with_a_standby()
    group.isolate([quick], noticed=is_noticed)
    group.propose(leader)
    if not is_noticed:
        group.tick(leader)
    for _ in range(3):
        group.flow_freely()
        assert leader.core.commit == leader.core.log.last_index
        group.propose(leader)


def test_a_leader_sends_ahead_as_far_as_its_window_and_no_further():
    size = ENTRY_OVERHEAD + 100
    group, leader, _ = settled(2, flow=FlowControl(batch_bytes=2 * size, window_bytes=6 * size))
    for _ in range(20):
        last = leader.core.propose(bytes(100))
    group.pump(leader)
    assert [len(message.entries) for *_, message in group.network] == [2, 2, 2]
    group.flow_freely()
    assert leader.core.commit == last


def test_reads_that_wait_together_share_a_round_which_no_disk_holds_up():
    group, leader, *_ = settled(3)
    group.propose(leader)
    deliver_once(group)
    for _ in range(50):
        leader.core.read(0)
    group.pump(leader)
    assert len(deliver_once(group)) == len(deliver_once(group)) == 2
    assert group.reads_answered == 50


def test_answers_from_before_a_pause_confirm_no_later_read():
    group, old, *others = settled(3)
    group.read(old)
    deliver_once(group)
    late, group.network = group.network, []
    group.isolate([old], noticed=False)
    for member in others:
        member.core.on_link(old.id, is_up=False)
    group.run(ticks=STALL_TICKS - 1)
    assert group.leader is not old
    group.read(old)
    for sender, _, message in late:
        old.core.step(sender, message)
    group.pump(old)
    assert group.reads_answered == 1


def test_an_idle_group_wakes_when_its_leader_is_cut_off_and_the_leader_steps_down_at_once():
    group, old, *_ = settled(5)
    group.isolate([old])
    assert old.core.role is Role.FOLLOWER
    with pytest.raises(NotLeader):
        old.core.propose(b"x")
    assert group.run(ticks=60)
    assert group.propose(group.leader)


def test_a_member_that_alone_has_lost_the_leader_disturbs_nobody():
    group, leader, doubter, _ = settled(3)
    term = leader.core.term
    group.cut.add(frozenset(ids(leader, doubter)))
    group.set_link(leader, doubter, is_up=False)
    group.run(ticks=500)
    group.heal_link(leader, doubter)
    assert group.run()
    assert (group.leader, doubter.core.leader, doubter.core.term) == (leader, leader.id, term)


def test_a_transfer_waits_for_the_successor_and_needs_no_tick():
    group, old, successor, _ = settled(3)
    index = group.propose(old)
    old.core.transfer(successor.id)
    assert group.propose(old) is None
    group.flow_freely()
    assert (group.leader, successor.core.commit) == (successor, index + 1)


def test_a_transfer_to_a_silent_member_is_given_up():
    group, leader, successor, _ = settled(3)
    group.isolate([successor], noticed=False)
    group.propose(leader)
    leader.core.transfer(successor.id)
    group.run(ticks=TRANSFER_TICKS)
    assert group.propose(leader)


def test_a_long_conflicting_log_is_mended_after_one_mismatch():
    group, old, *_ = settled(3)
    group.isolate([old], noticed=False)
    for _ in range(200):
        group.propose(old)
    group.flow_freely()
    group.isolate([old])
    assert group.run()
    for _ in range(150):
        group.propose(group.leader)
    group.leader.core.transfer(next(m.id for m in group if m not in (old, group.leader)))
    assert group.run()
    group.heal_link(group.leader, old)
    sent = []
    while group.network:
        sent += deliver_once(group)
        group.sync(old)
    assert sum(isinstance(each, AppendEntries) for each in sent) == 3
    assert old.core.log.last_term == group.leader.core.term


def test_a_wiped_member_returns_as_a_learner_by_snapshot_and_votes_only_once_it_has_caught_up():
    group, leader, other, wiped = settled(3)
    group.propose(leader)
    assert group.run()
    group.compact(leader)
    group.destroy(wiped)
    new, voters = group.add(), ids(leader, other, wiped)
    assert group.reconfigure(leader, voters, ids(new))
    group.flow_freely(stalled=[new])
    with pytest.raises(ChangeRefused, match="catch up"):
        leader.core.reconfigure(Configuration((*voters, new.id)))
    assert group.run()
    assert new.disk.checkpoint.index > 1
    for voters in ids(leader, other, wiped, new), ids(leader, other, new):
        assert group.reconfigure(leader, voters)
        assert group.run()
    group.destroy(leader)
    assert group.run()
    assert group.propose(group.leader)


def test_a_late_snapshot_discards_no_entry_that_was_acknowledged():
    group, leader, follower = settled(2)
    first, last = group.propose(leader), group.propose(leader)
    group.flow_freely(stalled=[leader])
    snapshot = InstallSnapshot(leader.core.term, leader.core.log.checkpoint_at(first))
    group.deliver(leader.id, follower.id, snapshot)
    assert (follower.core.commit, follower.core.log.last_index) == (first, last)


def test_a_leader_is_elected_after_a_crash_in_the_middle_of_a_promotion():
    group, leader, voter = settled(2)
    learner = group.add()
    assert group.reconfigure(leader, ids(leader, voter), ids(learner))
    assert group.run()
    group.isolate([learner], noticed=False)
    assert group.reconfigure(leader, ids(leader, voter, learner))
    group.flow_freely()
    group.destroy(leader)
    group.heal()
    assert learner.id in learner.core.log.configuration.learners
    assert group.run()
    assert group.leader is voter


def test_no_change_leads_to_voters_that_have_no_live_majority():
    group, leader, live, dead = settled(3)
    group.destroy(dead)
    with pytest.raises(ChangeRefused, match="out of reach"):
        leader.core.reconfigure(Configuration(ids(leader, dead)))
    assert group.reconfigure(leader, ids(leader, live))


def test_a_member_whose_host_is_back_counts_for_a_change_only_once_it_has_answered():
    group, leader, _, wiped = settled(3)
    group.destroy(wiped)
    leader.core.on_link(wiped.id, is_up=True)
    with pytest.raises(ChangeRefused, match="out of reach"):
        leader.core.reconfigure(Configuration(ids(leader, wiped)))


def test_a_change_waits_for_the_last_one_and_for_a_commit_in_the_leaders_term():
    group, old, new, *others = settled(5)
    old.core.transfer(new.id)
    group.pump(old)
    while new.core.role is not Role.LEADER:
        for member in group:
            group.sync(member)
        deliver_once(group)
    for voters in ids(new, *others), ids(new, *others[1:]):
        with pytest.raises(ChangeRefused, match="not committed"):
            new.core.reconfigure(Configuration(voters))
        group.flow_freely()
        assert group.reconfigure(new, voters)


def test_a_leader_that_removes_itself_hands_over_even_after_a_crash():
    group, old, other = settled(2)
    group.isolate([other], noticed=False)
    assert group.reconfigure(old, ids(other))
    group.flow_freely()
    group.restart(old)
    group.heal()
    assert group.run()
    assert (group.leader, other.core.log.configuration.members) == (other, ids(other))


def test_a_change_of_members_is_sent_without_the_members_that_stay():
    group, leader, *_ = settled(15)
    voters, learner = leader.core.log.configuration.voters, group.add()
    group.reconfigure(leader, voters, ids(learner))
    (delta,) = group.network[0][2].deltas
    assert (delta.voters, delta.learners) == (tuple(range(15)), ids(learner))
    assert group.run()
    assert {each.core.log.configuration for each in group} == {Configuration(voters, ids(learner))}


def test_a_late_change_of_members_builds_on_one_that_the_follower_has_compacted():
    group, leader, follower, _ = settled(3)
    voters, first, second = leader.core.log.configuration.voters, group.add(), group.add()
    progress, before = leader.core._followers[follower.id], leader.core.log.last_index
    group.reconfigure(leader, voters[::-1], ids(first))
    assert group.run()
    group.compact(follower)
    progress.sent = before
    group.reconfigure(leader, voters, ids(second, first))
    assert [len(each.deltas) for each in deliver_once(group)].count(2) == 1
    assert follower.core.log.configuration == Configuration(voters, ids(second, first))


def test_an_unanswered_append_is_followed_up_only_after_a_wait():
    group, leader, *others = settled(3)
    index = group.propose(leader)
    group.network.clear()
    for _ in range(RESEND_TICKS - 1):
        group.tick(leader)
    assert not group.network
    assert group.run()
    assert {each.disk.applied for each in others} == {index}


@pytest.mark.parametrize("behind", [0, 6])
def test_the_voters_of_a_large_group_campaign_in_turn_and_soon_pass_over_short_logs(behind):
    group, leader, *others = settled(15)
    group.isolate(others[:behind], noticed=False)
    group.propose(leader)
    group.flow_freely()
    group.cut.clear()
    group.destroy(leader)
    assert [each.core.awaits_its_turn for each in others] == [False] + [True] * 13
    group.run(2 * FIRST_ELECTION_TICKS + behind + 1)
    assert group.leader is others[behind]
    assert group.leader.core.term == leader.core.term + 1


def test_every_message_survives_the_wire():
    group, leader, *_ = settled(3)
    group.reconfigure(leader, leader.core.log.configuration.voters, ids(group.add()))
    group.propose(leader)
    group.compact(leader)
    leader.core.transfer(group.leader.core.log.configuration.voters[leader.id == b"0"])
    kinds = set()
    while group.network or any(each.write for each in group):
        for message in deliver_once(group):
            assert unpack(pack(message), RaftMessage) == message
            kinds.add(type(message))
        for member in group:
            group.sync(member)
    assert kinds == set(RaftMessage.__args__)
