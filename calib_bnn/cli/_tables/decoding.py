"""The lines of a text file, in whatever encoding it has."""

import re
from typing import TextIO

import chardet

from calib_bnn._inputs.quoting import quote
from calib_bnn.cli._tables.refusals import MAX_LINE_LENGTH, InputError

WESTERN = "cp1252"
_ENCODINGS = [
    *("utf-8", "utf-8-sig", *(f"utf-{n}{end}" for n in (16, 32) for end in ("", "-le", "-be"))),
    *(WESTERN, "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp932", "cp949", "gb18030"),
]
_UNDECODED = re.compile("[\ud800-\udfff\0]")


def count_lines(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def find_encoding(name: str, sample: bytes) -> str:
    """Unicode or Windows-1252. Other code pages are too alike for a guess to be trusted."""
    if sample.isascii() and b"\0" not in sample:  # The usual file need not be split up.
        return "utf-8"
    # Digits would drown the few cells that tell. NUL bytes are the mark of UTF-16 and UTF-32.
    cells = [sample] if b"\0" in sample else re.split(rb"[,;\t\r\n]", sample)
    cells = [cell for cell in dict.fromkeys(cells) if b"\0" in cell or not cell.isascii()]
    evidence = b" ".join(cells)
    guesses = chardet.detect_all(
        evidence, ignore_threshold=True, include_encodings=_ENCODINGS, compat_names=False
    )
    best = guesses[0]["encoding"] or "utf-8"
    if best.startswith("utf"):
        return best
    if any(cell.decode(errors="ignore").encode() == cell for cell in cells):
        return "utf-8"  # Two files were joined. Reading finds the row where UTF-8 ends.
    western = evidence.decode(WESTERN, "replace")
    alike = (g for g in guesses if evidence.decode(g["encoding"] or best, "replace") == western)
    if any(2 * guess["confidence"] >= guesses[0]["confidence"] for guess in alike):
        return WESTERN
    cell = next(c for c in cells if c.decode(best, "replace") != c.decode(WESTERN, "replace"))
    row = 1 + count_lines(sample[: sample.index(cell)].decode("latin-1"))
    readings = (f"{quote(cell.decode(each, 'replace'))} in {each}" for each in (best, WESTERN))
    raise InputError(
        f"{name}, row {row}: this is not UTF-8 text, and could be {' or '.join(readings)}. Name "
        f"its encoding, as in --encoding {best}, or save the file as UTF-8."
    )


class LineReader:
    """Reads whole lines, and counts them so that an error can name its row."""

    def __init__(self, name: str, file: TextIO) -> None:
        self.name, self._file = name, file
        self.next_line = 1

    def read(self, n_characters: int = 0) -> str:
        """So many characters and the rest of their line."""
        text = self._file.read(n_characters)
        text += (end := self._file.readline(MAX_LINE_LENGTH + 1))
        if len(end) > MAX_LINE_LENGTH:
            cause = f"the line is longer than the limit of {MAX_LINE_LENGTH:,} characters."
            raise self._error(text[: -len(end)], f"{cause} Is this a table, with a line a row?")
        if ("\0" in text or not text.isascii()) and (bad := _UNDECODED.search(text)):
            seen = f"this is not {self._file.encoding}"
            seen = "a NUL byte is not" if "\0" in text else seen
            raise self._error(
                text[: text.index("\0") if "\0" in text else bad.start()],
                f"{seen} text. Save the file as UTF-8 text, Parquet, .npy or .npz; or name its "
                "encoding, as in --encoding cp1252.",
            )
        is_start = self.next_line == 1
        self.next_line += count_lines(text)
        return text.lstrip("\ufeff") if is_start else text

    def _error(self, before: str, cause: str) -> InputError:
        return InputError(f"{self.name}, row {self.next_line + count_lines(before)}: {cause}")
