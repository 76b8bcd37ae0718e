"""Opening a table by its content, whatever its name says."""

import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from calib_bnn._inputs.extras import require_extra
from calib_bnn.cli._tables.binary import array_table, parquet_table, unpack_npz
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.cli._tables.table import Table, reading
from calib_bnn.cli._tables.text import TextOptions, text_table
from calib_bnn.cli._tables.workbook import workbook_table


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
            is_zip = start.startswith(b"PK\x03\x04")
            is_workbook = is_zip and zipfile.Path(file, "xl/workbook.xml").exists()
        if is_workbook:
            require_extra("Reading a workbook", "excel", "openpyxl")
        elif options.sheet is not None:
            raise InputError(f"{name} is no .xlsx workbook, so it has no sheets. Drop --sheet.")
        with reading(name):
            if is_workbook:
                table = workbook_table(name, path, Path(scratch), expected, options)
            elif is_zip:
                table = array_table(name, unpack_npz(name, path, Path(scratch)), expected)
            elif start == b"\x93NUMPY":
                table = array_table(name, {"": path}, expected)
            elif start.startswith(b"PAR1\x15"):
                table = parquet_table(name, path)
            elif start == b"\xd0\xcf\x11\xe0\xa1\xb1":
                raise InputError(
                    f"{name} is an old .xls workbook, or one with a password. Save it as .xlsx "
                    "without a password, or as CSV."
                )
            else:
                table = text_table(name, path, expected, options)
        yield table
