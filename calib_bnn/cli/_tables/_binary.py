"""NumPy and Parquet files. An array of several columns, ``logits``, becomes ``logits_0`` on."""

import shutil
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from numpy.typing import NDArray

from calib_bnn._inputs.blocks import row_blocks
from calib_bnn.cli._console import InputError, listing, quote
from calib_bnn.cli._limits import MAX_COLUMNS, MAX_UNPACKED_BYTES
from calib_bnn.cli._tables._table import BLOCK_CELLS, Block, NameIndex, Table, too_wide


class ArrayTable(Table):
    """``.npy`` files side by side, under their names; a lone array has the name ``""``."""

    def __init__(self, name: str, files: dict[str, Path], expected: Sequence[str] = ()) -> None:
        arrays = {key: _map(name, key, path) for key, path in files.items()}
        tables = {key: array for key, array in arrays.items() if array.ndim in (1, 2)}
        if not tables:
            shapes = listing(str(array.shape) for array in arrays.values())
            raise InputError(
                f"{name} holds no table, but arrays of shape {shapes}. Save one with a row for "
                "each example and a column for each class."
            )
        wanted = NameIndex(expected)
        longest = max(tables, key=lambda key: (bool(wanted.find(key)), len(tables[key])))
        n_rows = len(tables[longest])
        self._files = {key: files[key] for key, array in tables.items() if len(array) == n_rows}
        width = sum(tables[key][:1].size for key in self._files)
        if width > MAX_COLUMNS:
            raise too_wide(name, width)
        if not width:
            raise InputError(f"{name} has no rows of data.")
        names = [column for key in self._files for column in _split(key, tables[key][:0])]
        named = all(
            tables[key].dtype.names or (key and tables[key].ndim == 1) for key in self._files
        )
        super().__init__(name, names, n_rows, has_header=named)
        if others := [f"{quote(key)} {arrays[key].shape}" for key in files.keys() - self._files]:
            self.notes.append(
                f"Arrays without its {n_rows:,} rows are left out: {listing(sorted(others))}."
            )

    def _blocks(self) -> Iterator[Block]:
        for rows in row_blocks(self.n_rows, len(self.names), BLOCK_CELLS):
            columns = []
            for key, path in self._files.items():
                # Mapped anew each time, so that the pages already read leave memory.
                part = np.array(_map(self.name, key, path)[rows], order="F")
                columns += [_to_arrow(column) for column in _split(key, part).values()]
            yield Block(np.arange(rows.start, rows.stop) + 1, columns)


def unpack_npz(path: Path, name: str, folder: Path) -> dict[str, Path]:
    files = {}
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if any(member.filename == "calibrator.json" for member in members):
            raise InputError(f"{name} is a saved calibrator, where a table of scores belongs.")
        if not all(member.filename.endswith(".npy") for member in members):
            raise InputError(
                f"{name} is an archive, a workbook or a PyTorch file, and no .npz file. Save the "
                "scores as CSV, Parquet, .npy or .npz."
            )
        if (size := sum(member.file_size for member in members)) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{name} unpacks to {size / 2**30:.0f} GiB; the limit is "
                f"{MAX_UNPACKED_BYTES >> 30} GiB. Save the scores as .npy or Parquet instead."
            )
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


class ParquetTable(Table):
    def __init__(self, path: Path, name: str) -> None:
        self._path = path
        with self._open() as file:
            schema, n_rows = file.schema_arrow, file.metadata.num_rows
            if len(schema) > MAX_COLUMNS:
                raise too_wide(name, len(schema))
            # A model's output often stands in one column of lists.
            self._widths: dict[int, int] = {}
            for head in file.iter_batches(100, use_threads=False):
                for index, column in enumerate(head.columns):
                    if width := _vector_length(column):
                        self._widths[index] = width
                break
        names = []
        for index, column in enumerate(schema.names):
            parts = range(self._widths.get(index, 0))
            names += [f"{column}_{part}" for part in parts] or [column]
        super().__init__(name, names, n_rows, has_header=True)

    def _open(self) -> pyarrow.parquet.ParquetFile:
        # Without a buffer of its own, a column is read a whole row group at a time.
        return pyarrow.parquet.ParquetFile(self._path, buffer_size=1 << 16, pre_buffer=False)

    def _blocks(self) -> Iterator[Block]:
        done = 0
        with self._open() as file:
            size = max(1, BLOCK_CELLS // max(1, len(self.names)))
            for batch in file.iter_batches(size, use_threads=False):
                rows = done + 1 + np.arange(len(batch))
                done += len(batch)
                columns: list[pa.Array] = []
                for index, column in enumerate(batch.columns):
                    if width := self._widths.get(index):
                        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
                        if (bad := np.flatnonzero(lengths != width)).size:
                            cause = f"the list has {lengths[bad[0]]} scores, and others {width}."
                            raise self.cell_error(rows[bad[0]], len(columns), cause)
                        columns += [pc.list_element(column, part) for part in range(width)]
                    else:
                        is_coded = pa.types.is_dictionary(column.type)
                        columns.append(column.dictionary_decode() if is_coded else column)
                if len(batch):
                    yield Block(rows, columns)


def _vector_length(column: pa.Array) -> int:
    """The common length of a column of lists of floats; 0 for any other column."""
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    if not (isinstance(column.type, lists) and pa.types.is_floating(column.type.value_type)):
        return 0
    lengths = pc.list_value_length(column).drop_null().unique()
    return lengths[0].as_py() if len(lengths) == 1 else 0
