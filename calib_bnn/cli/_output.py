"""Where a result may go, and writing a table in the format that the file's suffix names."""

import sys
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.tables.cells import as_text
from calib_bnn._inputs.tables.refusals import InputError
from calib_bnn.persistence._atomic import atomic_write

# The columns that pass through, and the probabilities.
OutputBatches: TypeAlias = Iterable[tuple[list[pa.Array], Floats]]

# Suffixes that promise something other than what we would write.
_NOT_WRITTEN = {".npz", ".xlsx", ".xls", ".json", ".jsonl", ".gz", ".zip", ".feather", ".calib"}


def write_table(target: str, names: list[str], batches: OutputBatches) -> None:
    """Write a file whole or not at all; ``-`` is standard output."""
    suffix = Path(target).suffix.lower()
    if suffix in _NOT_WRITTEN:
        raise InputError(f"Cannot write {suffix} files. End -o in .csv, .tsv, .parquet or .npy.")
    with nullcontext(sys.stdout.buffer) if target == "-" else atomic_write(target) as file:
        if suffix == ".npy":
            _write_npy(file, names, batches)
        elif suffix in (".parquet", ".pq"):
            _write_parquet(file, names, batches)
        else:
            _write_text(file, names, batches, "\t" if suffix in (".tsv", ".tab") else ",")


def keeps_other_columns(target: str) -> bool:
    return Path(target).suffix.lower() != ".npy"


def _write_text(file: BinaryIO, names: list[str], batches: OutputBatches, delimiter: str) -> None:
    _write_lines(file, [_quoted(pa.array([name])) for name in names], delimiter)
    for kept, proba in batches:
        # Arrow writes the shortest digits that read back as the same float.
        numbers = [pa.array(column).cast(pa.string()) for column in proba.T]
        _write_lines(file, [_quoted(as_text(column)) for column in kept] + numbers, delimiter)


def _quoted(cells: pa.Array) -> pa.Array:
    # Any separator that a spreadsheet may split on, lest the rest of a cell become a formula.
    needed = pc.match_substring_regex(cells, '[",;\t\r\n]')
    if not pc.any(needed).as_py():
        return cells
    inside = pc.replace_substring(cells, '"', '""')
    return pc.if_else(needed, pc.binary_join_element_wise('"', inside, '"', ""), cells)


def _write_lines(file: BinaryIO, columns: list[pa.Array], delimiter: str) -> None:
    lines = pc.binary_join_element_wise(*columns, delimiter)
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
    file.writelines([text[0].as_buffer(), b"\n"])


def _write_parquet(file: BinaryIO, names: list[str], batches: OutputBatches) -> None:
    tables = (pa.table([*kept, *proba.T], names=names) for kept, proba in batches)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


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
