"""Random schedules of a Raft group. `python -m tests.peers.raft.schedules FIRST COUNT` runs many.

Each schedule draws its own mix of faults, as no one mix finds every bug. It ends with a calm, in
which the group must elect a leader, commit, and become idle.
"""

import sys
from collections import Counter

from ringway.raft.core import Raft, Role
from ringway.raft.core.replication import FlowControl

from .group import Group, require

STEPS = 200
FLOWS = [FlowControl(), FlowControl(batch_bytes=1), FlowControl(batch_bytes=1, window_bytes=1)]


def deliver(group, member):
    """Mostly in order and for a while, or nobody would ever be elected."""
    random, network = group.random, group.network
    for _ in range(random.randint(1, 6)):
        if network:
            at = 0 if random.random() < 0.8 else random.randrange(len(network))
            group.deliver(*(message := network.pop(at)))
            if message[1] in group.members and random.random() < 0.8:
                group.sync(group.members[message[1]])


def lose(group, member):
    if group.network:
        group.network.pop(group.random.randrange(len(group.network)))


def repeat(group, member):
    if group.network:
        group.network.append(group.random.choice(group.network))


def tick(group, member):
    for _ in range(group.random.choice([1, 4, 16])):
        group.tick(member)
        if member.core.is_idle or member.core.role is not Role.FOLLOWER:
            break
    group.sync(member)


def crash(group, member):
    if member.write and group.random.random() < 0.5:
        member.disk.perform(member.write)  # it reached the disk, and nobody was told
    group.restart(member)


def wipe(group, member):
    """Only while every configuration that may yet count would keep a majority."""
    left = set(group.members) - {member.id}
    in_logs = (entry.content for entry, _ in group.entries.values())
    possible = [each for each in in_logs if hasattr(each, "voters")]
    possible += (each.core.log.checkpoint.configuration for each in group if each.core.commit)
    if all(each.has_majority(left) for each in possible):
        group.destroy(member)
        group.add()


