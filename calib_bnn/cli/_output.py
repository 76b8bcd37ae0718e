"""Where a result may go, and writing a table in the format that the file's suffix names."""

import json
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from numpy.typing import NDArray

from calib_bnn._inputs.arrays import Floats
from calib_bnn._records.atomic import atomic_write
from calib_bnn.cli._tables.cells import as_text
from calib_bnn.cli._tables.numerals import read_either
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.cli._tables.table import RowBatch, Table

# The columns that pass through, and the probabilities.
OutputBatches: TypeAlias = Iterator[tuple[pa.RecordBatch, Floats]]
# Columns of text that follow from the probabilities, by name.
Marks: TypeAlias = Mapping[str, Callable[[Floats], pa.Array]]

_PARQUET = (".parquet", ".pq")
# Suffixes that promise something other than what we would write.
_NOT_WRITTEN = {".npz", ".xlsx", ".xls", ".json", ".jsonl", ".gz", ".zip", ".feather", ".calib"}


class PassedColumns:
    """The columns that go into the output. From Parquet to Parquet they stay as stored."""

    def __init__(self, table: Table, columns: list[int], target: str) -> None:
        self._table, self._columns, self._schema = table, columns, None
        stored = table.first_batch.stored
        if stored is not None and Path(target).suffix.lower() in _PARQUET:
            self._columns = sorted({table.origins[column] for column in columns})
            self._schema = _with_index(stored.select(self._columns).schema)
        # A list is split by the length that its first rows have. If others differ, it stays whole.
        self._uneven: set[int] = set()
        if self._schema is None and (lists := table.split_lists(columns)):
            for batch in table.batches():
                self._uneven.update(each for each in lists if table.misfits(batch, each).size)
        self.names = self.of(table.first_batch).schema.names

    def of(self, batch: RowBatch) -> pa.RecordBatch:
        table, stored = self._table, batch.stored
        if stored is not None and self._schema is not None:
            return stored.select(self._columns).replace_schema_metadata(self._schema.metadata)
        names, parts = table.headers or table.names, {}
        for column in self._columns:
            if stored is not None and (origin := table.origins[column]) in self._uneven:
                parts[table.origins.index(origin)] = stored.schema.names[origin], stored[origin]
            else:
                parts[column] = names[column], batch.columns[column]
        return pa.record_batch(
            [cells for _, cells in parts.values()], names=[name for name, _ in parts.values()]
        )


def _with_index(schema: pa.Schema) -> pa.Schema:
    """Make pandas' notes on its index and types describe the columns that are left."""
    if (notes := schema.pandas_metadata) is None:
        return schema
    notes["columns"] = [
        c for c in notes["columns"] if c.get("field_name", c["name"]) in schema.names
    ]
    notes["index_columns"] = [
        index
        for index in notes["index_columns"]
        if isinstance(index, dict) or index in schema.names
    ]
    notes["column_indexes"] = []  # The names that we add are plain text.
    return schema.with_metadata(schema.metadata | {b"pandas": json.dumps(notes)})


def write_table(
    target: str,
    names: list[str],
    batches: OutputBatches,
    verbatim: bool,
    marks: Marks | None = None,
) -> int:
    """Write a file whole or not at all; ``-`` is standard output. ``names`` are the classes'.

    Returns how many cells got an apostrophe, which none does if ``verbatim``.
    """
    suffix = Path(target).suffix.lower()
    if suffix in _NOT_WRITTEN:
        raise InputError(f"Cannot write {suffix} files. End -o in .csv, .tsv, .parquet or .npy.")
    with nullcontext(sys.stdout.buffer) if target == "-" else atomic_write(target) as file:
        if suffix == ".npy":
            _write_npy(file, names, batches)
        elif suffix in _PARQUET:
            _write_parquet(file, names, batches, marks or {})
        else:
            delimiter = "\t" if suffix in (".tsv", ".tab") else ","
            return _write_text(file, names, batches, marks or {}, delimiter, verbatim)
    return 0


def keeps_other_columns(target: str) -> bool:
    return Path(target).suffix.lower() != ".npy"


