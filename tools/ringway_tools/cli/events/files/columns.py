"""What the cells of a table mean: numbers as spreadsheets show them, booleans, or text.

A type belongs to a column, not to a cell. If `02134` were text and `10001` a number, no filter
would match both. So `Columns` first observes cells, then settles each column's type and the table's
decimal mark, and only then converts. Where the cells allow two readings, it raises.

A cell is judged by its shape, in which each digit from 1 to 9 is a 1. A column of a million numbers
has a few dozen shapes.
"""

import enum
import functools
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from ringway_tools.cli.events.files.text import BadLine

_TO_SHAPE = bytes.maketrans(b"23456789", b"11111111")
_MISSING = {"", "-", "\u2013", "\u2014", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"}
_INFINITIES = {"inf", "-inf", "infinity", "-infinity"}
_MAX_EXACT_FLOAT = 2.0**53  # below which a float holds every whole number
_NAMES_SHOWN = 20  # of each type, in the summary of a wide table
_BOOLEANS = {"true": True, "false": False}

_UNIT = "[$\u00a2-\u00a5\u20a0-\u20bf%]"
_SHOWN_NUMBER = re.compile(
    rf"""(?P<bracket>\()? (?P<sign>[-+\u2212])? (?:(?P<before>{_UNIT})\ ?)? (?P<inner>[-\u2212])?
    (?P<digits>[.,]?[0-9](?:[0-9.,'\u2019\ ]*[0-9])?) (?P<exponent>[eE][-+]?[0-9]{{1,3}})?
    (?P<trailing>-)? (?:\ ?(?P<after>{_UNIT}))? (?(bracket)\))""",
    re.VERBOSE,
)
# Digits with each decimal mark: in groups of three, or of two and three as in India, or in none.
_DIGITS = {
    mark: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}([{other}'\u2019 ])(?:[0-9]{{3}}\1)*[0-9]{{3}}{indian})"
        rf"(?:[{mark}][0-9]+)?"
    )
    for mark, other, indian in [(".", ",", "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"), (",", ".", "")]
}
_UNGROUPED = {
    ".": str.maketrans("", "", ",'\u2019 "),
    ",": str.maketrans(",", ".", ".'\u2019 "),
}
# Digits that name something: with a leading zero, too many for 64 bits, a telephone number, or
# like 12E3, since a spreadsheet writes an exponent with a sign.
_CODE = re.compile(r"0[0-9]+|-?[0-9]{20,}|\+[0-9]{8,}|[0-9]+E[0-9]+")
_IP_ADDRESS = re.compile(r"([0-9]{1,3}\.){3}[0-9]{1,3}")  # and not billions, with points between
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
# Text that a user may expect a filter to compare, and what to tell that user.
_LOOKALIKES = {
    re.compile(r"\d{1,2}([/.-])\d{1,2}\1\d{2,4}\b.*|\d{4}/\d\d?/\d\d?\b.*|\d\d?[ -]\w{3}[ -]\d+"): (
        "filters read only ISO 8601 as a time"
    ),
    re.compile(r"-?[\d.,]+ ?[^\W\d]{1,3}|-?[\d.,]+"): "filters will not compare it as a number",
}


class CellKind(enum.Enum):
    MISSING = "nothing"
    NUMBER = "numbers"
    BOOLEAN = "booleans"
    CODE = "codes"
    TEXT = "text"


@dataclass(frozen=True)
class CellFormat:
    """How a cell is written."""

    kind: CellKind
    marks: str = ""  # the decimal marks with which it is a number; empty if that is no matter
    unit: str = ""
    is_json: bool = False  # the whole column can then be parsed in one call


@dataclass(frozen=True)
class _Cell:
    line: int
    text: str


_TEXT = CellFormat(CellKind.TEXT)


@functools.lru_cache(4096)
def form_of(cell: str) -> CellFormat:
    if (lower := cell.lower()) in _MISSING:
        return CellFormat(CellKind.MISSING, is_json=not cell)
    if lower in _BOOLEANS:
        return CellFormat(CellKind.BOOLEAN)
    if lower in _INFINITIES:
        return CellFormat(CellKind.NUMBER)
    if not (shown := _SHOWN_NUMBER.fullmatch(cell)) or _IP_ADDRESS.fullmatch(cell):
        return _TEXT
    if _CODE.fullmatch(cell):
        return CellFormat(CellKind.CODE)
    marks = "".join(mark for mark, digits in _DIGITS.items() if digits.fullmatch(shown["digits"]))
    signs = sum(map(bool, shown.group("bracket", "sign", "inner", "trailing")))
    if not marks or signs > 1 or (shown["before"] and shown["after"]):
        return _TEXT
    has_mark = "." in cell or "," in cell
    unit = shown["before"] or shown["after"] or ""
    return CellFormat(
        CellKind.NUMBER, marks if has_mark else "", unit, bool(_JSON_NUMBER.fullmatch(cell))
    )


def _number(cell: str, mark: str) -> int | float | None:
    if not (shown := _SHOWN_NUMBER.fullmatch(cell)):
        return float(cell) if cell.lower() in _INFINITIES else None
    digits = shown["digits"].translate(_UNGROUPED[mark]) + (shown["exponent"] or "")
    value = int(digits) if digits.isdecimal() and len(digits) < 20 else float(digits)
    is_negative = any(shown.group("bracket", "inner", "trailing")) or shown["sign"] not in (
        None,
        "+",
    )
    return -value if is_negative else value


class _Column:
    """The formats seen in one column, and the type that they settle for all its cells."""

    def __init__(self, name: str, is_text: bool) -> None:
        self.name = name
        self.kind = CellKind.TEXT if is_text else None  # until it is settled
        self.first: dict[CellFormat, _Cell] = {}  # in the order of their lines
        self._counts: Counter[CellKind] = Counter()

    def observe(self, lines: Sequence[int], cells: Sequence[str]) -> None:
        if self.kind is CellKind.TEXT or not cells:
            return
        shapes = "\0".join(cells).encode().translate(_TO_SHAPE).decode().split("\0")
        for shape, count in Counter(shapes).items():
            form = form_of(shape)
            self._counts[form.kind] += count
            if form not in self.first:
                index = shapes.index(shape)
                self.first[form] = _Cell(lines[index], cells[index])

    def settle(self, note: Callable[[str], None]) -> None:
        """Choose the type once there is a value, and from then on hold all cells to it."""
        if self.kind is None and (kind := self._commonest()):
            self.kind = kind
            self._remark(note)
        if self.kind in (None, CellKind.TEXT):
            return
        units: dict[str, _Cell] = {}
        for form, cell in self.first.items():
            if form.kind not in (self.kind, CellKind.MISSING):
                raise self.error(cell, f"is among {self.kind.value}; mend the cell")
            if form.unit or (form.kind is CellKind.NUMBER and self._has_percent()):
                units.setdefault(form.unit, cell)
        if len(units) > 1:
            usual, odd, *_ = units.values()
            raise self.error(odd, f"has another unit than {usual.text!r}; use one unit")

    def convert(self, cells: Sequence[str], mark: str) -> Sequence[Any]:
        if self.kind is CellKind.BOOLEAN:
            return [_BOOLEANS.get(cell.lower()) for cell in cells]
        if self.kind is not CellKind.NUMBER:
            return [cell or None for cell in cells]
        if all(form.is_json and (mark == "." or not form.marks) for form in self.first):
            array = f"[{','.join([cell or 'null' for cell in cells])}]"
            numbers = msgspec.json.decode(array, type=list[int | float | None])
        else:
            numbers = [_number(cell, mark) for cell in cells]
        # To a spreadsheet, 12.00 and 1.2E+01 are only ways to show 12.
        return [
            int(each)
            if type(each) is float and each.is_integer() and abs(each) < _MAX_EXACT_FLOAT
            else each
            for each in numbers
        ]

    def error(self, cell: _Cell, reason: str) -> BadLine:
        return BadLine(
            cell.line,
            f"{cell.text[:40]!r} in the column {self.name!r} {reason}, or give "
            f"--text {self.name!r} to send that column as text",
        )

    def _commonest(self) -> CellKind | None:
        """Numbers win a tie, so that a stray word is reported and does not turn them to text."""
        if self._counts[CellKind.CODE]:
            return CellKind.TEXT
        kind = max((CellKind.NUMBER, CellKind.BOOLEAN, CellKind.TEXT), key=self._counts.__getitem__)
        return kind if self._counts[kind] else None

    def _has_percent(self) -> bool:
        """A bare 0.5 beside 50% may be either a half or half a percent."""
        return any(form.unit == "%" for form in self.first)

    def _remark(self, note: Callable[[str], None]) -> None:
        if self.kind is CellKind.NUMBER:
            if cell := next((cell for form, cell in self.first.items() if form.unit), None):
                note(f"the column {self.name!r} is sent without the unit of {cell.text!r}")
        elif code := self.first.get(CellFormat(CellKind.CODE)):
            if self._counts[CellKind.CODE] < self._counts[CellKind.NUMBER]:
                note(
                    f"the column {self.name!r} is text, for {code.text[:40]!r} on line {code.line}"
                )
        else:
            for cell in self.first.values():
                if why := next((w for p, w in _LOOKALIKES.items() if p.fullmatch(cell.text)), None):
                    note(f"the column {self.name!r} is text, even {cell.text[:40]!r}: {why}")
                    return


class Columns:
    """Infers the type of each column of a table, and the decimal mark that they all share."""

    def __init__(
        self,
        names: Sequence[str],
        text: Collection[str],
        decimal: str | None,
        delimiter: str,
        note: Callable[[str], None],
    ) -> None:
        self._columns = [_Column(name, name in text) for name in names]
        self._mark = decimal
        self._delimiter = delimiter
        self._note = note

    def observe(self, lines: Sequence[int], cells: Sequence[Sequence[str]]) -> None:
        """`cells` has a sequence for each column, with a cell for each of the lines."""
        for column, its_cells in zip(self._columns, cells, strict=True):
            column.observe(lines, its_cells)

    def settle(self) -> None:
        """Raises unless all cells so far have one reading, which agrees with the earlier ones."""
        for column in self._columns:
            column.settle(self._note)
        marked = [
            (form.marks, column, cell)
            for column in self._columns
            if column.kind is CellKind.NUMBER
            for form, cell in column.first.items()
            if form.marks
        ]
        marked.sort(key=lambda each: each[2].line)
        if marked and not self._mark:
            certain = next((marks for marks, _, _ in marked if len(marks) == 1), None)
            self._mark = certain or self._usual_mark(marked)
            if self._mark == self._delimiter:
                self._note("commas in numbers are read as decimal marks: see --decimal and --text")
        for marks, column, cell in marked:
            if self._mark and self._mark not in marks:
                reason = f"is no number, as the table's decimal mark is {self._mark!r}"
                raise column.error(cell, f"{reason}; mend the cell, give --decimal")

    def summary(self) -> str:
        """The names and types that filters will see."""
        names: dict[CellKind, list[str]] = {}
        for column in self._columns:
            names.setdefault(column.kind or CellKind.MISSING, []).append(repr(column.name))
        return "; ".join(
            f"{kind.value} in {', '.join(its[:_NAMES_SHOWN])}{', ...' * (len(its) > _NAMES_SHOWN)}"
            for kind, its in names.items()
        )

    def convert(self, cells: Sequence[Sequence[str]]) -> list[Sequence[Any]]:
        pairs = zip(self._columns, cells, strict=True)
        return [column.convert(its_cells, self._mark or ".") for column, its_cells in pairs]

    def _usual_mark(self, marked: list[tuple[str, _Column, _Cell]]) -> str:
        """For a table with only numbers like 1.234. Commas separate cells where points are used."""
        for _, column, cell in marked:
            if self._delimiter != "," or "," in cell.text:
                raise column.error(
                    cell, "may have decimals or thousands; give --decimal . or --decimal ,"
                )
        return "."
