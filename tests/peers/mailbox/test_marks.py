from hypothesis import given
from hypothesis import strategies as st

from ringway.mailbox.hosting import marks
from ringway.mailbox.hosting.marks import Stretch


@given(st.data())
def test_however_primaries_diverge_and_merge_some_copy_of_each_event_stays(data):
    """A publisher goes between three primaries, which hear of each other's marks now and then."""
    known, parcels, dropped, previous = [[], [], []], {}, set(), 0
    for step in range(12):
        here, there = data.draw(st.tuples(st.integers(0, 2), st.integers(0, 2)))
        known[here] += [mark for mark in known[there] if mark not in known[here]]
        dropped.update(marks.repeated(known[here]))
        sent = range(previous + 1, previous + data.draw(st.integers(2, 4)))
        if new := [seq for seq in sent if seq > marks.last_of(known[here])]:
            parcels[key := str(step)] = new
            stretch = Stretch(data.draw(st.integers(1, 4)), new[0], new[-1])
            known[here] = [marks.advanced(known[here], key, stretch, previous)]
        if data.draw(st.booleans()):  # it hears that they are stored
            previous = sent[-1]
    kept = {seq for key, seqs in parcels.items() if key not in dropped for seq in seqs}
    assert kept >= set(range(1, previous + 1))
