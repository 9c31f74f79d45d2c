import pytest

from ringway import BadInput
from ringway_tools.cli import event_file
from ringway_tools.cli.event_file import EventReader
from ringway_tools.cli.subject_template import SubjectTemplate

EVENTS = [{"place": "Añasco\u2028", "n": 1}, {"n": 2}]
FIRST, SECOND = '{"place": "Añasco\u2028", "n": 1}', '{"n": 2}'


def read(content, chunk_size=1 << 16):
    reader = EventReader()
    chunks = [content[at : at + chunk_size] for at in range(0, len(content), chunk_size)]
    return [numbered for chunk in [*chunks, b""] for numbered in reader.feed(chunk)]


@pytest.mark.parametrize("chunk_size", [1, 1 << 16])
@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (f"{FIRST}\n{SECOND}\n", [1, 2]),
        (f"\ufeff{FIRST}\r\n{SECOND}", [1, 2]),
        (f"{FIRST}\r{SECOND}\r", [1, 2]),
        (f"\n \t\n  {FIRST} \n\n{SECOND}\n\n", [3, 5]),
        (f"\ufeff{FIRST}\n\ufeff{SECOND}\n", [1, 2]),
        (f"[{FIRST},{SECOND}]", [1, 1]),
        (f"\ufeff\r\n[\r\n  {FIRST},\r\n\r\n  {SECOND}\r\n]\r\n", [3, 5]),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(text, lines, chunk_size):
    assert read(text.encode(), chunk_size) == list(zip(lines, EVENTS, strict=True))


@pytest.mark.parametrize("content", [b"", b"\n\n", b"[]", b"\xef\xbb\xbf"])
def test_an_empty_file_has_no_events(content):
    assert read(content) == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"{}\n{'n': 1}", "line 2: this is not JSON"),
        (b"{}\n3", "line 2: an event is an object"),
        (b"{} {}", "line 1: '{}' follows"),
        (b'{"n": 1, "n": 2}', "line 1: the name 'n' appears twice"),
        (b'{\n  "n": 1\n}', "line 1: an event goes on one line"),
        (b'{}\n{"place": "A\xf1asco"}', "line 2: this is not UTF-8"),
        ("{}\n".encode("utf-16"), "line 1: this is not UTF-8"),
        ("{}\n".encode("utf-16-le"), "line 1: this is not UTF-8"),
        (b'[\n{},\n{"n":\n}]', "line 4: this is not JSON"),
        (b"[\n{},\n{}\n", "line 4: the array needs"),
        (b"[{}]\n[{}]", "line 2: more follows the array"),
        (b'{"n":' + b"[" * 100_000, "line 1: this is nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_names_the_line_and_the_cause(content, message):
    with pytest.raises(BadInput, match=message):
        read(content)


def test_an_endless_line_is_refused_before_it_ends():
    with pytest.raises(BadInput, match="line 1: a line is at most"):
        list(EventReader().feed(b"x" * (event_file.MAX_LINE + 1)))


@pytest.mark.parametrize(
    ("template", "subject"),
    [("q.{net}.{n}", "q.us.7"), ("q.{at.zone}", "q.north"), ("{host}", "a.example")],
)
def test_a_subject_is_filled_from_attributes(template, subject):
    attributes = {"net": "us", "n": 7, "at": {"zone": "north"}, "host": "a.example"}
    assert SubjectTemplate(template).fill(attributes) == subject


@pytest.mark.parametrize("value", [None, "", "a.b", "*", "two words", [1]])
def test_a_value_cannot_change_a_subjects_shape(value):
    with pytest.raises(BadInput):
        SubjectTemplate("q.{net}").fill({"net": value})
