"""The plan of membership changes, followed to its end from random states of a group."""

from random import Random

from ringway.raft import Configuration
from ringway.raft.membership.plan import (
    MemberHealth,
    MembershipStep,
    has_dependable_majority,
    next_step,
    size_for,
    voters_among,
)
from tests.seeds import shifted

LEADER = b"leader"
SOUND, BEHIND, LEAVING, SILENT, RETIRING, *_ = MemberHealth


def has_live_majority(configuration, health):
    return configuration.has_majority({each for each in health if health[each].answers})


def random_group(random):
    """A leader's group has a majority that answers."""
    while True:
        voters = [LEADER, *(b"v%d" % n for n in range(random.randrange(8)))]
        learners = [b"learner"] * random.randrange(2)
        health = {each: random.choice([SOUND] * 4 + [*MemberHealth]) for each in voters + learners}
        health[LEADER] = random.choice([SOUND, SOUND, LEAVING, RETIRING])
        configuration = Configuration(tuple(random.sample(voters, len(voters))), tuple(learners))
        if has_live_majority(configuration, health):
            return configuration, health


def check_change(old, new, health, size):
    added, removed = {*new.voters} - {*old.voters}, {*old.voters} - {*new.voters}
    assert len(added | removed) <= 1
    assert len({*new.members}) == len(new.members)
    assert has_live_majority(new, health)
    assert all(each in old.learners and health[each] is SOUND for each in added)
    for each in removed:
        is_one_of_two = health[each] is LEAVING and each in new.learners and len(old.voters) == 2
        has_heir = health[each] is MemberHealth.ABSENT and SOUND in map(health.get, new.learners)
        assert len(new.voters) >= size or health[each].is_retired or is_one_of_two or has_heir
        if not health[each].is_retired:
            assert health[each] == max(h for h in map(health.get, old.voters) if not h.is_retired)


def follow_plan(configuration, health, spares, most):
    """Return the last configuration, the spare hosts that are left, and the size aimed for."""
    hosts = spares + sum(each.answers and not each.is_retired for each in health.values())
    for _ in range(100):
        size = size_for(configuration, health, hosts, most)
        step = next_step(configuration, health, size, LEADER, has_spare=spares > 0)
        if step is None:
            return configuration, spares, size
        if step is MembershipStep.RECRUIT:
            spares -= 1
            health[learner := b"spare%d" % spares] = BEHIND
            configuration = Configuration(configuration.voters, (learner,))
        elif step is MembershipStep.WAIT:
            (learner,) = (each for each in configuration.learners if health[each] is BEHIND)
            health[learner] = SOUND
        else:
            new = Configuration(step.voters, step.learners)
            check_change(configuration, new, health, size)
            configuration = new
    raise AssertionError("the plan goes round in circles")


def test_every_step_is_safe_and_the_steps_end_in_the_best_group_that_can_be_had():
    random = Random(shifted())
    for _ in range(3000):
        start, health = random_group(random)
        end, spares, size = follow_plan(start, health, random.randrange(8), random.choice([3, 15]))
        voters = [health[each] for each in end.voters]
        if spares:
            assert len(voters) == size
            assert max(voters) <= SILENT
            assert LEAVING not in voters or has_dependable_majority(end, health)
        assert sorted(voters) not in ([SOUND, LEAVING], [BEHIND, LEAVING])
        for retired in (each for each in end.voters if health[each].is_retired):
            rest = Configuration(tuple(each for each in end.voters if each != retired))
            assert not has_live_majority(rest, health)


def test_a_group_aims_for_an_odd_number_of_voters_which_is_about_half_of_the_hosts():
    sizes = {1: 3, 4: 3, 5: 5, 11: 5, 12: 7, 20: 11, 28: 15, 1000: 15}
    assert {hosts: voters_among(hosts, 15) for hosts in sizes} == sizes
    assert voters_among(1000, 3) == 3
