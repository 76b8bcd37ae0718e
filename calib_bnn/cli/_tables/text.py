"""CSV and its relatives, as a table. Every cell stays text, as it was typed."""

import csv
import gzip
import io
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from calib_bnn._inputs.quoting import quote
from calib_bnn.cli._tables.decoding import WESTERN, LineReader, count_lines, find_encoding
from calib_bnn.cli._tables.dialect import Dialect, find_dialect
from calib_bnn.cli._tables.grid import as_block, grid_table
from calib_bnn.cli._tables.layout import Row, find_layout
from calib_bnn.cli._tables.refusals import MAX_LINE_LENGTH, InputError
from calib_bnn.cli._tables.table import RowBatch, Table

_SAMPLE_BYTES = 1 << 22
_BATCH_CHARACTERS = 1 << 22


class TextOptions(NamedTuple):
    """What the user said about the file. ``None`` is found from its content."""

    delimiter: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    sheet: str | None = None


def text_table(name: str, path: Path, expected: Sequence[str], options: TextOptions) -> Table:
    csv.field_size_limit(max(MAX_LINE_LENGTH, csv.field_size_limit()))
    with path.open("rb") as file:
        opener: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
    with opener(path, "rb") as file:
        start = file.read(_SAMPLE_BYTES) + file.readline(_SAMPLE_BYTES)
    encoding = options.encoding or find_encoding(name, start)
    # Bytes that do not decode are let through, to be reported with their row.
    open_text = partial(opener, path, "rt", encoding=encoding, errors="surrogateescape", newline="")
    with open_text() as file:
        sample = LineReader(name, file).read(_BATCH_CHARACTERS)
    delimiter = options.delimiter
    if declared := re.match(r'"?sep=([^"\w])"?[,;\t ]*(?=[\r\n])', sample, re.IGNORECASE):
        delimiter, sample = delimiter or declared[1], sample[declared.end() :]
    dialect = find_dialect(name, sample, delimiter, options.header_row)
    layout = find_layout(name, _split(name, sample, 1, dialect), expected, options.header_row)

    def read() -> Iterator[RowBatch]:
        with open_text() as file:
            lines = LineReader(name, file)
            for _ in range(1, layout.start):
                lines.read()
            first = lines.next_line
            while text := lines.read(_BATCH_CHARACTERS):
                if columns := _split_plain(text, dialect, layout.width):
                    yield RowBatch(first + np.arange(len(columns[0])), columns)
                else:
                    yield as_block(_split(name, text, first, dialect, lines), layout)
                first = lines.next_line

    n_rows = int(count_lines(sample) * max(1, path.stat().st_size / len(start)))
    table = grid_table(name, layout, n_rows, read)
    if encoding == WESTERN and not options.encoding:
        table.notes.insert(0, "It is not UTF-8, so it is read as Windows-1252; see --encoding.")
    return table


def _split(
    name: str, text: str, first: int, dialect: Dialect, rest: LineReader | None = None
) -> Iterator[Row]:
    """Each row that starts in ``text``. A quoted cell may run on into the ``rest`` of the file.

    Without a ``rest`` this is a first look, which forgives a title its quotation marks.
    """
    lines = io.StringIO(text, newline="").readlines()
    source = chain(lines, iter(rest.read, "") if rest else ())
    reader = csv.reader(source, strict=rest is not None, **dialect._asdict())
    while (done := reader.line_num) < len(lines):
        try:
            yield first + done, next(reader)
        except csv.Error:
            raise InputError(
                f"{name}, row {first + done}: a cell that starts with a quotation mark does not "
                f"end with one ({quote(lines[done].strip())}). Close it, and double any quotation "
                "mark inside it."
            ) from None


def _split_plain(text: str, dialect: Dialect, width: int) -> list[pa.Array] | None:
    """Arrow is far faster, but counts no lines and lets a stray quotation mark swallow rows.

    So it gets only text in which each line is a row of ``width`` cells.
    """
    mark, is_padded = dialect
    if is_padded and mark != " " and '"' not in text:
        text = text.replace(f"{mark} ", mark)
    data = text.encode()
    if is_padded or '"' in text:
        ends = rf"\x{ord(mark):02x}\r\n"
        bare = rf'[^"{" " * is_padded}{ends}][^{ends}]*'
        cell = rf'("([^"\r\n]|"")*"|{bare}){"" if mark == " " else "?"}'
        pattern = rf"^({cell}(\x{ord(mark):02x}|[\r\n]+))*({cell})?$"
        if not pc.match_substring_regex(pa.scalar(data), pattern).as_py():
            return None
    names = [str(place) for place in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data), column_names=names),
            pyarrow.csv.ParseOptions(delimiter=mark, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if width == 1 and pc.any(pc.equal(table[0], "")).as_py():
        return None  # It cannot tell a blank line from "".
    return [column.combine_chunks() for column in table.columns]
