"""NumPy and Parquet files. An array of several columns, ``logits``, becomes ``logits_0`` on."""

import re
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow.parquet import ParquetFile

from calib_bnn._inputs.arrays import row_blocks
from calib_bnn._inputs.quoting import listing, quote
from calib_bnn.cli._tables.refusals import InputError, check_unpacked_size, check_width
from calib_bnn.cli._tables.table import NameIndex, RowBatch, Table

# About 8 MB of float64.
_BATCH_CELLS = 1 << 20


def array_table(name: str, files: dict[str, Path], expected: Sequence[str]) -> Table:
    """``.npy`` files side by side, under their names; a lone array has the name ``""``."""
    arrays = {key: _map(name, key, path) for key, path in files.items()}
    lengths = {key: len(array) for key, array in arrays.items() if array.ndim in (1, 2)}
    if not lengths:
        shapes = listing(str(array.shape) for array in arrays.values())
        raise InputError(
            f"{name} holds no table, but arrays of shape {shapes}. Save one with a row for each "
            "example and a column for each class."
        )
    n_rows = _table_length(name, {key: arrays[key] for key in lengths}, expected)
    keys = [key for key in lengths if lengths[key] == n_rows]
    if not (width := sum(arrays[key][:1].size for key in keys)):
        raise InputError(f"{name} has no rows of data.")
    check_width(name, width)
    names = [column for key in keys for column in _split(key, arrays[key][:0])]
    has_header = all(arrays[key].dtype.names or (key and arrays[key].ndim == 1) for key in keys)
    others = sorted(f"{quote(key)} {arrays[key].shape}" for key in files.keys() - keys)
    note = f"Arrays without its {n_rows:,} rows are left out: {listing(others)}."

    def read() -> Iterator[RowBatch]:
        for rows in row_blocks(n_rows, len(names), _BATCH_CELLS):
            # Mapped anew each time, so that the pages already read leave memory.
            parts = {key: np.array(_map(name, key, files[key])[rows], order="F") for key in keys}
            columns = [_to_arrow(each) for key in keys for each in _split(key, parts[key]).values()]
            yield RowBatch(np.arange(rows.start, rows.stop) + 1, columns)

    return Table(name, names, n_rows, has_header, read, [note] if others else [])


def _table_length(name: str, arrays: dict[str, NDArray[Any]], expected: Sequence[str]) -> int:
    """The length of the arrays that are asked for, or else of those that could be scores."""
    wanted = NameIndex(re.sub(r"_?\*$|_\d+$", "", each) for each in expected)
    # A setting, or a value for each class, is no column.
    short = {1, *(array.shape[1] for array in arrays.values() if array.ndim == 2)}
    scores = [k for k, a in arrays.items() if a.dtype.kind == "f" and len(a) not in short]
    keys = [key for key in arrays if key in expected or wanted.find(key)] or scores
    if len({len(arrays[key]) for key in keys}) > 1:
        shapes = listing(f"{quote(key)} {arrays[key].shape}" for key in keys)
        raise InputError(
            f"{name} has arrays of different lengths: {shapes}. Name the scores with --scores, and "
            "give them and the labels a row for each example."
        )
    return max(len(arrays[key]) for key in keys or arrays)


def unpack_npz(name: str, path: Path, folder: Path) -> dict[str, Path]:
    files = {}
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if any(member.filename == "calibrator.json" for member in members):
            raise InputError(f"{name} is a saved calibrator, where a table of scores belongs.")
        if not all(member.filename.endswith(".npy") for member in members):
            raise InputError(
                f"{name} is an archive, a PyTorch file or a workbook other than .xlsx, and no "
                ".npz file. Save the scores as CSV, .xlsx, Parquet, .npy or .npz."
            )
        check_unpacked_size(name, archive)
        for index, member in enumerate(members):
            files[member.filename.removesuffix(".npy")] = unpacked = folder / f"{index}.npy"
            with archive.open(member) as source, unpacked.open("wb") as target:
                shutil.copyfileobj(source, target)
    return files


def _map(name: str, key: str, path: Path) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        if "Python objects" not in str(error):
            raise
        raise InputError(
            f"{name} holds Python objects{f' in {quote(key)}' if key else ''}, which only pickle "
            "can read, and that could run code. Save numbers, or text as array.astype(str)."
        ) from None


def _split(key: str, array: NDArray[Any]) -> dict[str, NDArray[Any]]:
    if array.dtype.names:
        parts = (_split(field, array[field]) for field in array.dtype.names)
        return {name: column for part in parts for name, column in part.items()}
    if array.ndim == 1 or array.shape[1] == 1:
        return {key or "0": array.reshape(len(array))}
    return {f"{key}_{index}" if key else str(index): column for index, column in enumerate(array.T)}


def _to_arrow(column: NDArray[Any]) -> pa.Array:
    if column.dtype.kind == "f" and column.itemsize not in (4, 8):
        return pa.array(column.astype(np.float64))
    if column.dtype.kind == "S":
        return pa.array(np.char.decode(column, "utf-8"))
    return pa.array(column.astype(column.dtype.newbyteorder("="), copy=False))


def parquet_table(name: str, path: Path) -> Table:
    # Without a buffer of its own, a column is read a whole row group at a time.
    # In nanoseconds, Spark's and Hive's times would wrap around after the year 2262.
    open_file = partial(
        ParquetFile, path, buffer_size=1 << 16, pre_buffer=False, coerce_int96_timestamp_unit="us"
    )
    with open_file() as file:
        schema, n_rows = file.schema_arrow, file.metadata.num_rows
        check_width(name, len(schema))
        head = next(file.iter_batches(100, use_threads=False), schema.empty_table())
    # A model's output often stands in one column of lists.
    widths = [_vector_length(column) for column in head.columns]
    names = []
    for column, width in zip(schema.names, widths, strict=True):
        names += [f"{column}_{part}" for part in range(width)] or [column]

    def read() -> Iterator[RowBatch]:
        done, size = 0, max(1, _BATCH_CELLS // max(1, len(names)))
        with open_file() as file:
            for batch in file.iter_batches(size, use_threads=False):
                rows = done + 1 + np.arange(len(batch))
                done += len(batch)
                columns: list[pa.Array] = []
                for column, width in zip(batch.columns, widths, strict=True):
                    if width:
                        # A list of another length matters only where its parts are used.
                        fits = pc.equal(pc.list_value_length(column), width)
                        whole = pc.if_else(fits, column, None)
                        columns += [pc.list_element(whole, part) for part in range(width)]
                    else:
                        columns.append(_plain(column))
                yield RowBatch(rows, columns, batch)

    origins = [origin for origin, width in enumerate(widths) for _ in range(width or 1)]
    return Table(name, names, n_rows, True, read, origins=origins)


def _plain(column: pa.Array) -> pa.Array:
    """Few of Arrow's functions take dictionaries or views."""
    if pa.types.is_dictionary(column.type):
        return _plain(column.dictionary).take(column.indices)
    views = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
    return next((column.cast(views[kind]) for kind in views if kind == column.type), column)


def _vector_length(column: pa.Array) -> int:
    """The common length of a column of lists of floats; 0 for any other column."""
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    if not (isinstance(column.type, lists) and pa.types.is_floating(column.type.value_type)):
        return 0
    lengths = pc.list_value_length(column).drop_null().unique()
    return lengths[0].as_py() if len(lengths) == 1 else 0
