import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringway_overlay.errors import Malformed
from ringway_overlay.identity import Id
from ringway_overlay.packing import join, pack, unpack

from .test_codec import Note


def test_messages_come_back_as_they_were_whether_packed_together_or_apart():
    notes = [Note(Id(7), b"hi", 5), Note(Id(2**255), b"")]
    assert unpack(pack(notes), list[Note]) == notes
    assert unpack(join([pack(note) for note in notes]), list[Note]) == notes


def test_unknown_fields_are_ignored_and_missing_ones_take_their_defaults():
    assert unpack(pack([Id(7), b"", 5, "new"]), Note) == Note(Id(7), b"", 5)
    assert unpack(pack([Id(7), b""]), Note) == Note(Id(7), b"", 0)


@pytest.mark.parametrize(
    "fields",
    [[Id(7)], [b"short", b""], [7, b""], [Id(7), "aGk="], [Id(7), b"", "5"], [Id(7), b"", True]],
)
def test_a_field_of_the_wrong_type_is_refused_not_converted(fields):
    with pytest.raises(Malformed):
        unpack(pack(fields), Note)


REFUSED = {
    "nothing": "",
    "trailing bytes": "90 01",
    "bad UTF-8": "91 a1 ff",
    "an array longer than memory": "dd 7fffffff",
    "endless nesting": "91" * 100_000,
}


@pytest.mark.parametrize("digits", REFUSED.values(), ids=REFUSED)
def test_the_decoder_refuses(digits):
    with pytest.raises(Malformed):
        unpack(bytes.fromhex(digits), list)


@given(st.integers(0, 45), st.binary(min_size=1, max_size=4))
def test_damaged_bytes_raise_nothing_but_malformed(at, damage):
    data = pack([Id(7), b"hi", 5, {"a": [1.5]}])
    for kind in (list, Note):
        with contextlib.suppress(Malformed):
            unpack(data[:at] + damage + data[at + 1 :], kind)
