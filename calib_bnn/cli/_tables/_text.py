"""CSV and its relatives. Every cell is read as text, so nothing changes on the way through."""

import codecs
import csv
import gzip
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from calib_bnn.cli._console import InputError, quote
from calib_bnn.cli._limits import MAX_LINE_LENGTH
from calib_bnn.cli._tables._layout import find_layout, split_lines
from calib_bnn.cli._tables._table import Block, Table

_BLOCK_CHARACTERS = 1 << 22
_BLANKS = " \t\r\n\xa0\x1a"  # Control-Z once ended a file.
_GZIP_START = b"\x1f\x8b"
# UTF-32 first: its little-endian mark starts with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_UNDECODED = re.compile("[\ud800-\udfff\0]")


class TextOptions(NamedTuple):
    """What the user said about the file. ``None`` is found from its content."""

    delimiter: str | None = None
    encoding: str | None = None
    header_row: int | None = None


class TextTable(Table):
    def __init__(
        self, path: Path, name: str, expected: Sequence[str], options: TextOptions
    ) -> None:
        self.name, self._path = name, path
        csv.field_size_limit(max(csv.field_size_limit(), 4 * _BLOCK_CHARACTERS))
        with path.open("rb") as file:
            self._is_packed = file.read(2) == _GZIP_START
        with (gzip.open if self._is_packed else open)(path, "rb") as file:
            start = file.read(_BLOCK_CHARACTERS)
        self._encoding = options.encoding or _find_encoding(name, start)
        with self._open() as text:
            sample = self._read_lines(text, 0).lstrip("\ufeff")
        self._layout = find_layout(name, sample, expected, options.delimiter, options.header_row)
        n_lines = max(sample.count("\n"), sample.count("\r"))
        n_rows = int(n_lines * max(1, path.stat().st_size / max(1, len(start))))
        super().__init__(name, self._layout.names, n_rows, has_header=self._layout.has_header)

        if self._encoding == "cp1252" and not options.encoding:
            self.notes.append("It is not UTF-8, so it is read as Windows-1252; see --encoding.")
        if (first := self._layout.skipped_lines + (not self.has_header)) > 1:
            self.notes.append(f"The table starts in row {first}; see --header-row.")
        if not self.has_header:
            self.notes.append("It has no header, so its columns are numbered from 0.")

    def _blocks(self) -> Iterator[Block]:
        with self._open() as text:
            for done in range(self._layout.skipped_lines):
                self._read_line(text, done)
            done = self._layout.skipped_lines
            while chunk := self._read_lines(text, done):
                chunk = chunk if done else chunk.lstrip("\ufeff")
                block, n_lines = self._split_plain(chunk, done) or self._split(chunk, text, done)
                done += n_lines
                if len(block.rows):
                    yield block

    def _open(self) -> TextIO:
        # Bytes that do not decode are let through, to be reported with their row.
        return (gzip.open if self._is_packed else open)(  # type: ignore[return-value]
            self._path, "rt", encoding=self._encoding, errors="surrogateescape", newline=""
        )

    def _read_lines(self, text: TextIO, done: int) -> str:
        """A block of whole lines, after ``done`` others."""
        return self._read_line(text, done, text.read(_BLOCK_CHARACTERS))

    def _read_line(self, text: TextIO, done: int, before: str = "") -> str:
        end = text.readline(MAX_LINE_LENGTH + 1)
        chunk = before + end
        if len(end) > MAX_LINE_LENGTH:
            raise InputError(
                f"{self.name}, row {done + _count_lines(before) + 1}: the line is longer than the "
                f"limit of {MAX_LINE_LENGTH:,} characters. Is this a table, with a line a row?"
            )
        if ("\0" in chunk or not chunk.isascii()) and (bad := _UNDECODED.search(chunk)):
            raise InputError(
                f"{self.name}, row {done + _count_lines(chunk[: bad.start()]) + 1}: this is not "
                f"{self._encoding} text. Save the file as UTF-8, or name its encoding, as in "
                "--encoding cp1252."
            )
        return chunk

    def _split_plain(self, chunk: str, done: int) -> tuple[Block, int] | None:
        """The fast way, for lines without quotes that all have the header's width."""
        delimiter, used = self._layout.delimiter, self._layout.used
        if '"' in chunk or delimiter.endswith(" ") or used[-1] >= len(used):
            return None
        names, data = [str(place) for place in used], chunk.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=names
                ),
                pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        rows = done + 1 + np.arange(len(table))
        block = Block(rows, [column.combine_chunks() for column in table.columns])
        return _without_blank_rows(block), len(table)

    def _split(self, chunk: str, text: TextIO, done: int) -> tuple[Block, int]:
        """The careful way. A quoted cell may run on beyond the chunk."""
        lines = io.StringIO(chunk, newline="").readlines()
        further = (self._read_line(text, line) for line in itertools.count(done + len(lines)))
        reader = split_lines(
            itertools.chain(lines, itertools.takewhile(bool, further)), self._layout.delimiter
        )
        used = self._layout.used
        is_compact = used[-1] < len(used)
        rows, records = [], []
        while reader.line_num < len(lines):
            row = done + reader.line_num + 1
            try:
                cells = next(reader)
            except csv.Error as error:
                raise InputError(
                    f"{self.name}, row {row}: a cell that starts with a quotation mark does not "
                    f"end with one ({error}). Close it, and double any quotation mark inside it."
                ) from None
            # In a lone column, "" is how writers tell a missing value from a blank row.
            is_missing = cells == [""] and len(used) == 1
            if is_missing or "".join(cells).strip(_BLANKS):
                rows.append(row)
                fits = is_compact and len(cells) == len(used)
                records.append(cells if fits else self._used_cells(cells, row))
        columns = [pa.array(column, pa.string()) for column in zip(*records, strict=True)]
        return Block(np.array(rows), columns), reader.line_num

    def _used_cells(self, cells: list[str], row: int) -> list[str]:
        used = self._layout.used
        if len(cells) <= used[-1]:
            raise self.cell_error(
                row,
                next(column for column, place in enumerate(used) if place >= len(cells)),
                f"the row ends early, with {len(cells)} of {used[-1] + 1} cells "
                f"({quote(self._layout.delimiter.join(cells))}). Complete it or remove it.",
            )
        for place in sorted(set(range(len(cells))).difference(used)):
            if cells[place].strip():
                raise InputError(
                    f"{self.name}, row {row}, column {place + 1}: {quote(cells[place])} stands "
                    f"outside the {len(used)} columns of the table. Put quotation marks around a "
                    f"cell that holds the separator {self._layout.delimiter!r}, such as a number "
                    "with a decimal comma; or see --delimiter and --header-row."
                )
        return [cells[place] for place in used]


def _without_blank_rows(block: Block) -> Block:
    blank = np.ones(len(block.rows), dtype=bool)
    for column in block.columns:
        blank &= pc.equal(pc.utf8_trim_whitespace(column), "").to_numpy(zero_copy_only=False)
        if not blank.any():
            return block
    return Block(block.rows[~blank], [column.filter(pa.array(~blank)) for column in block.columns])


def _count_lines(text: str) -> int:
    return text.count("\n") + text.count("\r") - text.count("\r\n")


def _find_encoding(name: str, start: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    head = start[:4096]
    if b"\0" in head:
        # Digits and separators in UTF-16 have a zero in every second byte.
        even, odd = head[::2].count(0), head[1::2].count(0)
        if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 20:
            return "utf-16-le" if odd > even else "utf-16-be"
        raise InputError(
            f"{name} is not text, Parquet, .npy or .npz: row {head.count(10, 0, head.index(0)) + 1}"
            " holds a NUL byte. Save the scores in one of those formats."
        )
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start, len(start) < _BLOCK_CHARACTERS)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"
