"""Opening a table by its content, whatever its name says."""

import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from calib_bnn._inputs.tables.binary import array_table, parquet_table, unpack_npz
from calib_bnn._inputs.tables.table import Table, reading
from calib_bnn._inputs.tables.text import TextOptions, text_table


@contextmanager
def open_table(source: str, expected: Sequence[str], options: TextOptions) -> Iterator[Table]:
    """Open a file, or standard input for ``-``. ``expected`` names help to find its header."""
    path, name = Path(source), "standard input" if source == "-" else source
    with tempfile.TemporaryDirectory(prefix="calib-bnn-") as scratch:
        if source == "-" or not path.is_file():  # A pipe can be read only once.
            with sys.stdin.buffer if source == "-" else path.open("rb") as pipe:
                path = Path(scratch, "input")
                with path.open("wb") as copy:
                    shutil.copyfileobj(pipe, copy)
        with path.open("rb") as file, reading(name):
            start = file.read(6)
            if start == b"\x93NUMPY":
                table = array_table(name, {"": path}, expected)
            elif start.startswith(b"PK\x03\x04"):
                table = array_table(name, unpack_npz(name, path, Path(scratch)), expected)
            elif start.startswith(b"PAR1\x15"):
                table = parquet_table(name, path)
            else:
                table = text_table(name, path, expected, options)
        yield table
