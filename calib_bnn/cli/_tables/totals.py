"""A spreadsheet's last row of totals, which looks like any other row of logits but for its sums."""

import numpy as np

from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.headers import words
from calib_bnn._inputs.quoting import quote
from calib_bnn.cli._tables.cells import as_text
from calib_bnn.cli._tables.table import RowBatch, Table

_SUMMARY_WORDS = {"total", "totals", "sum", "mean", "average"}
# Among few or round scores, as in 0.1, 0.2 and 0.3, the last may be the sum by chance.
_VALUES_FOR_A_SUM = 10


def check_last_row(
    table: Table, batch: RowBatch, columns: list[int], scores: Floats, sums: Floats, n_rows: int
) -> None:
    """``scores`` are the last batch's ``columns``, and ``sums`` are those of all the rows."""
    if n_rows < 3 or not np.isfinite(sums).all():
        return
    last, above = scores[-1], sums - scores[-1]
    if any(np.allclose(last, above / n, rtol=0.01, atol=0.01) for n in (1, n_rows - 1)):
        for column in table.others(*columns):
            cell = as_text(batch.columns[column][-1:])[0].as_py()
            if _SUMMARY_WORDS.intersection(words(cell)):
                cause = f"{quote(cell)} sums up the other rows, and is no example. Remove the row."
                raise table.cell_error(batch.rows[-1], column, cause)
    # With a name in another language, or with none, only an exact sum tells.
    is_fine = len(np.unique(scores)) >= _VALUES_FOR_A_SUM and np.any(last != last.round(1))
    if is_fine and np.allclose(last, above, rtol=1e-9, atol=0):
        cause = "the last row is the sum of the others. Remove a total, or move an example up."
        raise table.cell_error(batch.rows[-1], columns[0], cause)