def _overlap(
    batches: OutputBatches,
    work: Callable[[pa.RecordBatch, Floats], Any],
    finish: Callable[[Any], object] = lambda _: None,
    n_threads: int = 1,
) -> None:
    """Do ``work`` on a few batches while the next is made, and ``finish`` its results in order.

    Batches are made in the caller's thread, so their errors and warnings come in the file's order.
    """
    pending: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(n_threads) as pool:
        for batch in batches:
            pending.append(pool.submit(work, *batch))
            if len(pending) > n_threads:
                finish(pending.popleft().result())
        for future in pending:
            finish(future.result())


def _write_text(
    file: BinaryIO,
    names: list[str],
    batches: OutputBatches,
    marks: Marks,
    delimiter: str,
    verbatim: bool,
) -> int:
    counts: list[int] = []  # Threads may append to a list.

    def as_cells(column: pa.Array) -> pa.Array:
        text = as_text(column)
        if not verbatim and (is_formula := _starts_formula(text)).any():
            counts.append(int(is_formula.sum()))
            text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
        return _quoted(text)

    def lines(kept: pa.RecordBatch, proba: Floats) -> list[Any]:
        # Arrow writes the shortest digits that read back as the same float.
        numbers = [pa.array(column).cast(pa.string()) for column in proba.T]
        marked = [mark(proba) for mark in marks.values()]
        return _lines([*map(as_cells, kept.columns), *numbers, *marked], delimiter)

    first = next(batches)
    header = [as_cells(pa.array([name])) for name in [*first[0].schema.names, *names, *marks]]
    file.writelines(_lines(header, delimiter))
    # Writing stays in this thread, where Ctrl-C can end the wait for a full pipe.
    _overlap(chain([first], batches), lines, file.writelines, n_threads=2)
    return sum(counts)


def _starts_formula(cells: pa.Array) -> NDArray[np.bool_]:
    """Where a spreadsheet would run the text. A number with a sign is none of those."""
    found = np.array(pc.match_substring_regex(cells, r"^[\t\r\n]*[=+@-]"))
    if found.any():
        # The usual numbers go first, since reading the rest one by one is slow.
        found &= ~np.array(pc.match_substring_regex(cells, r"^-\d+([.,]\d+)?([eE][+-]?\d+)?%?$"))
        rest = cells.filter(found).dictionary_encode()
        is_text = [read_either(cell) is None for cell in rest.dictionary.to_pylist()]
        found[found] = np.array(is_text, dtype=bool)[rest.indices]
    return found


def _quoted(cells: pa.Array) -> pa.Array:
    # Any separator that a spreadsheet may split on, lest the rest of a cell become a formula.
    needed = pc.match_substring_regex(cells, '[",;\t\r\n]')
    if not pc.any(needed).as_py():
        return cells
    inside = pc.replace_substring(cells, '"', '""')
    return pc.if_else(needed, pc.binary_join_element_wise('"', inside, '"', ""), cells)


def _lines(columns: list[pa.Array], delimiter: str) -> list[Any]:
    lines = pc.binary_join_element_wise(*columns, delimiter)
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
    return [text[0].as_buffer(), b"\n"]


def _write_parquet(file: BinaryIO, names: list[str], batches: OutputBatches, marks: Marks) -> None:
    def joined(kept: pa.RecordBatch, proba: Floats) -> pa.Table:
        fields = [*kept.schema, *(pa.field(name, pa.float64()) for name in names)]
        fields += [pa.field(name, pa.string()) for name in marks]
        columns = [*kept.columns, *proba.T, *(mark(proba) for mark in marks.values())]
        return pa.table(columns, schema=pa.schema(fields, kept.schema.metadata))

    first = joined(*next(batches))
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        _overlap(batches, lambda *batch: writer.write_table(joined(*batch)))


def _write_npy(file: BinaryIO, names: list[str], batches: OutputBatches) -> None:
    # NumPy pads the header, so that the number of rows can be filled in afterwards.
    header = {"descr": "<f8", "fortran_order": False, "shape": (0, len(names))}
    np.lib.format.write_array_header_1_0(file, header)
    n_rows = 0
    for _, proba in batches:
        file.write(proba.astype("<f8", copy=False).tobytes())
        n_rows += len(proba)
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, header | {"shape": (n_rows, len(names))})
