"""Every seed in the tests passes through here, so that RINGWAY_TEST_SEED can shift them all."""

import os

import hypothesis

SHIFT = int(os.environ.get("RINGWAY_TEST_SEED") or 0)

_SEEDED_BENCHMARKS = [["bench", name] for name in ("kv", "match", "soak")]


def shifted(seed=1):
    return seed + SHIFT


def seeds_to_search(count=20):
    """For a test that needs a schedule which only some seeds give, such as one that shows a bug."""
    return range(shifted(), shifted() + count)


def shift_hypothesis():
    """Seed each property that is defined from now on, those of the conformance kit included.

    Hypothesis's own option for a seed has no effect on a derandomized property.
    """
    given = hypothesis.given

    def seeded_given(*strategies, **named):
        return lambda test: hypothesis.seed(SHIFT)(given(*strategies, **named)(test))

    hypothesis.given = seeded_given


def with_seed(arguments):
    """A command's arguments, with the shifted seed if the command takes a seed and names none."""
    words = list(map(str, arguments))
    takes_seed = words[:1] == ["lab"] or words[:2] in _SEEDED_BENCHMARKS
    if takes_seed and len(words) > 1 and not words[1].startswith("-") and "--seed" not in words:
        return [*words, "--seed", str(shifted())]
    return words
