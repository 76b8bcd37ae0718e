"""What the user is told of a file, and the sizes beyond which it is refused."""

from collections.abc import Callable
from typing import TypeAlias
from zipfile import ZipFile

MAX_COLUMNS = 50_000
MAX_LINE_LENGTH = 2_000_000
# fit and report hold every score in memory, as float64; apply has no limit on rows.
MAX_SCORES = 100_000_000
# A workbook, and the arrays of an .npz file, are unpacked to a temporary folder.
MAX_UNPACKED_BYTES = 16 * 2**30


# Tells the user what was assumed.
Note: TypeAlias = Callable[[str], None]


class InputError(ValueError):
    """Something that the user can put right. The message says how."""


def check_width(name: str, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"{name} has {n_columns:,} columns; the limit is {MAX_COLUMNS:,}. It should have a row "
            "for each example and a column for each class: transpose it, or use the Python API."
        )


def check_unpacked_size(name: str, archive: ZipFile) -> None:
    if (size := sum(member.file_size for member in archive.infolist())) > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{name} unpacks to {size / 2**30:.0f} GiB; the limit is {MAX_UNPACKED_BYTES >> 30} "
            "GiB. Save the scores as .npy or Parquet."
        )
