"""The rows of a text file or a sheet, as a table. No row of data is skipped, and no cell lost."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib_bnn._inputs.quoting import quote
from calib_bnn.cli._tables.layout import Layout, Row
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.cli._tables.table import RowBatch, Table

_NOT_BLANK = r"[^\s\v\p{Z}\x1a]"  # Control-Z once ended a file.


def grid_table(
    name: str, layout: Layout, n_rows: int, blocks: Callable[[], Iterator[RowBatch]]
) -> Table:
    def read() -> Iterator[RowBatch]:
        return (_trimmed(table, layout.used, block) for block in blocks())

    table = Table(name, layout.names, n_rows, bool(layout.headers), read, headers=layout.headers)
    if layout.top > 1:
        table.notes.append(f"The table starts in row {layout.top}; see --header-row.")
    if not layout.headers:
        table.notes.append("It has no header, so its columns are numbered from 0.")
    return table


def as_block(rows: Iterable[Row], layout: Layout) -> RowBatch:
    """With nulls where a row ends early, and all that is right of the table in one column."""
    end = layout.used[-1] + 1
    lines, cells = zip(*rows, strict=True)
    cut = (row if len(row) <= end else [*row[:end], "".join(row[end:])] for row in cells)
    return RowBatch(np.array(lines), [pa.array(each, pa.string()) for each in zip_longest(*cut)])


def _trimmed(table: Table, used: list[int], block: RowBatch) -> RowBatch:
    """Without the blank rows, and the empty columns around the table."""
    rows, columns, _ = block
    columns = columns + [pa.nulls(len(rows), pa.string())] * (used[-1] + 1 - len(columns))
    # In a lone column, "" is how writers mark a missing value.
    is_data = _matches(columns[0], "^$") if len(columns) == 1 else np.zeros(len(rows), dtype=bool)
    for column in columns:
        if (is_data := is_data | _matches(column, _NOT_BLANK)).all():
            break
    else:
        rows, columns = rows[is_data], [column.filter(is_data) for column in columns]
    for place in sorted(set(range(len(columns))).difference(used)):
        for row in np.flatnonzero(_matches(columns[place], _NOT_BLANK)):
            raise InputError(
                f"{table.name}, row {rows[row]}, column {place + 1}: {quote(columns[place][row])} "
                f"stands outside the {len(used)} columns of the table. Put quotation marks around "
                "a cell that holds the separator, such as a number with a decimal comma; or see "
                "--delimiter and --header-row."
            )
    for row in np.flatnonzero(columns[used[-1]].is_null()):
        cells = [str(column[row]) for column in columns if column[row].is_valid]
        seen = f"with {len(cells)} of {used[-1] + 1} cells ({quote(', '.join(cells))})"
        cause = f"the row ends early, {seen}. Complete it or remove it."
        raise table.cell_error(rows[row], bisect_left(used, len(cells)), cause)
    return RowBatch(rows, [columns[place] for place in used])


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))
