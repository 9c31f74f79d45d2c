"""Events in CSV and TSV, as spreadsheets save them: a row an event, named by the header.

A file is read twice, in bounded memory: once to check every row and find the columns' types, and
once to send. A pipe is sent as it arrives, so its first rows decide, and later ones must agree.
"""

import csv
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from ringway import BadInput
from ringway_tools.cli.events.files.columns import CellKind, Columns, form_of
from ringway_tools.cli.events.files.options import Layout
from ringway_tools.cli.events.files.text import MAX_LINE, BadLine, Batch, Text

DELIMITERS = ",;\t|"

_SAMPLE_ROWS = 50  # in which the delimiter and the header are looked for
_PIPE_SAMPLE_ROWS = 4  # for which a pipe of one column waits, in case they are titles
_SAMPLE_SIZE = 32 << 10  # characters, which bound the time that finding the delimiter takes
_INDEX = "index"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?')
_NO_BREAK_SPACE = re.compile("[\u00a0\u202f]")
_COMMENT = re.compile(r"#(?!\w+$)")  # and not a cell such as #12 or #ff0000
_TOTAL = re.compile(r"((grand|sub)[ -]?)?totals?:?|sum:?|summe:?|gesamt:?", re.IGNORECASE)

Row = tuple[int, list[str]]  # the line where it begins, and its cells


def read_table(
    text: Text, layout: Layout, note: Callable[[str], None], *, tabs: bool
) -> Iterator[Batch]:
    blocks = _normalized(text)
    head = _head(blocks, layout.header or 1, text.is_pipe)
    hint = _EXCEL_HINT.fullmatch(head[0].strip(" "))
    given = layout.delimiter or (hint and hint[1]) or ("\t" if tabs else None)
    skipped = layout.header - 1 if layout.header else 1 if hint else 0
    delimiter = given or _find_delimiter(head[skipped:], skipped + 1)

    batches = _rows(itertools.chain([head], blocks), delimiter, skipped)
    first_rows = next(batches, [])
    if not (header := _Header.find(first_rows, layout, note)):
        if layout.header:
            raise BadInput(f"the file has no header on line {layout.header}")
        return
    batches = itertools.chain([first_rows], batches)
    columns = Columns(header.names, layout.text, layout.decimal, delimiter, note)
    if not text.is_pipe:
        for rows in batches:
            columns.observe(*header.columns_of(rows))
        text.rewind()
        batches = _rows(_normalized(text), delimiter, skipped)
        columns.settle()
    is_described = False
    for rows in batches:
        lines, cells = header.columns_of(rows)
        columns.observe(lines, cells)  # a file too, which may have grown since it was checked
        columns.settle()
        if lines and not is_described:
            note(f"the table has {columns.summary()}")
            is_described = True
        values = zip(*columns.convert(cells), strict=True)
        events = map(dict, map(zip, itertools.repeat(header.names), values))
        yield zip(lines, events, strict=True)


def _normalized(text: Text) -> Iterator[list[str]]:
    """Accents and spaces as a user would type them in a filter."""
    for lines in text.lines():
        if not (block := "\n".join(lines)).isascii():
            lines = _NO_BREAK_SPACE.sub(" ", unicodedata.normalize("NFC", block)).split("\n")
        yield lines


def _head(blocks: Iterator[list[str]], first: int, is_pipe: bool) -> list[str]:
    """The lines of whole blocks, until those from line `first` on can show the table's layout."""
    head: list[str] = []
    size = filled = delimited = 0
    for lines in blocks:
        sample = _filled(lines[max(0, first - 1 - len(head)) :])
        head += lines
        size += sum(map(len, lines)) + len(lines)
        filled += len(sample)
        delimited += sum(any(each in line for each in DELIMITERS) for line in sample)
        if is_pipe and (delimited > 1 or filled >= _PIPE_SAMPLE_ROWS):
            break
        if filled >= _SAMPLE_ROWS or size > MAX_LINE:
            break
    return head


