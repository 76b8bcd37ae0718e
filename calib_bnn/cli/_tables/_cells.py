"""Columns as numbers or text, with the row, column and cause of any cell that is neither."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib_bnn._inputs.scores import HUGE
from calib_bnn._inputs.types import Floats
from calib_bnn.cli._console import quote
from calib_bnn.cli._tables._numbers import (
    OTHER_MARK,
    could_be_thousands,
    count_marks,
    read_either,
    read_number,
    read_numbers,
)
from calib_bnn.cli._tables._table import Block, Table

_SAMPLE_CELLS = 100_000
_MARK_NAMES = {".": "point", ",": "comma"}


def is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def _is_numeric(column: pa.Array) -> bool:
    kind = column.type
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def _as_floats(column: pa.Array) -> Floats:
    if not _is_numeric(column):
        return np.full(len(column), np.nan)
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def as_text(column: pa.Array) -> pa.Array:
    """Any column as strings, with an empty one for a missing value."""
    try:
        return column.cast(pa.string()).fill_null("")
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pa.array(["" if cell is None else str(cell) for cell in column.to_pylist()])


def _sample(table: Table, columns: Sequence[int]) -> list[pa.Array]:
    """Rows spread over the first block, so that sorted files show their variety."""
    block = table.first_block
    step = max(1, len(block.rows) // max(10, _SAMPLE_CELLS // len(table.names)))
    rows = np.arange(0, len(block.rows), step)
    return [block.columns[column].take(rows) for column in columns]


def sample_numbers(table: Table) -> Floats:
    """Some rows of every column, with NaN for what is no number under either decimal mark."""
    columns = [
        [read_either(cell or "") for cell in cells.to_pylist()]
        if is_text(cells)
        else _as_floats(cells)
        for cells in _sample(table, range(len(table.names)))
    ]
    return np.array(columns, dtype=float).T


class NumberReader:
    """Reads some columns of each block, all with the same decimal mark."""

    def __init__(self, table: Table, columns: Sequence[int], mark: str | None) -> None:
        self._table, self._columns = table, list(columns)
        self._mark = mark or self._find_mark()

    def read(self, block: Block) -> Floats:
        """Numbers of shape (rows, columns): no NaN, and no infinity but minus infinity."""
        cells = [block.columns[column] for column in self._columns]
        values = np.empty((len(cells), len(block.rows)))
        percent = np.zeros(values.shape, dtype=bool)
        typed = [place for place, column in enumerate(cells) if is_text(column)]
        if typed:
            text = pa.chunked_array([cells[place].cast(pa.string()) for place in typed])
            values[typed] = read_numbers(text, self._mark).reshape(len(typed), -1)
            signs = pc.ends_with(pc.ascii_rtrim_whitespace(text), "%").fill_null(False)
            percent[typed] = signs.to_numpy().reshape(len(typed), -1)
        for place in set(range(len(cells))).difference(typed):
            values[place] = _as_floats(cells[place])

        bad = ~(values <= HUGE)
        bad |= percent.any(axis=1, keepdims=True) & ~percent & (np.abs(values) > 1)
        if bad.any():
            row, place = np.argwhere(bad.T)[0]
            cause = self._cause(as_text(cells[place])[row].as_py(), values[place, row])
            raise self._table.cell_error(block.rows[row], self._columns[place], cause)
        return np.ascontiguousarray(values.T)

    def _cause(self, cell: str, value: float) -> str:
        other = OTHER_MARK[self._mark]
        if not cell.strip():
            return "the cell is empty. Fill it in or remove the row."
        if value > HUGE:
            return (
                f"{quote(cell)} is infinite or too large. If it is the logit of a probability of "
                "1, give the probabilities instead."
            )
        if not np.isnan(value):
            return f"{quote(cell)} has no percent sign, but other cells of its column have. Add it."
        if read_number(cell, other) is not None:
            return (
                f"{quote(cell)} has a {_MARK_NAMES[other]}, but the file is read with a decimal "
                f"{_MARK_NAMES[self._mark]}. Write every number the same way; see also --decimal."
            )
        return f"{quote(cell)} is not a number. Correct it or remove the row."

    def _find_mark(self) -> str:
        sample = _sample(self._table, self._columns)
        cells = [cell or "" for column in sample if is_text(column) for cell in column.to_pylist()]
        counts = count_marks(cells)
        if any(counts.values()):
            return max(counts, key=counts.__getitem__)
        block = self._table.first_block
        for column in self._columns:
            for row, cell in zip(
                block.rows, as_text(block.columns[column]).to_pylist(), strict=True
            ):
                if could_be_thousands(cell, ","):
                    raise self._table.cell_error(
                        row,
                        column,
                        f"the comma in {quote(cell)} could mark decimals or thousands. Pass "
                        "--decimal , for decimals, or save the numbers without it.",
                    )
        return "."
