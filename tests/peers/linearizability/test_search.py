"""The search for an order, with models such as a user would write."""

import math
import random
from collections import Counter

import pytest

from ringway import BadInput
from ringway.testing import Operation, SequentialModel, check_linearizable
from tests.manual import assert_shows, page, snippets
from tests.peers.linearizability.brute_force import has_order
from tests.seeds import shifted


class Registers(SequentialModel):
    """An input is a method, a number and keys. Each method returns the sum that it finds."""

    def initial(self):
        return (0, 0, 0)

    def step(self, state, operation):
        method, number, *keys = operation.input
        if operation.is_known and operation.output != sum(state[key] for key in keys):
            return []
        new = {"read": lambda old: old, "set": lambda old: number, "add": lambda old: old + number}
        return [tuple(new[method](old) if key in keys else old for key, old in enumerate(state))]

    def keys(self, operation):
        return operation.input[2:]

    def is_read(self, operation):
        return operation.input[0] == "read"


def kinds(*operations, **options):
    return [fault.kind for fault in check_linearizable(Registers(), operations, **options)]


def test_the_search_agrees_with_brute_force_on_small_histories():
    rng, model, verdicts = random.Random(shifted()), Registers(), Counter()
    for _ in range(3000):
        history = []
        for _ in range(rng.randint(0, 6)):
            keys = rng.sample(range(3), rng.choice([0, 1, 1, 1, 1, 1, 2]))
            call = (rng.choice(["read", "set", "add"]), rng.randint(1, 2), *keys)
            called, took = rng.randrange(8), rng.choice([0, 1, 2, 5, math.inf, math.inf])
            history.append(Operation(call, rng.choice([0, 0, 1, 2]), called, called + took))
        expected = has_order(model.step, model.initial(), history)
        assert set(kinds(*history)) == (set() if expected else {"unordered"}), [*map(str, history)]
        verdicts[expected] += 1
    assert min(verdicts[True], verdicts[False]) > 500


def test_an_unknown_operation_happens_late_or_never_but_not_early_or_twice():
    add = Operation(("add", 1, 0), None, 2)

    def read(total, at):
        return Operation(("read", 0, 0), total, at, at + 1)

    assert kinds(add, read(0, 10)) == []
    assert kinds(add, read(0, 10), read(1, 20)) == []
    assert kinds(add, read(1, 0)) == ["unordered"]
    assert kinds(add, read(1, 10), read(0, 20)) == ["unordered"]
    assert kinds(add, read(1, 10), read(2, 20)) == ["unordered"]


def test_keys_are_judged_apart_unless_an_operation_joins_them():
    wrong = [Operation(("read", 0, key), 7, 0, 1) for key in range(3)]
    assert kinds(*wrong) == ["unordered"] * 3
    assert kinds(*wrong, Operation(("read", 0, 0, 2), 0, 2, 3)) == ["unordered"] * 2


def test_a_long_history_needs_no_recursion():
    assert kinds(*(Operation(("add", 1, 0), n, 2 * n, 2 * n + 1) for n in range(20_000))) == []


def test_a_search_that_runs_out_of_steps_is_no_pass():
    history = [Operation(("add", 1, 0), n, 2 * n, 2 * n + 1) for n in range(20)]
    assert kinds(*history, budget=10) == ["undecided"]


def test_an_operation_cannot_return_before_its_call():
    with pytest.raises(BadInput, match="returns after it is called"):
        Operation("read", 0, 2, 1)


def test_the_manuals_model_prints_what_it_shows(capsys):
    (snippet,) = snippets(page("checking.md", "A model of your own"), "python")
    eval(snippet.compiled(), {})
    assert_shows(snippet.output, capsys.readouterr().out)
