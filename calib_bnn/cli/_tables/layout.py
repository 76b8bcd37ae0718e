"""How a text table is laid out: its separator, its header and what stands above it."""

import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from calib_bnn._inputs.quoting import quote
from calib_bnn.cli._tables.numerals import read_either
from calib_bnn.cli._tables.refusals import InputError, check_width
from calib_bnn.cli._tables.splitting import Splitter, count_lines
from calib_bnn.cli._tables.table import NameIndex, tidy

# In order of preference: where a semicolon explains the file, a comma is a decimal mark.
_DELIMITERS = ("\t", ";", "|", ",", "; ", ", ", " ")
_SAMPLE_LINES = 200
_SAMPLE_CELLS = 20_000
_LEAST_LINES = 11


class TextLayout(NamedTuple):
    splitter: Splitter
    usual_width: int
    skipped_lines: int  # up to and including the header
    names: list[str]  # of the columns in use
    used: list[int]  # their places in a row; the other places are empty
    has_header: bool


class _Row(NamedTuple):
    line: int
    width: int
    cells: list[str]

    @property
    def filled(self) -> list[int]:
        return [place for place, cell in enumerate(self.cells) if cell.strip()]

    def get(self, place: int) -> str:
        return self.cells[place].strip() if place < len(self.cells) else ""


def find_layout(
    name: str, start: str, expected: Sequence[str], delimiter: str | None, header_row: int | None
) -> TextLayout:
    """Work out the layout from the ``start`` of a file whose header may hold ``expected`` names."""
    n_lines = (header_row or 0) + _SAMPLE_LINES
    lines = list(itertools.islice(io.StringIO(start, newline=""), n_lines))
    if lines and (declared := re.fullmatch(r'"?sep=([^"\w])"?[,;\t]*\s*', lines[0], re.I)):
        delimiter, lines[0] = delimiter or declared[1], "\n"
    # A name such as 2 could as well be a cell of data.
    wanted = NameIndex(each for each in expected if read_either(each) is None)
    readings = {}
    ranks: dict[str, tuple[int, ...]] = {}
    for mark in [delimiter] if delimiter else _DELIMITERS:
        # Long texts make spaces slow to try, and they cannot beat numbers under a known header.
        if mark != " " or all(rank[:3] != (True, True, True) for rank in ranks.values()):
            readings[mark] = _sample(lines, mark)
            ranks[mark] = _plausibility(readings[mark], mark, wanted)
    delimiter = max(ranks, key=ranks.__getitem__)
    rows = readings[delimiter]
    if not rows:
        raise InputError(f"{name} is empty.")
    check_width(name, max(row.width for row in rows))

    if header_row is None:
        first, has_header = _find_start(name, rows, wanted, expected)
    else:
        has_header = header_row > 0
        starts = [row.line for row in rows]
        if has_header and header_row not in starts:
            raise InputError(f"{name} has nothing in row {header_row}, which --header-row names.")
        first = starts.index(header_row) if has_header else 0
    top, body = rows[first], rows[first + has_header :]
    used = [place for place in range(len(top.cells)) if any(r.get(place) for r in [top, *body])]
    names = [tidy(top.cells[at]) if has_header else str(n) for n, at in enumerate(used)]
    skipped = top.line + count_lines(",".join(top.cells)) if has_header else top.line - 1
    return TextLayout(Splitter(delimiter), _usual_width(rows), skipped, names, used, has_header)


def _sample(lines: list[str], delimiter: str) -> list[_Row]:
    """The first rows that are not blank, and fewer of them if they are wide."""
    n_cells = itertools.accumulate(line.strip(",;\t\r\n").count(delimiter[0]) for line in lines)
    text = "".join(lines[: _LEAST_LINES + sum(count < _SAMPLE_CELLS for count in n_cells)])
    rows = []
    for width, batch in Splitter(delimiter).split(text, 1, 1):
        columns = [column.to_pylist() for column in batch.columns]
        for line, first, *rest in zip(batch.rows.tolist(), *columns, strict=True):
            first = re.sub("^# +(?=[^ ])", "", first or "")  # numpy.savetxt's header
            cells = rest if (first, delimiter) == ("#", " ") else [first, *rest]
            rows.append(_Row(line, width - (len(cells) == len(rest)), cells))
    return sorted(row for row in rows if row.filled)