def partition(group, member):
    others = group.random.sample(list(group), group.random.randint(0, len(group.members) // 2))
    group.cut.clear()
    group.isolate([member, *others], noticed=False)
    for one in group:
        for other in group:
            # A leader is often the last to notice.
            if one is not other and (
                one.core.role is not Role.LEADER or group.random.random() < 0.3
            ):
                one.core.on_link(other.id, is_up=frozenset([one.id, other.id]) not in group.cut)
        group.pump(one)


def suspect(group, member):
    """All the others wrongly take it for dead, for a moment."""
    for other in group:
        if other is not member:
            for is_up in False, True:
                other.core.on_link(member.id, is_up=is_up)
            group.pump(other)


def converse(group, member, others=None):
    """A bare majority talks for a while, and all messages to the rest are held up."""
    random = group.random
    talking = {member.id, *(each.id for each in others or companions(group, member))}
    for _ in range(random.randint(1, 8 * len(talking))):
        waiting = [at for at, each in enumerate(group.network) if talking >= {each[0], each[1]}]
        if waiting:
            group.deliver(*(message := group.network.pop(waiting[0])))
            group.sync(group.members[message[1]])


def companions(group, member):
    others = [each for each in group if each is not member]
    count = len(member.core.log.configuration.voters) // 2
    return group.random.sample(others, min(count, len(others)))


def usurp(group, member):
    """A bare majority gives up on its leader, and one of them campaigns.

    Random ticks and deliveries seldom bring about the rival leaders that subtle bugs need.
    """
    others = companions(group, member)
    group.cut.clear()
    talking = {member.id, *(each.id for each in others)}
    group.network = [each for each in group.network if not talking >= {each[0], each[1]}]
    for each in member, *others:
        if each.core.role is Role.LEADER:
            group.restart(each, is_noticed=False)
        for peer in group:
            each.core.on_link(peer.id, is_up=True)
    tick(group, member)
    converse(group, member, others)


def split_vote(group, member):
    """Two candidates of one term ask a voter, which restarts in between."""
    rival, voter = group.random.choices(list(group), k=2)
    for each in member, rival, voter:
        group.restart(each, is_noticed=False)
    for each in member, rival:
        tick(group, each)
    for _ in range(2):
        for message in [each for each in group.network if getattr(each[2], "is_pre_vote", False)]:
            group.network.remove(message)
            group.deliver(*message)
    for each in member, rival:
        group.sync(each)
        converse(group, each, [voter, *companions(group, each)[1:]])
        group.restart(voter, is_noticed=False)


def reconfigure(group, member):
    now = member.core.log.configuration
    if member.core.role is Role.LEADER:
        if len(group.members) < 6 and set(group.members) <= set(now.members):
            group.add()
        chosen = group.random.choice([*group.members, *now.members])
        voters = [each for each in now.voters if each != chosen]
        learners = [each for each in group.members if each not in now.voters and each != chosen]
        if chosen not in now.voters and chosen in group.members:
            (voters if chosen in now.learners else learners).append(chosen)
        group.reconfigure(member, voters, learners)


def read(group, member):
    """At every member, so also at one that has yet to learn that it no longer leads."""
    for each in group:
        group.read(each)


def transfer(group, member):
    if others := [each for each in member.core.log.configuration.voters if each != member.id]:
        group.ask(member, lambda core: core.transfer(group.random.choice(others)))


ORDINARY = {deliver: 12, tick: 5, Group.sync: 2, Group.propose: 2}
FAULTS = [lose, repeat, crash, wipe, partition, suspect, reconfigure, reconfigure, transfer]
FAULTS += [
    converse,
    usurp,
    usurp,
    split_vote,
    read,
    Group.compact,
    lambda group, _: group.end_snapshots(),
]
AT_LEADERS = {Group.propose, reconfigure, transfer, crash, partition, suspect}


def run_schedule(seed, core=Raft, faults=FAULTS):
    group = Group(1 + seed % 5, seed, FLOWS[seed // 5 % 3], core)
    random = group.random
    actions = [*ORDINARY, *faults]
    calm = random.choice([0.1, 1])
    weights = [calm * each for each in ORDINARY.values()]
    weights += (random.choice([0, 0, 0.3, 1, 3]) for _ in faults)
    for action in random.choices(actions, weights, k=STEPS):
        members = list(group)
        if action in AT_LEADERS and random.random() < 0.8:
            members = [each for each in members if each.core.role is Role.LEADER] or members
        action(group, random.choice(members))
    calm_down(group)
    return group


def calm_down(group):
    group.flow_freely()
    group.heal()
    for _ in range(100):
        group.run(10)
        if group.leader:
            # A driver closes the members that have been removed. Those may campaign for ever.
            log = group.leader.core.log
            if log.configured_at <= group.leader.core.commit and (
                index := group.propose(group.leader)
            ):
                break
    require(group.leader, "no leader is elected")
    for member in group:
        if member.id not in group.leader.core.log.configuration.members:
            group.destroy(member)
    require(group.run(), "the group does not become idle")
    require(all(each.disk.applied >= index for each in group), "a member does not catch up")


def coverage(group):
    contents = [group.entries[each][0].content for each in [*group.committed.items()][1:]]
    return Counter(
        schedules=1,
        leaders=len(group.leaders),
        commands=sum(isinstance(each, bytes) for each in contents),
        changes=sum(hasattr(each, "voters") for each in contents),
        overwritten=len(group.entries) - len(contents),
        reads=group.reads_answered,
    )


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    total = Counter()
    for seed in range(first, first + count):
        try:
            total += coverage(run_schedule(seed))
        except AssertionError as error:
            total["violations"] += 1
            print(f"seed {seed}: {error!r}")
    print(dict(total))
    sys.exit(bool(total["violations"]))