def _find_delimiter(lines: list[str], first: int) -> str:
    lines = [line for line in lines if line.strip()][:_SAMPLE_ROWS]
    sample = "\n".join(lines)[:_SAMPLE_SIZE]
    if len(present := [each for each in DELIMITERS if each in sample]) < 2:
        return present[0] if present else ","

    def fits_every_line(delimiter: str) -> bool:
        rows = csv.reader(sample.split("\n"), delimiter=delimiter, skipinitialspace=True)
        widths = set(map(len, rows))
        return len(widths) == 1 and widths != {1}

    if len(fitting := list(filter(fits_every_line, present))) == 1:
        return fitting[0]
    from clevercsv import Detector  # slow to import, and most tables do not need it

    if not fitting and (dialect := Detector().detect(sample, delimiters=present)):
        return dialect.delimiter or ","
    choices = " or ".join(map(repr, fitting or present))
    raise BadLine(first, f"the cells may be separated by {choices}; give --delimiter")


def _rows(blocks: Iterable[list[str]], delimiter: str, skipped: int) -> Iterator[list[Row]]:
    """A batch for each block, so that a pipe's rows do not wait for later ones."""
    arrived = 0  # lines
    line = skipped + 1  # where the next row begins

    def lines() -> Iterator[str]:
        nonlocal arrived
        unfinished = 0  # characters since the last row that ended
        for block in blocks:
            row_line, arrived = line, arrived + len(block)
            yield from [each + "\n" for each in block]
            unfinished = unfinished + sum(map(len, block)) + len(block) if line == row_line else 0
            if unfinished > MAX_LINE and line > skipped + 1:
                raise csv.Error("unexpected end of data")

    csv.field_size_limit(MAX_LINE)
    source = itertools.islice(lines(), skipped, None)
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    batch: list[Row] = []
    goal = 0
    try:
        for cells in reader:
            batch.append((line, cells))
            line, goal = skipped + reader.line_num + 1, goal or arrived
            if line > goal:
                yield batch
                batch, goal = [], 0
    except csv.Error as error:
        is_stray = "expected after" in str(error)
        cause = "text follows a closing quote" if is_stray else "a quote is never closed"
        raise BadLine(line, f'{cause}; put the cell in quotes, and write a " in it as ""') from None
    if batch:
        yield batch


def _filled(cells: Sequence[str]) -> list[str]:
    return [text for cell in cells if (text := cell.strip())]


