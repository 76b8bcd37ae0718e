"""The lines of a text file, in whatever encoding it has."""

import re
from math import inf
from typing import TextIO

from charset_normalizer import from_bytes

from calib_bnn.cli._tables.refusals import MAX_LINE_LENGTH, InputError
from calib_bnn.cli._tables.splitting import count_lines

# In order of preference.
_ENCODINGS = ["utf_8", "cp1252", *(f"utf_{n}{end}" for n in (16, 32) for end in ("", "_le", "_be"))]
_UNDECODED = re.compile("[\ud800-\udfff\0]")


def find_encoding(sample: bytes, *, is_whole: bool) -> str:
    """Of the encodings that fit, the one in which ``sample`` looks most like a table."""
    if not is_whole:  # Four ASCII bytes end a character in all of them.
        ends = (end for end in range(len(sample), 0, -4) if sample[end - 4 : end].isascii())
        sample = sample[: next(ends, None)]
    # Its threshold and its ranking are for prose: they take "ÉTÉ" in UTF-8 for cp1252.
    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=inf, preemptive_behaviour=False)
    # Where cp1252 does not fit either, reading the file so finds the row to complain of.
    fitting = {"cp1252"}.union(*(match.could_be_from_charset for match in matches))

    def share_of_marks(encoding: str) -> float:
        text = sample.decode(encoding, "replace")
        return sum(map(text.count, ",.\r\n")) / max(1, len(text))

    return max(filter(fitting.__contains__, _ENCODINGS), key=share_of_marks).replace("_", "-")


class LineReader:
    """Reads whole lines, and counts them so that an error can name its row."""

    def __init__(self, name: str, file: TextIO) -> None:
        self._name, self._file = name, file
        self.next_line = 1

    def read(self, n_characters: int = 0) -> str:
        """So many characters and the rest of their line."""
        text = self._file.read(n_characters)
        text += (end := self._file.readline(MAX_LINE_LENGTH + 1))
        if len(end) > MAX_LINE_LENGTH:
            cause = f"the line is longer than the limit of {MAX_LINE_LENGTH:,} characters."
            raise self._error(text[: -len(end)], f"{cause} Is this a table, with a line a row?")
        if ("\0" in text or not text.isascii()) and (bad := _UNDECODED.search(text)):
            seen = "a NUL byte is not" if bad[0] == "\0" else f"this is not {self._file.encoding}"
            raise self._error(
                text[: bad.start()],
                f"{seen} text. Save the file as UTF-8 text, Parquet, .npy or .npz; or name its "
                "encoding, as in --encoding cp1252.",
            )
        is_start = self.next_line == 1
        self.next_line += count_lines(text)
        return text.lstrip("\ufeff") if is_start else text

    def _error(self, before: str, cause: str) -> InputError:
        return InputError(f"{self._name}, row {self.next_line + count_lines(before)}: {cause}")
