"""JSON in `pub --file`, and subjects that are filled from it."""

import json

import pytest

from ringway import BadInput
from ringway_tools.cli.events.files import documents
from ringway_tools.cli.events.files.options import JsonPath
from ringway_tools.cli.events.files.text import MAX_LINE
from ringway_tools.cli.events.subject_template import SubjectTemplate
from tests.tools.cli.event_files import events, read

EVENTS = [{"place": "Añasco\u2028", "n": 1}, {"n": 2}]
FIRST, SECOND = '{"place": "Añasco\u2028", "n": 1}', '{"n": 2}'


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
    assert read(text, chunk_size=chunk_size) == list(zip(lines, EVENTS, strict=True))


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
        (b'{}\n\n{"t": "1:2", "at": [{"n": 1, "n": 1}]}\n', "line 3: the name 'n' appears twice"),
        (b'{"t": "\\u003A"}\n{"n": 1, "n": 2}\n', "line 2: the name 'n' appears twice"),
        (b'{}\n{"n":\n1}\n', "line 2: this is not JSON"),
        (b'{\n  "n": 1\n  "m": 2}', "line 3: the object needs a ','"),
        (b"{\n  n: 1\n}", "line 2: this is not JSON"),
        (b'{\n"a": {"b": [{}, {}]}, "c": [{}]}', "line 1: .* give --at a.b for an event"),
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


@pytest.mark.parametrize("start", [b"", b"{}\n"])
def test_an_endless_line_is_refused_before_it_ends(start):
    with pytest.raises(BadInput, match="a line is at most"):
        read(start + b"x" * (MAX_LINE + 1))


def test_a_document_past_its_limit_is_refused(monkeypatch):
    monkeypatch.setattr(documents, "MAX_DOCUMENT", 100)
    with pytest.raises(BadInput, match="a document is at most"):
        read("[" + "{},\n" * 50 + "{}]")


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("order", [1, -1])
def test_each_feature_of_a_collection_is_an_event(indent, order):
    features = [{"type": "Feature", "properties": each, "geometry": None} for each in EVENTS]
    members = [("type", "FeatureCollection"), ("bbox", [0, 1]), ("features", features)]
    collection = dict(members[::order])
    assert events(json.dumps(collection, indent=indent)) == features
    assert (
        events(json.dumps({"map": collection}, indent=indent), at=JsonPath.parse("map")) == features
    )
    assert events(json.dumps(collection), format="jsonl") == [collection]


def test_a_collection_on_one_line_may_be_longer_than_an_events_line():
    features = [{"type": "Feature", "id": "x" * (MAX_LINE // 16)}] * 17
    assert events(json.dumps({"type": "FeatureCollection", "features": features})) == features


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    ("path", "document"),
    [
        ("data.items", {"n": [1], "data": {"items": EVENTS, "next": None}}),
        (".pages[1].rows", {"pages": [{"rows": []}, {"rows": EVENTS}]}),
        ("[1]", [{"page": 1}, EVENTS]),
        ('"a.b".0', {"a.b": [EVENTS]}),
        (".", EVENTS),
    ],
)
def test_at_names_an_array_inside_a_document(path, document, indent):
    assert events(json.dumps(document, indent=indent), at=JsonPath.parse(path)) == EVENTS


def test_at_applies_to_each_of_several_documents_and_keeps_their_lines():
    pages = f'{{"rows": [{FIRST}]}}\n\n{{"rows": [{SECOND}]}}'
    assert read(pages, at=JsonPath.parse("rows")) == list(zip([1, 3], EVENTS, strict=True))
    indented = pages.replace("[", "[\n")
    assert read(indented, at=JsonPath.parse("rows")) == list(zip([2, 5], EVENTS, strict=True))


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("data.rows", "line 2: --at finds nothing at data.rows; there are 'items', 'n'"),
        ("data.items[2]", r"nothing at data.items\[2\]"),
        ("data.n", "line 3: an event is an object of attributes, not '7'"),
    ],
)
def test_a_path_that_leads_to_no_events_says_what_is_there(path, message):
    with pytest.raises(BadInput, match=message):
        read('{\n"data": {"items": [{}],\n"n": 7}}', at=JsonPath.parse(path))


@pytest.mark.parametrize("path", ["", "a..b", "a[b]", "a[-1]", "a."])
def test_a_malformed_path_is_refused(path):
    with pytest.raises(ValueError, match="not a path"):
        JsonPath.parse(path)


def test_indented_objects_are_events():
    assert events("\n".join(json.dumps(each, indent=2) for each in EVENTS)) == EVENTS


def test_an_object_with_an_array_inside_is_one_event_only_on_one_line_or_if_asked():
    order, notes = {"id": 7, "items": EVENTS}, []
    assert events(json.dumps(order), notes=notes) == [order]
    assert ["--at items" in note for note in notes] == [True]
    assert events(json.dumps(order, indent=1), at=JsonPath.parse(".")) == [order]
    with pytest.raises(BadInput, match="--at items"):
        read(json.dumps(order), format="json")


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
