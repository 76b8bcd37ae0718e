"""Where a table lies among the rows of a file: its header, and what stands above it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from calib_bnn._inputs.quoting import quote
from calib_bnn.cli._tables.numerals import read_either
from calib_bnn.cli._tables.refusals import InputError, check_width
from calib_bnn.cli._tables.table import NameIndex, tidy

_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 20_000
_LEAST_ROWS = 11

# A row's number as the user counts it, and its cells.
Row: TypeAlias = tuple[int, list[str]]


class Layout(NamedTuple):
    top: int  # the row of the header, or else the first
    start: int  # the first row of data
    width: int  # of most rows
    used: list[int]  # the places in a row that are columns; the others are empty
    names: list[str]
    headers: list[str]  # as they were typed; none if there is no header


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        return len(self.cells)

    @property
    def filled(self) -> list[int]:
        return [place for place, cell in enumerate(self.cells) if cell.strip()]

    def get(self, place: int) -> str:
        return self.cells[place].strip() if place < len(self.cells) else ""


def find_layout(
    name: str, all_rows: Iterable[Row], expected: Sequence[str], header_row: int | None
) -> Layout:
    """From the first rows of a file whose header may hold ``expected`` names."""
    rows, n_cells = [], 0
    for row in map(_Row._make, all_rows):
        if row.line >= (header_row or 0) and (row.filled or row.cells == [""]):
            rows.append(row)
            n_cells += row.width
        if len(rows) >= (_SAMPLE_ROWS if n_cells < _SAMPLE_CELLS else _LEAST_ROWS):
            break
    # A lone "" is a missing value, which may be the first row of data.
    lines, rows = [row.line for row in rows], [row for row in rows if row.filled]
    if header_row and not (rows and rows[0].line == header_row):
        raise InputError(f"{name} has nothing in row {header_row}, which --header-row names.")
    if not rows:
        raise InputError(f"{name} is empty.")
    check_width(name, max(row.width for row in rows))
    # Counted from the end, so that a tie goes to the data and not to a title.
    width = Counter(row.width for row in reversed(rows)).most_common(1)[0][0]
    # numpy.savetxt puts "# " before its header, which spaces split off.
    rows = [_Row(n, c[1:] if c[0] == "#" and len(c) == width + 1 else c) for n, c in rows]

    first, has_header = 0, bool(header_row)
    if header_row is None:
        first, has_header = _find_start(name, rows, width, expected)
    top, body = rows[first], rows[first + has_header :]
    if not body:
        raise InputError(f"{name} has no rows of data.")
    n_places = top.width if has_header else max(top.width, width)
    used = [place for place in range(n_places) if any(r.get(place) for r in [top, *body])]
    if not has_header:
        return Layout(top.line, top.line, width, used, list(map(str, range(len(used)))), [])
    headers = [top.get(place) for place in used]
    names = list(map(tidy, headers))
    if _is_fraction(body[0].get(used[0])):  # "# of visits" is a count, and "# score" is savetxt's.
        names[0] = names[0].removeprefix("# ")
    return Layout(top.line, lines[lines.index(top.line) + 1], width, used, names, headers)


def _find_start(
    name: str, rows: list[_Row], width: int, expected: Sequence[str]
) -> tuple[int, bool]:
    """The first row of the table, and whether it is a header. No row of data is passed over."""
    # A name such as 2 could as well be a cell of data.
    wanted = NameIndex(each for each in expected if read_either(each) is None)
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
        elif any(map(wanted.find, row.cells)) and is_full:
            return position, True
        elif is_full:
            full.append(position)
        elif any(map(wanted.find, row.cells)) and len(row.filled) > 1:
            narrow_headers.append(position)
    if narrow_headers:  # The rows below it will be refused for their extra cells.
        return narrow_headers[-1], True
    first = full[0] if full else 0
    if _is_header(name, rows[first], numeric, fractional, expected):
        return first, True
    # With no header below it, a row with a score or a column's name is no title, but a misfit.
    for position, row in enumerate(rows[:first]):
        if any(_is_fraction(row.get(place)) for place in fractional):
            return position, False
        if any(map(wanted.find, re.split("[,;\t|]", ",".join(row.cells)))):
            return position, True
    return first, False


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
