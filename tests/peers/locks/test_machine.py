"""The locks' state machine against a list of claims."""

from dataclasses import dataclass
from random import Random

import pytest

from ringway.locks import ClaimMode
from ringway.locks.machine import LockMachine
from ringway.locks.protocol import (
    Acquire,
    AwaitGrant,
    ClaimRefused,
    ClaimState,
    ClaimTerms,
    ListClaims,
    NoClaim,
    Relinquish,
    Renew,
)
from ringway.raft import NotYet
from ringway.raft import machine as raft_machine
from ringway_overlay.packing import unpack
from tests.peers.consistent.scenarios import BareMachine, peer_id
from tests.seeds import shifted

SESSION = bytes(8)
EXCLUSIVE, SHARED, SEMAPHORE, BARRIER = ClaimMode
KINDS = [(EXCLUSIVE, 1), (SHARED, 1), (SHARED, 1), (SEMAPHORE, 2), (BARRIER, 3)]


@dataclass
class ModelClaim:
    peer: int
    number: int
    terms: ClaimTerms
    expires: int
    is_granted: bool = False

    @property
    def has_passed(self):
        return self.is_granted and self.terms.mode is BARRIER


class Model:
    """It keeps the claims in the order in which they came."""

    def __init__(self):
        self.claims, self.now = [], 0

    def advance(self, now):
        self.now = now
        self.keep(lambda claim: claim.expires > now)

    def acquire(self, peer, command):
        terms, queue = command.terms, self.queue(command.terms.name)
        if queue and kind_of(queue[0].terms) != kind_of(terms):
            return "mismatch"
        self.claims.append(claim := ModelClaim(peer, command.claim, terms, self.now + terms.ttl))
        self.keep(lambda _: True)
        if not (claim.is_granted or command.wait):
            self.claims.pop()
            return "taken"
        return claim.is_granted

    def renew(self, peer, numbers):
        self.keep(lambda claim: claim.peer != peer or claim.number in numbers)
        for claim in (own := [each for each in self.claims if each.peer == peer]):
            claim.expires = self.now + claim.terms.ttl
        return sorted({*numbers} - {claim.number for claim in own})

    def keep(self, is_kept):
        self.claims = [*filter(is_kept, self.claims)]
        for queue in map(self.queue, {claim.terms.name for claim in self.claims}):
            for place, claim in enumerate(queue):
                mode, count = claim.terms.mode, claim.terms.count
                claim.is_granted |= {
                    EXCLUSIVE: place == 0,
                    SHARED: all(each.terms.mode is SHARED for each in queue[:place]),
                    SEMAPHORE: place < count,
                    BARRIER: len(queue) == count,
                }[mode]

    def queue(self, name):
        return [each for each in self.claims if each.terms.name == name and not each.has_passed]


def kind_of(terms):
    return EXCLUSIVE if terms.mode is SHARED else terms.mode, terms.count


def outcome_of(result):
    result = unpack(result, ClaimState | ClaimRefused)
    return result.kind if isinstance(result, ClaimRefused) else bool(result.fence)


def acquire(number, ttl, name="x"):
    return Acquire(SESSION, number, ClaimTerms(name, EXCLUSIVE, 1, ttl), wait=True)


def own_rows(locks):
    return [key for key in locks.rows() if not key.startswith((b"\0h", b"\0c", b"\0e"))]


@pytest.mark.parametrize("seed", range(4))
def test_the_queues_agree_with_a_model_and_with_a_replica_that_batches_otherwise(seed):
    random, model, fences = Random(shifted(seed)), Model(), {}
    with BareMachine(LockMachine) as locks:
        for number in range(500):
            peer, choice = random.randrange(4), random.random()
            own = [claim.number for claim in model.claims if claim.peer == peer]
            sender = {"peer": peer, "tenant": b"tenant" if peer % 2 else None}
            locks.clock += random.choice([1, 10, 80])
            model.advance(locks.clock)
            if choice < 0.55:
                mode, count = random.choice(KINDS)
                terms = ClaimTerms(
                    random.choice(["a", "a.b", "b"]), mode, count, random.choice([300, 1500])
                )
                command = Acquire(SESSION, number, terms, mode is BARRIER or random.random() < 0.8)
                (result,) = locks.send([command], **sender)
                assert outcome_of(result) == model.acquire(peer, command)
            elif choice < 0.75:
                given_up = random.choice([*own, 0])
                locks.send([Relinquish(SESSION, given_up)], **sender)
                model.keep(lambda claim: (claim.peer, claim.number) != (peer, given_up))  # noqa: B023
            else:
                listed = [each for each in (*own, 0) if random.random() < 0.8]
                (result,) = locks.send([Renew(SESSION, listed, number, ())], **sender)
                assert unpack(result, list[int]) == model.renew(peer, listed)

            highest = max(fences.values(), default=0)
            for claim in model.claims:
                state = locks.ask(AwaitGrant(peer_id(claim.peer), SESSION, claim.number))
                assert isinstance(state, ClaimState if claim.is_granted else NotYet)
                if claim.is_granted and claim.number not in fences:
                    assert state.fence > highest
                    fences[claim.number] = state.fence
            listed = [(each.terms, each.peer) for each in locks.ask(ListClaims()).claims]
            queued = (claim for name in ("a", "a.b", "b") for claim in model.queue(name))
            assert listed == [(claim.terms, peer_id(claim.peer)) for claim in queued]
        assert len({*fences.values()}) == len(fences) > 50
        assert locks.rows_after_regrouping(random) == locks.rows()
        locks.clock += 1500
        locks.send()
        assert own_rows(locks) == [b"#"]


def test_a_claim_gets_its_time_again_from_one_new_leader_between_two_heartbeats():
    def exists_at(time, *, is_first=False):
        locks.clock = time
        locks.send(is_first=is_first)
        return locks.ask(AwaitGrant(peer_id(0), SESSION, 0)) != NoClaim()

    with BareMachine(LockMachine) as locks:
        locks.send([acquire(0, ttl=100)])
        assert exists_at(150, is_first=True)
        assert exists_at(249, is_first=True)
        locks.send([Renew(SESSION, [0], 1, ())])
        assert exists_at(400, is_first=True)
        assert exists_at(450, is_first=True)
        assert exists_at(499)
        assert not exists_at(500, is_first=True)


def test_a_waiter_that_has_expired_is_not_granted_though_its_alarm_is_yet_to_go_off(monkeypatch):
    monkeypatch.setattr(raft_machine, "_ALARMS_PER_ENTRY", 1)
    with BareMachine(LockMachine) as locks:
        for peer, ttl in enumerate([100, 101, 1000]):
            locks.send([acquire(0, ttl)], peer=peer)
        locks.clock = 200
        locks.send()
        (holder,) = locks.ask(ListClaims()).claims
        assert (holder.peer, bool(holder.fence)) == (peer_id(2), True)
