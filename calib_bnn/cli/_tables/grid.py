"""The rows of a text file or a sheet, as batches. No row of data is skipped, and no cell lost."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib_bnn._inputs.arrays import Ints
from calib_bnn._inputs.quoting import quote
from calib_bnn.cli._tables.layout import Layout, Row
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.cli._tables.table import RowBatch, Table

_NOT_BLANK = r"[^\s\v\p{Z}\x1a]"  # Control-Z once ended a file.


class Grid:
    """Drops the blank rows and the empty columns around a table."""

    def __init__(self, name: str, layout: Layout) -> None:
        self._name, self.layout = name, layout

    def table(self, n_rows: int, read: Callable[[], Iterator[RowBatch]]) -> Table:
        names, headers, start = self.layout.names, self.layout.headers, self.layout.top
        table = Table(self._name, names, n_rows, bool(headers), read, headers=headers)
        if start > 1:
            table.notes.append(f"The table starts in row {start}; see --header-row.")
        if not headers:
            table.notes.append("It has no header, so its columns are numbered from 0.")
        return table

    def of_columns(self, rows: Ints, columns: list[pa.Array]) -> RowBatch | None:
        """Nothing if the rows need a closer look."""
        spare = set(range(len(columns))).difference(self.layout.used)
        if self.layout.used[-1] >= len(columns) or any(_filled(columns[c]).any() for c in spare):
            return None
        columns = [columns[place] for place in self.layout.used]
        is_data = np.zeros(len(rows), dtype=bool)
        for column in columns:
            is_data |= _filled(column)
            if is_data.all():
                return RowBatch(rows, columns)
        kept = [column.filter(is_data) for column in columns]
        return RowBatch(rows[is_data], kept) if len(columns) > 1 else None

    def of_rows(self, rows: Iterable[Row]) -> RowBatch:
        used, lines, kept = self.layout.used, [], []
        for line, cells in rows:
            # In a lone column, "" is how writers mark a missing value.
            if "".join(cells).strip().strip("\x1a") or (cells, used) == ([""], [0]):
                lines.append(line)
                kept.append(cells if len(cells) == len(used) > used[-1] else self._fit(line, cells))
        columns = [pa.array(column, pa.string()) for column in zip(*kept, strict=True)]
        return RowBatch(np.array(lines, dtype=int), columns)

    def _fit(self, line: int, cells: list[str]) -> list[str]:
        used = self.layout.used
        if len(cells) <= used[-1]:
            column = quote(self.layout.names[bisect_left(used, len(cells))])
            raise InputError(
                f"{self._name}, row {line}, column {column}: the row ends early, with {len(cells)} "
                f"of {used[-1] + 1} cells ({quote(', '.join(cells))}). Complete it or remove it."
            )
        for place in sorted(set(range(len(cells))).difference(used)):
            if cells[place].strip():
                raise InputError(
                    f"{self._name}, row {line}, column {place + 1}: {quote(cells[place])} stands "
                    f"outside the {len(used)} columns of the table. Put quotation marks around a "
                    "cell that holds the separator, such as a number with a decimal comma; or see "
                    "--delimiter and --header-row."
                )
        return [cells[place] for place in used]


def _filled(cells: pa.Array) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, _NOT_BLANK))
