"""Numbers as people type them: with a decimal comma, a percent sign or grouped digits."""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib_bnn._inputs.arrays import Floats

OTHER_MARK = {".": ",", ",": "."}

_TYPOGRAPHY = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019", "--   '")
_INFINITY = re.compile(r"([+-]?)(?:inf|infinity|∞)", re.IGNORECASE)


def _number_pattern(mark: str) -> re.Pattern[str]:
    point, group = re.escape(mark), re.escape(OTHER_MARK[mark])
    # The other mark groups digits only beside a decimal part: alone, 1,234 has two readings.
    grouped = rf"\d{{1,3}}(?:[ ']\d{{3}})+|\d{{1,3}}(?:{group}\d{{3}})+(?={point})"
    return re.compile(
        rf"([+-]?)(?={point}?\d)({grouped}|\d*)(?:{point}(\d*))?(?:[eE]([+-]?\d{{1,4}}))? ?(%?)",
        re.ASCII,
    )


_NUMBERS = {mark: _number_pattern(mark) for mark in OTHER_MARK}


def read_number(cell: str, mark: str) -> float | None:
    text = cell.strip().translate(_TYPOGRAPHY)
    if found := _NUMBERS[mark].fullmatch(text):
        sign, whole, fraction, exponent, percent = found.groups("")
        # Shifting the exponent gives the very float of 0.123 for 12.3%; dividing may not.
        power = int(exponent or 0) - 2 * bool(percent)
        return float(f"{sign}0{re.sub('[^0-9]', '', whole)}.{fraction}e{power}")
    found = _INFINITY.fullmatch(text)
    return float(f"{found[1]}inf") if found else None


@lru_cache(maxsize=4096)  # Each candidate for the delimiter gives many of the same cells.
def read_either(cell: str) -> float | None:
    """For telling numbers from text, before the decimal mark is known."""
    number = read_number(cell, ".")
    return read_number(cell, ",") if number is None else number


def are_bare(cells: pa.ChunkedArray) -> bool:
    """If true, no cell holds a space or a percent sign, which sort before any part of a number."""
    texts = (np.frombuffer(chunk.buffers()[2] or b"", np.uint8) for chunk in cells.chunks)
    return all(text.min(initial=255) > ord("%") for text in texts)


def read_numbers(cells: pa.ChunkedArray, mark: str) -> Floats:
    """``read_number`` for many cells, with NaN where it finds none."""
    is_bare = are_bare(cells)
    text = cells if is_bare else pc.ascii_trim_whitespace(cells)
    if mark == ",":
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    if not is_bare and pc.any(pc.ends_with(text, "%")).as_py():
        text = pc.replace_substring(text, "%", "e-2")
    try:
        return text.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return np.array([read_number(cell or "", mark) for cell in cells.to_pylist()], dtype=float)


def mark_in(cell: str) -> str | None:
    """The decimal mark, if the cell can be read with only one."""
    marks = [mark for mark in OTHER_MARK if read_number(cell, mark) is not None]
    return marks[0] if len(marks) == 1 and not could_be_thousands(cell, marks[0]) else None


def could_be_thousands(cell: str, mark: str) -> bool:
    return bool(re.fullmatch(rf"\s*[+-]?[1-9]\d{{0,2}}{re.escape(mark)}\d{{3}}\s*", cell))
