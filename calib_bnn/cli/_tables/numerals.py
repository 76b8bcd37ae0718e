"""Numbers as people type them: with a decimal comma, a percent sign or grouped digits."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib_bnn._inputs.arrays import Floats

OTHER_MARK = {".": ",", ",": "."}

_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_TYPOGRAPHY = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019", "--   '") | _FULL_WIDTH
_ACCOUNTANTS_MINUS = re.compile(r"\(([^()]+)\)|(.+)-")
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[ '{other}]\d{{3}})+(?![\d{other}])")
    for mark, other in OTHER_MARK.items()
}
_PLAIN = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.I | re.ASCII)


def read_number(cell: str, mark: str, has_thousands: bool = False) -> float | None:
    """``1,234`` has two readings, so with a decimal point it needs ``has_thousands``."""
    text = cell.strip().translate(_TYPOGRAPHY).replace("∞", "inf")
    if negative := _ACCOUNTANTS_MINUS.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    grouped = _GROUPED[mark].match(text)
    if grouped and (has_thousands or not could_be_thousands(text, OTHER_MARK[mark])):
        text = re.sub("[ ',.]", "", grouped[0]) + text[grouped.end() :]
    digits = text.removesuffix("%").rstrip().replace(OTHER_MARK[mark], "?").replace(",", ".")
    if not _PLAIN.fullmatch(digits):
        return None
    if text.endswith("%") and np.isfinite(float(digits)):
        # Shifting the exponent gives the very float of 0.123 for 12.3%; dividing may not.
        digits, _, exponent = digits.lower().partition("e")
        return float(f"{digits}e{int(exponent or 0) - 2}")
    return float(digits)


def read_either(cell: str) -> float | None:
    """For telling numbers from text, before the decimal mark is known."""
    number = read_number(cell, ".")
    return read_number(cell, ",") if number is None else number


def are_bare(cells: pa.ChunkedArray) -> bool:
    """If true, all is ASCII, without the spaces and percent signs that sort before the digits."""
    texts = (np.frombuffer(chunk.buffers()[2] or b"", np.int8) for chunk in cells.chunks)
    return all(text.min(initial=127) > ord("%") for text in texts)


def read_numbers(cells: pa.ChunkedArray, mark: str, models: Sequence[pa.Array] = ()) -> Floats:
    """``read_number`` for many cells, with NaN where it finds none.

    Each chunk is a column. It is written as its model is, which by default is itself.
    """
    is_bare = are_bare(cells)
    text = cells if is_bare else pc.ascii_trim_whitespace(cells)
    if mark == ",":
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    if not is_bare and pc.any(pc.ends_with(text, "%")).as_py():
        text = pc.replace_substring(text, "%", "e-2")
    try:
        return text.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        values = []
        for column, model in zip(cells.chunks, models or cells.chunks, strict=True):
            has_thousands = _has_thousands(model, mark)
            values += [read_number(cell or "", mark, has_thousands) for cell in column.to_pylist()]
        return np.array(values, dtype=float)


def _has_thousands(column: pa.Array, mark: str) -> bool:
    """Among fractions that are never grouped, ``1,234`` is more likely a slip of the mark."""
    plainly_grouped = rf"\d[{OTHER_MARK[mark]}]\d\d\d[.,]\d"
    has_fractions = pc.match_substring(column, mark).true_count
    return not has_fractions or pc.match_substring_regex(column, plainly_grouped).true_count > 0


def mark_in(cell: str) -> str | None:
    """The decimal mark, if the cell can be read with only one."""
    marks = [mark for mark in OTHER_MARK if read_number(cell, mark) is not None]
    return marks[0] if len(marks) == 1 and not could_be_thousands(cell, marks[0]) else None


def could_be_thousands(cell: str, mark: str) -> bool:
    pattern = rf"\s*[-+(]?[1-9]\d{{0,2}}[{mark}]\d{{3}}[\s%)-]*"
    return bool(re.fullmatch(pattern, cell.translate(_TYPOGRAPHY)))
