"""What separates the cells of a text file."""

import io
import re
from itertools import accumulate, islice
from typing import NamedTuple

from clevercsv import Detector

from calib_bnn._inputs.quoting import quote
from calib_bnn.cli._tables.numerals import read_either
from calib_bnn.cli._tables.refusals import InputError

_DELIMITERS = ",;\t| "
_QUOTED = re.compile(rf'"(?<![^{_DELIMITERS}\r\n]")[^"]*(?:""[^"]*)*"')
# In a whole cell, with a semicolon or a tab on at least one side.
_DECIMAL_COMMA = re.compile(r"((?:^(?=.*[;\t])|[;\t])-?\d+),(?=\d+(?:[;\t]|$))", re.MULTILINE)
_LONG_WORD = re.compile(f"[^{_DELIMITERS}\n]{{30,}}")
_SAMPLE_LINES = 200
_SAMPLE_SIZE = 20_000


class Dialect(NamedTuple):
    delimiter: str
    skipinitialspace: bool


def find_dialect(name: str, sample: str, delimiter: str | None, header_row: int | None) -> Dialect:
    lines = _outline(sample, header_row)
    body = lines[len(lines) // 2 :]
    if not delimiter and not _is_one_column(name, lines, body):
        # It judges cells that are alike only once, and would take minutes over one long word.
        text = _LONG_WORD.sub("x", re.sub("[2-9]", "1", "\n".join(lines)))
        found = Detector().detect(text, list(_DELIMITERS), method="consistency")
        if found is None:
            raise InputError(
                f"{name} could be split into columns in several ways. Name the character between "
                "its cells with --delimiter."
            )
        delimiter = found.delimiter
    delimiter = delimiter or "\t"
    followers = set(re.findall(f"{re.escape(delimiter)}([^Q\n])", "\n".join(body)))
    return Dialect(delimiter, delimiter == " " or followers == {" "})


def _outline(sample: str, header_row: int | None) -> list[str]:
    """The first lines, with Q for a quoted cell, and points for commas that are plainly decimal.

    Quoting is always Excel's, which leaves only the delimiter to be searched for.
    """
    below_title = islice(io.StringIO(sample, newline=None), max(header_row or 0, 1) - 1, None)
    lines = re.split("\n+", _QUOTED.sub("Q", "".join(below_title)), maxsplit=_SAMPLE_LINES)
    sizes = accumulate(map(len, lines))
    text = "\n".join(lines[: min(_SAMPLE_LINES, 3 + sum(size < _SAMPLE_SIZE for size in sizes))])
    text = _DECIMAL_COMMA.sub(r"\1.", re.sub(" +", " ", re.sub(r"""["'~\\]""", "", text)))
    return [line.strip(" ") for line in text.split("\n") if line.strip(_DELIMITERS)]


def _is_one_column(name: str, lines: list[str], body: list[str]) -> bool:
    """A lone column of decimal commas would split in two, but its header would not."""
    if any(read_either(line) is None for line in body):
        return False
    if "," not in "".join(body):
        return True
    if words := [line for line in lines if read_either(line) is None]:
        return "," not in words[-1]
    if any(re.search(r"^-0,|,0\d", line) for line in lines):  # No whole number is written so.
        return True
    if all(line.endswith((",0", ",1")) for line in lines):  # Grades and their labels.
        return False
    raise InputError(
        f"{name}: {quote(body[0])} could be one number with a decimal comma, or two. Pass "
        "--delimiter ';' for one column, or --delimiter , for two."
    )
