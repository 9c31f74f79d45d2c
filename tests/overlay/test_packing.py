import contextlib

import cbor2
import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ringway_overlay import codec
from ringway_overlay.errors import Malformed, TooLarge
from ringway_overlay.extensions import Extension
from ringway_overlay.identity import Id
from ringway_overlay.packing import count_plain, join, pack, unpack

from .test_codec import Note, values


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


def values_in(value):
    inner = [*value, *value.values()] if isinstance(value, dict) else value
    return 1 + (sum(map(values_in, inner)) if isinstance(value, dict | list) else 0)


LONG = ["x" * 40, "x" * 300, "x" * 70_000, bytes(300), bytes(70_000), [0] * 20, [0] * 70_000]
LONG += [dict.fromkeys(map(str, range(size))) for size in (20, 70_000)]
NUMBERS = [sign * (1 << bits) for sign in (1, -1) for bits in (0, 7, 8, 16, 32, 63)]


@example([*LONG, *NUMBERS, 0.1])
@given(values)
def test_plain_values_are_counted_without_being_built(value):
    with contextlib.suppress(OverflowError):
        data, count = pack([value, None]), values_in(value) + 2
        assert count_plain(data, count) == count
        with pytest.raises(TooLarge):
            count_plain(data, count - 1)
        with pytest.raises(Malformed):
            count_plain(data[:-1], count)


def test_an_extension_is_the_same_in_both_encodings():
    for text in "1", "1.5", "1.50", "1" * 16, "1" * 255:
        value = [Extension(4, text)]
        assert count_plain(pack(value), 2) == 2
        assert unpack(pack(value), list) == codec.decode(codec.encode(value), list) == value


@pytest.mark.parametrize(
    ("code", "text"),
    [(0, "1"), (6, "1"), (1, "soon"), (3, "9" * 40), (4, "x"), (4, "1e" + "9" * 30), (4, "\u0661")],
)
def test_an_extension_that_stands_for_no_value_is_refused(code, text):
    with pytest.raises(Malformed):
        unpack(pack([msgspec.msgpack.Ext(code, text.encode())]), list)
    with pytest.raises(Malformed):
        codec.decode(cbor2.dumps([cbor2.CBORTag(codec.EXTENSION_TAGS + code, text)]), list)
