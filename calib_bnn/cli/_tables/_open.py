"""Opening a table by its content, whatever its name says."""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from calib_bnn.cli._tables._binary import ArrayTable, ParquetTable, unpack_npz
from calib_bnn.cli._tables._table import Table, reading
from calib_bnn.cli._tables._text import TextOptions, TextTable


@contextmanager
def open_table(source: str, expected: Sequence[str], options: TextOptions) -> Iterator[Table]:
    """Open a file, or standard input for ``-``. ``expected`` names help to find its header."""
    path, name = Path(source), "standard input" if source == "-" else source
    with tempfile.TemporaryDirectory(prefix="calib-bnn-") as scratch:
        if source == "-" or not path.is_file():  # A pipe can be read only once.
            path = Path(scratch, "input")
            with (
                sys.stdin.buffer if source == "-" else open(source, "rb") as stream,
                path.open("wb") as copy,
            ):
                shutil.copyfileobj(stream, copy)
        with path.open("rb") as file:
            start = file.read(6)
        table: Table
        with reading(name):
            if start == b"\x93NUMPY":
                table = ArrayTable(name, {"": path})
            elif start.startswith(b"PK\x03\x04"):
                table = ArrayTable(name, unpack_npz(path, name, Path(scratch)), expected)
            elif start.startswith(b"PAR1\x15"):
                table = ParquetTable(path, name)
            else:
                table = TextTable(path, name, expected, options)
        yield table
