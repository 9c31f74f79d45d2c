"""The table's state machine against a dictionary, and what every state machine is given."""

from random import Random

import pytest

from ringway.raft import EPOCH_SPAN
from ringway.raft.machine import COMMAND_LIFETIME, NEVER, PUT_OFF
from ringway.raft.protocol import MAX_REQUESTS
from ringway.store.consistent import BucketMachine
from ringway.table import Add, Commit, Fence, machine
from ringway.table.protocol import (
    CommandResult,
    Committed,
    Compacted,
    ConditionFailed,
    FenceMismatch,
    NotACounter,
    ReadChanges,
    ReadRange,
)
from ringway_overlay.packing import unpack
from tests.peers.consistent.scenarios import BareMachine
from tests.seeds import shifted

KEYS = "a", "a/1", "a/2", "b", "é"


class Model:
    def __init__(self):
        self.revision = self.now = 0
        self.rows, self.expiries, self.fences, self.history = {}, {}, {}, []

    def advance(self, now):
        self.now = now
        for at, key in sorted((at, key) for key, at in self.expiries.items()):
            if at <= now:
                self.write({key: None}, None)

    def apply(self, command):
        if fence := command.fence:
            self.fences[fence.lock] = max(fence.token, self.fences.get(fence.lock, 0))
            if self.fences[fence.lock] > fence.token:
                return FenceMismatch(self.fences[fence.lock])
        if isinstance(command, Add):
            if (value := self.rows.get(command.key, (0, b"0"))[1]) == b"text":
                return NotACounter("its value is no whole number in decimal text")
            total = int(value) + command.amount
            self.write({command.key: b"%d" % total}, self.expiries.get(command.key))
            return Committed(self.revision, total)
        for key, expected in command.conditions:
            if (found := self.revision_of(key)) != expected:
                return ConditionFailed(key, found, expected)
        changes = {k: v for k, v in command.changes if v is not None or k in self.rows}
        self.write(changes, command.ttl and self.now + command.ttl)
        return Committed(self.revision, [*changes.values()].count(None))

    def revision_of(self, key):
        return self.rows.get(key, (0, None))[0]

    def write(self, changes, expires):
        self.revision += bool(changes)
        for key, value in changes.items():
            self.history.append((key, self.revision, value))
            self.rows.pop(key, None)
            self.expiries.pop(key, None)
            if value is not None:
                self.rows[key] = self.revision, value
                self.expiries |= {key: expires} if expires else {}


def some_command(random, model):
    token = model.now // 100 + random.randint(1, 5)
    fence = random.choice([None, None, Fence(random.choice("xy"), token)])
    if random.random() < 0.3:
        return Add(random.choice(KEYS), random.randint(-5, 5), fence)
    changed, checked = (random.sample(KEYS, random.randint(0, most)) for most in (3, 2))
    changes = [(key, random.choice([None, b"7", b"text"])) for key in changed]
    conditions = [(key, random.choice([0, *[model.revision_of(key)] * 3])) for key in checked]
    return Commit(changes, conditions, random.choice([None, 1, 40, 300]), fence)


def changes_after(table, prefix, after):
    """None if they are no longer kept."""
    rows = []
    while not isinstance(page := table.ask(ReadChanges(prefix, after)), Compacted):
        rows += [(row.key, row.revision, row.value) for row in page.rows]
        if not page.more:
            return rows
        after = page.revision
    return None


@pytest.mark.parametrize("seed", range(4))
def test_a_table_agrees_with_a_model_and_with_a_replica_that_batches_otherwise(seed, monkeypatch):
    for name, size in ("HISTORY_BYTES", 600), ("_SEGMENT_BYTES", 100), ("_PAGE_BYTES", 400):
        monkeypatch.setattr(machine, name, size)
    random, model, watched = Random(shifted(seed)), Model(), []
    with BareMachine(BucketMachine) as table:
        for step in range(1, 400):
            table.clock += random.choice([0, 1, 30, 30, 100] + [COMMAND_LIFETIME] * (step % 9 == 0))
            if step % 150 == 0:
                table.epoch += 1
                model.revision = table.epoch * EPOCH_SPAN
            model.advance(table.clock)
            commands = [some_command(random, model) for _ in range(random.randint(0, 3))]
            results = table.send(commands, peer=random.randrange(3))
            assert [unpack(each, CommandResult) for each in results] == [
                *map(model.apply, commands)
            ]

            page = table.ask(ReadRange("", "", keys_only=False))
            assert page.revision == model.revision
            assert [(r.key, (r.revision, r.value)) for r in page.rows] == sorted(model.rows.items())
            assert {r.key: table.clock + r.ttl for r in page.rows if r.ttl} == model.expiries
            assert table.state().next_alarm == min(model.expiries.values(), default=NEVER)

            prefix = random.choice(["", "a/", "é"])
            after = random.choice([0, *(revision for _, revision, _ in model.history[-90:])])
            watched.append(changes := changes_after(table, prefix, after))
            wanted = [each for each in model.history if each[1] > after]
            assert changes in (None, [each for each in wanted if each[0].startswith(prefix)])
        assert 20 < watched.count(None) < 300
        assert table.rows_after_regrouping(random) == table.rows()


def totals(results):
    return [result and unpack(result, Committed).count for result in results]


def test_a_command_that_is_resent_gets_its_first_result_or_none_but_never_applies_again():
    with BareMachine(BucketMachine) as table:
        first, second = (0, 0, Add("n", 1)), (1, 0, Add("n", 1))
        assert totals(table.resend([first, second, first])) == [1, 2, 1]
        assert totals(table.resend([first, second], settled=1)) == [None, 2]
        table.clock = COMMAND_LIFETIME - 1
        assert totals(table.resend([first, second])) == [None, 2]
        table.clock += 1
        table.send()
        assert not any(key.startswith((b"\0c", b"\0e")) for key in table.rows())
        assert totals(table.resend([first, second, (2, table.clock, Add("n", 1))])) == [
            None,
            None,
            3,
        ]


def test_a_client_that_goes_on_sending_is_not_forgotten():
    with BareMachine(BucketMachine) as table:
        for number in range(5):
            command = number, table.clock, Add("n", 1)
            table.resend([command], settled=number)
            table.clock += COMMAND_LIFETIME - 1
            table.send()
            assert totals(table.resend([command], settled=number)) == [number + 1]


def test_a_client_that_settles_no_command_has_only_so_many_results_kept():
    failing = Commit([], [("k" * 1024, 1)])
    with BareMachine(BucketMachine) as table:
        results = table.resend([(number, 0, failing) for number in range(3 * MAX_REQUESTS)])
        assert MAX_REQUESTS < results.index(PUT_OFF) < 2 * MAX_REQUESTS
        assert table.resend([(5000, 0, Add("n", 1))]) == [PUT_OFF]
        assert totals(table.resend([(5001, 0, Add("n", 1))], settled=5001)) == [1]
