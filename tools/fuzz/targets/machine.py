"""What clients send to a Raft group, on its way through the leader's checks to a state machine.

The checks raise only `Error`. Whatever passes them is applied or answered with no exception at all,
since an exception there would stop the same replica on every host.
"""

import contextlib
import sqlite3
from collections.abc import Iterator
from random import Random

from msgspec import Raw

from fuzz import event_groups, fixtures, parts
from fuzz.catalogue import MACHINES
from fuzz.samples import sample
from ringway.raft import MachineState, NotYet, Requester, StateMachine
from ringway.raft.machine import ClientCommands, CommandBatch
from ringway.raft.protocol import Command
from ringway.raft.storage.cache import CachedKeyspace
from ringway.raft.storage.keyspace import TABLES, Keyspace
from ringway_overlay.errors import Error
from ringway_overlay.packing import pack, unpack

_CHAIN = fixtures.A_CLIENT.chain
_REQUESTER = Requester(fixtures.A_CLIENT.identity.id, _CHAIN.name, _CHAIN.tenant)
_STEP = 60  # milliseconds between two parts, so that the shortest ttls run out within an input
_SEEDS, _PARTS_PER_SEED = 8, 12  # for each machine

KINDS = [(machine, is_command) for machine in MACHINES for is_command in (True, False)]


def run(data: bytes) -> None:
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        for statement in TABLES:
            db.execute(statement)
        states = {each: _state_in(Keyspace(db, n)) for n, each in enumerate(MACHINES)}
        for machine, command in event_groups.CONFIGURATIONS.items():
            _apply(states[machine], machine, 0, command)
        for number, ((machine, is_command), body) in enumerate(parts.read(data, KINDS), 1):
            try:
                request = unpack(body, _type_of(machine, is_command))
                machine.check(_CHAIN, f"{machine.kind}/t", request)
                request = event_groups.admit(machine, request)
            except Error:
                continue
            state, now = states[machine], number * _STEP
            if is_command:
                machine.needs_room(request)
                _apply(state, machine, number, request)
            elif not isinstance(answer := machine(state).answer(request, now), NotYet):
                pack(answer)


def _state_in(keyspace: Keyspace) -> MachineState:
    rows = CachedKeyspace()
    rows.begin(keyspace)
    return MachineState(rows)


def _apply(state: MachineState, machine: type[StateMachine], number: int, body: object) -> None:
    now = number * _STEP
    sent = ClientCommands(b"", _REQUESTER, number, [Command(number, now, Raw(pack(body)))])
    state.apply(machine, pack(CommandBatch(now, 0, number % 5 == 1, [sent])))


def _type_of(machine: type[StateMachine], is_command: bool) -> type[object]:
    kind: type[object] = machine.command_type if is_command else machine.question_type
    return kind


def seeds() -> Iterator[bytes]:
    for machine in MACHINES:
        random = Random(0)
        numbers = [number for number, kind in enumerate(KINDS) if kind[0] is machine]
        for _ in range(_SEEDS):
            chosen = random.choices(numbers, k=_PARTS_PER_SEED)
            yield parts.join(*((n, pack(sample(_type_of(*KINDS[n]), random))) for n in chosen))
        if story := event_groups.story(machine):
            yield parts.join(*((KINDS.index((machine, c)), pack(body)) for c, body in story))
