"""CSV and TSV in `pub --file`."""

import csv
import io
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringway import BadInput
from ringway_tools.cli.events.files import read_events
from ringway_tools.cli.events.files.options import JsonPath, Layout, Options
from tests.tools.cli.event_files import events, read

PLAIN = "town,zip,fee\nLe Puy,04300,1250.5\nMálaga,29001,-3\n"
TOWNS = [
    {"town": "Le Puy", "zip": "04300", "fee": 1250.5},
    {"town": "Málaga", "zip": "29001", "fee": -3},
]
SAVED = {
    "plain": PLAIN,
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r").rstrip(),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "german": PLAIN.replace(",", ";").replace("1250.5", "1.250,50"),
    "french": PLAIN.replace(",", ";").replace("1250.5", "1\u202f250,5"),
    "hint": "sep=;\n" + PLAIN.replace(",", ";"),
    "title": "Fees\n" + PLAIN,
    "padded title": "Fees,,\n,,\n" + PLAIN,
    "details": "Exported,today\nBy,me\n\n" + PLAIN,
    "comments": "# fees, in euros\n" + PLAIN + "# end\n",
    "empty rows": PLAIN.replace("\nM", "\n\n  \n,,\nM") + ",,\n",
    "empty columns": "," + PLAIN.replace("\n", ",\n,"),
    "spaces": PLAIN.replace(",", " , "),
    "quotes": '"' + PLAIN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "joined": PLAIN.replace("\nM", "\n\ufefftown,zip,fee\nM"),
    "pasted": PLAIN.replace(" ", "\u00a0").replace("á", "a\u0301").replace("-", "\u2212"),
}


def column(*cells, delimiter=";", notes=None, **layout):
    text = "".join(f'x{delimiter}"{cell}"\n' for cell in cells)
    rows = events(f"id{delimiter}v\n{text}", layout=Layout(**layout), notes=notes)
    return [row["v"] for row in rows]


@pytest.mark.parametrize(("name", "chunk_size"), [("t.CSV", 1), ("t.txt", 999), ("-", 999)])
@pytest.mark.parametrize("way", SAVED)
def test_a_table_as_people_save_it_reads_like_a_clean_one(way, name, chunk_size):
    assert events(SAVED[way], name, chunk_size=chunk_size) == TOWNS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_and_never_guessed(encoding):
    with pytest.raises(BadInput, match=r"not UTF-8.*--encoding"):
        read(PLAIN.encode(encoding), "t.csv")
    assert events(PLAIN.encode(encoding), "t.csv", encoding=encoding) == TOWNS


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["7", "-0.5", "1E+03", "", "9007199254740993"], [7, -0.5, 1000, None, 2**53 + 1]),
        (["1,234", "0.5", "12,34,567", "1'000", ".5"], [1234, 0.5, 1234567, 1000, 0.5]),
        (["1,234", "0,5", "1.000"], [1.234, 0.5, 1000]),
        (["(12)", "12-", "+12", "N/A", "-"], [-12, -12, 12, None, None]),
        (["$1,000.50", "-$2", "($3)"], [1000.5, -2, -3]),
        (["1", "-inf"], [1, -float("inf")]),
        (["12.0", "1e300"], [12, 1e300]),
        (["9" * 400 + ".5", "9" * 19], [float("inf"), 10**19 - 1]),
        (["12,5 %", "80%"], [12.5, 80]),
        (["TRUE", "false", ""], [True, False, None]),
        (["12", "007", ""], ["12", "007", None]),
        (["1", "1" * 20], ["1", "1" * 20]),
        (["+4930123456"], ["+4930123456"]),
        (["192.168.100.200"], ["192.168.100.200"]),
        (["2026-01-02", "02.01.2026", "10:30"], ["2026-01-02", "02.01.2026", "10:30"]),
        (["12E3", "1E400", "7"], ["12E3", "1E400", "7"]),
        (["NA", "DE", "FR", "12"], ["NA", "DE", "FR", "12"]),
    ],
)
def test_a_column_has_one_type(cells, values):
    assert list(map(repr, column(*cells))) == list(map(repr, values))