class _Header:
    """The row that names the columns. A column with no name must be empty, and is left out."""

    def __init__(self, line: int, cells: list[str], layout: Layout) -> None:
        self._line = line
        self._cells = [cell.strip() for cell in cells]
        self._text = layout.text
        self._named = [index for index, name in enumerate(self._cells) if name]
        self.names = _filled(cells)
        name, count = Counter(self.names).most_common(1)[0]
        if count > 1:
            raise self._error(f"the header has the name {name!r} twice; rename one")
        if unknown := [name for name in layout.text if name not in self.names]:
            known = ", ".join(map(repr, self.names[:20]))
            raise BadLine(line, f"--text {unknown[0]!r} is none of the columns: {known}")

    @classmethod
    def find(cls, rows: list[Row], layout: Layout, note: Callable[[str], None]) -> "_Header | None":
        if not (filled := [row for row in rows if _filled(row[1])][:_SAMPLE_ROWS]):
            return None
        index = 0 if layout.header else _count_titles(filled)
        (line, cells), *below = filled[index:]
        if index:
            _require_titles(filled[:index], line, below)
            note(f"the header is on line {line}, and the lines above it are left out")
        # pandas and R write the rows' labels as a first column with no name.
        lacks_first = not cells[0].strip() and len(_filled(cells)) == len(cells) - 1
        if lacks_first and below and below[0][1][0].strip() and _INDEX not in cells:
            note(f"the first column has no name, and is sent as {_INDEX!r}")
            cells = [_INDEX, *cells[1:]]
        header = cls(line, cells, layout)
        header._check_names(layout)
        return header

    def columns_of(self, rows: list[Row]) -> tuple[Sequence[int], list[Sequence[str]]]:
        """The lines of the rows of data, and each named column's cells."""
        width = len(self._cells)
        data = []
        for row in rows:
            line, cells = row
            if line <= self._line:
                continue
            first = cells[0].strip() if cells else ""
            is_plain = len(cells) == width and first and first != self._cells[0]
            if (is_plain and not _TOTAL.fullmatch(first)) or self._is_data(line, cells):
                data.append(row)
        lines = [line for line, _ in data]
        columns = [list(map(str.strip, each)) for each in zip(*[c for _, c in data], strict=True)]
        if not data:
            return lines, [[] for _ in self.names]
        for index, cells in enumerate(columns):
            if not self._cells[index] and any(cells):
                at = next(at for at, cell in enumerate(cells) if cell)
                raise self._error(
                    f"column {index + 1} has no name, but has {cells[at][:40]!r} on line "
                    f"{lines[at]}; name it"
                )
        return lines, [columns[index] for index in self._named]

    def _is_data(self, line: int, cells: list[str]) -> bool:
        """For a row that is out of the ordinary. Makes it as wide as the header, or raises."""
        width, filled = len(self._cells), _filled(cells)
        if not filled or filled == _filled(self._cells):  # files that were joined repeat the header
            return False
        if len(cells) <= self._named[-1] and _COMMENT.match(cells[0]):
            return False
        if len(cells) <= self._named[-1] or _filled(cells[width:]):
            fix = (
                "put a cell in quotes if it has the delimiter in it"
                if len(cells) > width
                else "fill the row or remove it"
            )
            raise BadLine(
                line,
                f"the row that starts with {filled[0][:40]!r} has {_cells(len(cells))}, and the "
                f"header on line {self._line} has {width}; {fix}, or give --delimiter or --header",
            )
        cells[:] = (cells + [""] * width)[:width]
        label, *others = filled
        column = self._cells[[cell.strip() for cell in cells].index(label)]
        is_sum = others and all(form_of(cell).kind is CellKind.NUMBER for cell in others)
        if is_sum and _TOTAL.fullmatch(label) and column not in self._text:
            raise BadLine(
                line,
                f"{label!r} looks like a row of totals; remove the row, or give --text {column!r} "
                "to send it as an event",
            )
        return True

    def _check_names(self, layout: Layout) -> None:
        for name in self.names:
            if not layout.header and form_of(name).kind in (CellKind.NUMBER, CellKind.CODE):
                raise BadLine(
                    self._line,
                    f"{name!r} is a number, so this may be data and not a header; add a line of "
                    f"names above it, or give --header {self._line} if these are the names",
                )
        other = next((each for each in DELIMITERS if each in self.names[0]), None)
        if other and len(self.names) == 1 and not layout.delimiter:
            raise self._error(f"the header is one name with {other!r} in it; give --delimiter")

    def _error(self, reason: str) -> BadLine:
        return BadLine(self._line, f"{reason}, or give --header with the line that has the names")


def _count_titles(rows: list[Row]) -> int:
    """How many rows are above the header: titles of one cell, and narrow rows before a gap."""
    widths = [len(_filled(cells)) for _, cells in rows]
    indents = [next(at for at, cell in enumerate(cells) if cell.strip()) for _, cells in rows]
    count = 0
    for index, (line, cells) in enumerate(rows[1:], 1):
        has_numbers = any(form_of(cell).kind is CellKind.NUMBER for cell in _filled(cells))
        if has_numbers or widths[index] <= max(widths[:index]):
            continue
        follows_gap = line > rows[index - 1][0] + 1
        follows_titles = all(
            (widths[at] == 1 and indents[at] <= indents[index]) or rows[at][1][0].startswith("#")
            for at in range(count, index)
        )
        if follows_gap or (follows_titles and index + 1 < len(rows)):
            count = index
    return count


def _require_titles(titles: list[Row], header: int, below: list[Row]) -> None:
    """A header with too few names looks like a title. Only numbers below, or a gap, tell which."""
    has_numbers = any(form_of(c).kind is CellKind.NUMBER for _, row in below for c in _filled(row))
    others = [(line, cells) for line, cells in titles if not cells[0].startswith("#")]
    if others and not has_numbers:
        line, cells = others[-1]
        if len(_filled(cells)) > 1 or header == titles[-1][0] + 1:
            raise BadLine(
                line,
                f"this may be a title, or a header with too few names; give --header {header} if "
                "the names are on that line, or else name each column or give --delimiter",
            )


def _cells(count: int) -> str:
    return "1 cell" if count == 1 else f"{count} cells"
