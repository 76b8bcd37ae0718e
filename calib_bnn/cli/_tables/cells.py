"""Columns as numbers or text, with the row, column and cause of any cell that is neither."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.quoting import quote
from calib_bnn._inputs.scores import HUGE
from calib_bnn.cli._tables import numerals
from calib_bnn.cli._tables.table import RowBatch, Table

_SAMPLE_CELLS = 100_000
_MARK_NAMES = {".": "point", ",": "comma"}


def _is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def _as_floats(column: pa.Array) -> Floats:
    kind = column.type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.full(len(column), np.nan)


def as_text(column: pa.Array) -> pa.Array:
    """Any column as strings, with an empty one for a missing value."""
    try:
        text = column.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pa.array(["" if cell is None else str(cell) for cell in column.to_pylist()])
    if pa.types.is_floating(column.type):
        # A gap makes floats of a column of ids, and Arrow would give the long ones an exponent.
        values = _as_floats(column)
        is_id = (values == np.trunc(values)) & (values != 0) & (np.abs(values) < 2.0**63)
        if is_id.any():
            whole = pa.array(np.where(is_id, values, 0).astype(np.int64))
            text = pc.if_else(is_id, whole.cast(pa.string()), text)
    return text.fill_null("")


def _sample(table: Table, columns: Sequence[int]) -> list[pa.Array]:
    """Rows spread over the first batch, so that sorted files show their variety."""
    batch = table.first_batch
    step = max(1, len(batch.rows) // max(10, _SAMPLE_CELLS // len(table.names)))
    rows = np.arange(0, len(batch.rows), step)
    return [batch.columns[column].take(rows) for column in columns]


def sample_numbers(table: Table) -> Floats:
    """Some rows of every column, with NaN for what is no number under either decimal mark."""
    columns = [
        [numerals.read_either(cell or "") for cell in cells.to_pylist()]
        if _is_text(cells)
        else _as_floats(cells)
        for cells in _sample(table, table.others())
    ]
    return np.array(columns, dtype=float).T


def number_fault(cell: str, mark: str) -> str:
    other = numerals.OTHER_MARK[mark]
    if numerals.read_number(cell, mark) is None and numerals.read_number(cell, other) is not None:
        return (
            f"{quote(cell)} has a {_MARK_NAMES[other]}, but the file is read with a decimal "
            f"{_MARK_NAMES[mark]}. Write every number the same way; see also --decimal."
        )
    return f"{quote(cell)} is not a number. Correct it or remove the row."


class NumberReader:
    """Reads some columns of each batch, all with the same decimal mark."""

    def __init__(
        self, table: Table, columns: Sequence[int], mark: str | None, n_percent: int = 0
    ) -> None:
        """The first ``n_percent`` columns are wanted in percent: there ``5%`` is 5."""
        self._table, self._columns, self._n_percent = table, list(columns), n_percent
        self.mark = mark or self._find_mark()

    def read(self, batch: RowBatch) -> Floats:
        """Numbers of shape (rows, columns): no NaN, and no infinity but minus infinity."""
        self._table.check_lists(batch, self._columns)
        cells = [batch.columns[column] for column in self._columns]
        values = np.empty((len(cells), len(batch.rows)))
        percent = np.zeros(values.shape, dtype=bool)
        typed = [place for place, column in enumerate(cells) if _is_text(column)]
        if typed:
            text = pa.chunked_array([cells[place].cast(pa.string()) for place in typed])
            # The first batch shows how a column is written, so all batches are read alike.
            models = [self._table.first_batch.columns[self._columns[place]] for place in typed]
            values[typed] = numerals.read_numbers(text, self.mark, models).reshape(len(typed), -1)
            if not numerals.are_bare(text):
                signs = pc.match_substring_regex(text, "[%\uff05]").fill_null(False)
                percent[typed] = signs.to_numpy().reshape(len(typed), -1)
        for place in set(range(len(cells))).difference(typed):
            values[place] = _as_floats(cells[place])

        values[: self._n_percent][percent[: self._n_percent]] *= 100
        percent[: self._n_percent] = False
        bad = ~(values <= HUGE)
        for place in np.flatnonzero(percent.any(axis=1)).tolist():
            bad[place] |= ~percent[place] & (np.abs(values[place]) > 1)
        if bad.any():
            row, place = np.argwhere(bad.T)[0]
            cause = self._cause(as_text(cells[place])[row].as_py(), values[place, row])
            raise self._table.cell_error(batch.rows[row], self._columns[place], cause)
        return np.ascontiguousarray(values.T)

    def _cause(self, cell: str, value: float) -> str:
        if not cell.strip():
            return "the cell is empty. Fill it in or remove the row."
        if value > HUGE:
            return (
                f"{quote(cell)} is infinite or too large. If it is the logit of a probability of "
                "1, give the probabilities instead."
            )
        if not np.isnan(value):
            return f"{quote(cell)} has no percent sign, but other cells of its column have. Add it."
        return number_fault(cell, self.mark)

    def _find_mark(self) -> str:
        rows, cells, _ = self._table.first_batch
        commas = (pc.match_substring(cells[c], ",") for c in self._columns if _is_text(cells[c]))
        if not any(found.true_count for found in commas):
            return "."
        texts = filter(_is_text, _sample(self._table, self._columns))
        marks = [numerals.mark_in(cell or "") for column in texts for cell in column.to_pylist()]
        if any(marks):
            return max(".,", key=marks.count)
        for column in self._columns:
            for row, cell in zip(rows, as_text(cells[column]).to_pylist(), strict=True):
                if numerals.could_be_thousands(cell, ","):
                    cause = (
                        f"the comma in {quote(cell)} could mark decimals or thousands. Pass "
                        "--decimal , for decimals, or --decimal . for thousands."
                    )
                    raise self._table.cell_error(row, column, cause)
        return "."