def _usual_width(rows: list[_Row]) -> int:
    # Counted from the end, so that a tie goes to the data and not to a title.
    return Counter(row.width for row in reversed(rows)).most_common(1)[0][0]


def _has_name(row: _Row, wanted: NameIndex) -> bool:
    return any(map(wanted.find, row.cells))


def _plausibility(rows: list[_Row], delimiter: str, wanted: NameIndex) -> tuple[int, ...]:
    """The right separator gives numbers, in rows as wide as a header above them."""
    if not rows:
        return ()
    width = _usual_width(rows)
    counts = [sum(read_either(cell) is not None for cell in row.cells[:50]) for row in rows]
    numbers = sorted(counts)[len(counts) // 2]
    # A lone column of decimal commas splits in two, but its header does not.
    splits_numbers = rows[0].width == 1 and counts[0] == 0 and width == 2 == numbers
    splits_numbers &= all(count == 2 for count in counts[1:]) and not any(
        "." in cell for row in rows[1:] for cell in row.cells
    )
    has_header = any(row.width == width and _has_name(row, wanted) for row in rows[:20])
    has_stray_quotes = any(cell.startswith(' "') for cell in rows[-1].cells)
    # Text holds spaces and numbers, so spaces separate only where nothing else does.
    return (
        numbers > 0,
        has_header,
        not splits_numbers,
        delimiter != " ",
        width > 1,
        numbers,
        not has_stray_quotes,
    )


def _find_start(
    name: str, rows: list[_Row], wanted: NameIndex, expected: Sequence[str]
) -> tuple[int, bool]:
    """The first row of the table, and whether it is a header. No row of data is passed over."""
    width = _usual_width(rows)
    body = [row for row in rows[len(rows) // 2 :] if row.width == width] or rows[-1:]
    numeric = [
        place
        for place in range(width)
        if 2 * sum(read_either(row.get(place)) is not None for row in body) > len(body)
    ]
    fractional = [place for place in numeric if any(_is_fraction(row.get(place)) for row in body)]
    usual_filled = max(len(row.filled) for row in body)

    # A title has fewer cells than the table, or stands above a row with the expected names.
    full, narrow_headers = [], []
    for position, row in enumerate(rows):
        is_full = 2 * len(row.filled) > usual_filled and row.width >= width - 1
        is_wide = is_full or row.width >= width
        if is_wide and any(_is_fraction(row.get(place)) for place in fractional):
            full.append(position)
            if all(read_either(row.get(place)) is not None for place in numeric):
                break
        elif _has_name(row, wanted) and is_full:
            return position, True
        elif is_full:
            full.append(position)
        elif _has_name(row, wanted) and len(row.filled) > 1:
            narrow_headers.append(position)
    if narrow_headers:  # The rows below it will be refused for their extra cells.
        return narrow_headers[-1], True
    first = full[0] if full else 0
    return first, _is_header(name, rows[first], numeric, fractional, expected)


def _is_fraction(cell: str) -> bool:
    return read_either(cell) is not None and not cell.lstrip("+-").isdigit()


def _is_header(
    name: str, row: _Row, numeric: list[int], fractional: list[int], expected: Sequence[str]
) -> bool:
    if any(_is_fraction(row.get(place)) for place in fractional):
        return False
    if not numeric or any(read_either(row.get(place)) is None for place in numeric):
        return True
    # Whole numbers above fractions: pandas numbers its columns so, but they could be scores.
    cells = [row.get(place) for place in fractional]
    if not cells or len(set(cells)) < len(cells):
        return False
    counts_columns = row.cells == [str(place) for place in range(row.width)]
    if (counts_columns and row.width > 2) or (len(cells) > 1 and set(cells) == set(expected)):
        return True
    raise InputError(
        f"{name}, row {row.line}: {quote(', '.join(row.cells))} could be a header or a row "
        f"of scores. Pass --header-row {row.line} if it is the header, or --header-row 0 if "
        "the file has none."
    )