def test_options_settle_what_the_cells_leave_open():
    assert column("1.234", delimiter=",") == column("1.234", decimal=".") == [1.234]
    assert column("1.234", decimal=",") == [1234]
    assert column("1.10", "beta", text=("v",)) == ["1.10", "beta"]
    assert events("By,me\nland,2020\nPeru,1\n", layout=Layout(header=2)) == [
        {"land": "Peru", "2020": 1}
    ]
    assert events("a;b,c\nx;y,z\n", layout=Layout(delimiter=";")) == [{"a": "x", "b,c": "y,z"}]
    assert events("a,b\nTotal,1\n", layout=Layout(text=("a",))) == [{"a": "Total", "b": 1}]
    assert events("name\nLee, Al\n", format="tsv") == [{"name": "Lee, Al"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\nx;1.234\n", r"line 2: '1.234' in the column 'b' may have .* --decimal"),
        ('a,b\nx,"1,234"\n', r"line 2: '1,234' .* --decimal"),
        ("a;b\n1.5;2\n3;4,5\n", r"line 3: '4,5' in the column 'b' is no number.* --decimal"),
        ("a,b\nx,1\ny,#DIV/0!\n", r"line 3: '#DIV/0!' .* among numbers.* --text 'b'"),
        ("a,b\nx,$1\ny,€2\n", "line 3: '€2' .* another unit"),
        ("a,b\nx,5%\ny,0.5\n", "line 3: '0.5' .* another unit"),
        ("a;b,c\nx;y,z\n", "line 1: .* ',' or ';'; give --delimiter"),
        ("x,1\ny,2\n", "line 1: '1' is a number.* --header 1"),
        ("a,b,a\n1,2,3\n", "line 1: the header has the name 'a' twice"),
        ("a,,c\n1,2,3\n", "line 1: column 2 has no name, but has '2' on line 2"),
        ("a,b\n1,2\n3,4,5\n", "line 3: .* has 3 cells, .* in quotes"),
        ("a,b\n1,2\nSource: us\n", "line 3: .* has 1 cell,"),
        ("mag\n4,5\n1,5\n", "line 2: .* has 2 cells"),
        ("a,b\nx,1\nTotal,1\n", "line 3: 'Total' looks like a row of totals"),
        ('a,b\n"x\ny",1\n"z,2\nw,3\n', "line 4: a quote is never closed"),
        ('a,b\n"x" y,1\n', "line 2: text follows a closing quote"),
        ("name,,\nAda,Rome,x\nBo,Oslo,y\n", "line 1: .* too few names; give --header 2"),
        ("name\nSmith, Jo\nDoe, Al\nRoe, Ed\n", "line 1: .* too few names"),
        ("name,city\n\nAda,Rome,vip\nBo,Oslo,new\n", "line 1: .* --header 3"),
        ("colour,r,g\n#ff0000,255,0\n#00ff00,0\n", "line 3: .* has 2 cells"),
    ],
)
def test_an_ambiguous_table_names_the_line_the_cause_and_the_fix(text, message):
    with pytest.raises(BadInput, match=message):
        read(text, "t.csv")


def test_options_of_another_format_are_refused():
    with pytest.raises(BadInput, match="--at is for JSON"):
        read(PLAIN, at=JsonPath.parse("a"))
    with pytest.raises(BadInput, match="are for tables"):
        read("{}", layout=Layout(decimal=","))
    with pytest.raises(BadInput, match="'Zip' is none of the columns: 'town', 'zip'"):
        read(PLAIN, layout=Layout(text=("Zip",)))
    with pytest.raises(BadInput, match="no header on line 9"):
        read(PLAIN, layout=Layout(header=9))


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        (["12%"], "without the unit"),
        (["31/01/2026"], "ISO 8601"),
        (["4 kg", "5 kg"], "not compare it as a number"),
        (["1", "2", "03"], "'03' on line 4"),
    ],
)
def test_a_reading_that_may_surprise_has_a_note(cells, note):
    column(*cells, notes=(notes := []))
    assert [note in each for each in notes] == [True, False]


def test_the_columns_types_are_told_once():
    read(PLAIN, chunk_size=1, format="csv", notes=(notes := []))
    assert notes == ["the table has text in 'town', 'zip'; numbers in 'fee'"]


@pytest.mark.parametrize("name", ["t.csv", "-"])
@pytest.mark.parametrize("text", ["a,b", "a,b\n,\n", ",,\n", "sep=;\n"])
def test_a_table_with_no_rows_has_no_events(text, name):
    assert read(text, name) == []


def test_the_unnamed_first_column_of_a_data_frame_is_its_index():
    assert events(",a\nx,y\nz,w\n") == [{"index": "x", "a": "y"}, {"index": "z", "a": "w"}]


def test_a_files_last_row_counts_toward_the_types_and_a_pipes_must_agree():
    text = "n,zip\n" + "1,10001\n" * 500 + "2,02134\n"
    assert events(text, chunk_size=64)[0]["zip"] == "10001"
    with pytest.raises(BadInput, match=r"line 502: '02134' .* --text 'zip'"):
        read(text, "-", chunk_size=64)


def test_a_row_knows_its_line_after_cells_with_line_breaks():
    rows = read('T\n\na,b\n"x\r\ny",1\n\nz,2\n', chunk_size=3, format="csv")
    assert rows == [(4, {"a": "x\ny", "b": 1}), (7, {"a": "z", "b": 2})]


def test_a_long_table_is_not_held_in_memory(tmp_path):
    def peak(rows):
        (path := tmp_path / "t.csv").write_text("n,s\n" + f"1,{'x' * 200}\n" * rows)
        with path.open("rb") as file:
            tracemalloc.start()
            count = sum(1 for batch in read_events(file, Options(), print) for _ in batch)
            _, most = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        assert count == rows
        return most

    assert peak(20_000) < 2 * peak(2000)


WORDS = st.text('ab ,;\t|"\n', max_size=6).map(lambda text: f"x{text}y")
NUMBERS = st.integers(-(2**62), 2**62) | st.floats(allow_nan=False, allow_infinity=False)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.tuples(WORDS, NUMBERS, WORDS), min_size=1), st.sampled_from(",;\t|"))
def test_a_written_table_reads_back_or_is_refused(rows, delimiter):
    names, text = ("a", "n", "b"), io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([names, *rows])
    layout = Layout(decimal=".")
    try:
        got = events(text.getvalue(), "t.csv", layout=layout)
    except BadInput as error:
        got = events(text.getvalue(), "t.csv", layout=Layout(delimiter, decimal="."))
        assert "--delimiter" in str(error)  # noqa: PT017 - most tables are not refused
    assert got == [dict(zip(names, row, strict=True)) for row in rows]
