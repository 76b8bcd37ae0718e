"""CSV and its relatives, as a table. No row of data is skipped, and no cell is dropped."""

import gzip
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calib_bnn._inputs.quoting import quote
from calib_bnn.cli._tables.decoding import LineReader, find_encoding
from calib_bnn.cli._tables.layout import TextLayout, find_layout
from calib_bnn.cli._tables.refusals import InputError, check_width
from calib_bnn.cli._tables.splitting import Splitter, count_lines
from calib_bnn.cli._tables.table import RowBatch, Table

_SAMPLE_BYTES = 1 << 22
_BATCH_CHARACTERS = 1 << 22
_LONGEST_BATCH = 5 * _BATCH_CHARACTERS
_BLANK = r"^[\s\v\p{Z}\x1a]*$"  # Control-Z once ended a file.


class TextOptions(NamedTuple):
    """What the user said about the file. ``None`` is found from its content."""

    delimiter: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    sheet: str | None = None


def text_table(name: str, path: Path, expected: Sequence[str], options: TextOptions) -> Table:
    with path.open("rb") as file:
        opener: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
    with opener(path, "rb") as file:
        start = file.read(_SAMPLE_BYTES)
    encoding = options.encoding or find_encoding(start, is_whole=len(start) < _SAMPLE_BYTES)
    # Bytes that do not decode are let through, to be reported with their row.
    open_text = partial(opener, path, "rt", encoding=encoding, errors="surrogateescape", newline="")
    with open_text() as file:
        sample = LineReader(name, file).read(_BATCH_CHARACTERS)
    layout = find_layout(name, sample, expected, options.delimiter, options.header_row)

    def read() -> Iterator[RowBatch]:
        with open_text() as file:
            lines = LineReader(name, file)
            for _ in range(layout.skipped_lines):
                lines.read()
            for first_line, text in _whole_rows(name, lines, layout.splitter):
                groups = layout.splitter.split(text, first_line, layout.usual_width)
                data = [_without_blank_rows(table, *group) for group in groups]
                # In the order of the file, so that an error names the first row at fault.
                if data := sorted((b for b in data if len(b.rows)), key=lambda b: b.rows[0]):
                    yield _merge([_used_cells(table, layout, batch) for batch in data])

    n_rows = int(count_lines(sample) * max(1, path.stat().st_size / len(start)))
    table = Table(name, layout.names, n_rows, layout.has_header, read)
    if encoding == "cp1252" and not options.encoding:
        table.notes.append("It is not UTF-8, so it is read as Windows-1252; see --encoding.")
    if (first := layout.skipped_lines + (not layout.has_header)) > 1:
        table.notes.append(f"The table starts in row {first}; see --header-row.")
    if not layout.has_header:
        table.notes.append("It has no header, so its columns are numbered from 0.")
    return table


def _whole_rows(name: str, lines: LineReader, splitter: Splitter) -> Iterator[tuple[int, str]]:
    """Stretches of text, each with its first line, that do not end within a quoted cell."""
    first_line = lines.next_line
    while text := lines.read(_BATCH_CHARACTERS):
        cell = splitter.unclosed_cell(text)
        while cell and cell.end() == len(cell.string) and len(text) < _LONGEST_BATCH:
            if not (line := lines.read()):
                break
            text += line
            cell = splitter.unclosed_cell(f'"{line}')
        if cell and (cell := splitter.unclosed_cell(text)):
            seen = quote(text[cell.start(1) :].splitlines()[0])
            raise InputError(
                f"{name}, row {first_line + count_lines(text[: cell.start()])}: a cell that starts "
                f"with a quotation mark does not end with one ({seen}). Close it, and "
                "double any quotation mark inside it."
            )
        yield first_line, text
        first_line = lines.next_line


def _without_blank_rows(table: Table, width: int, batch: RowBatch) -> RowBatch:
    check_width(table.name, width)
    is_data = np.zeros(len(batch.rows), dtype=bool)
    if width == len(table.names) == 1:  # There, "" is how writers mark a missing value.
        is_data |= np.asarray(pc.equal(batch.columns[0], "").fill_null(False))
    for column in batch.columns:
        is_data |= _is_filled(column)
        if is_data.all():
            return batch
    return _take(batch, np.flatnonzero(is_data))


def _used_cells(table: Table, layout: TextLayout, batch: RowBatch) -> RowBatch:
    """Rows of one width, without the empty cells around the table."""
    rows, columns, _ = batch
    width, used, delimiter = len(columns), layout.used, layout.splitter.delimiter
    if width <= used[-1]:
        seen = quote(delimiter.join(str(column[0]) for column in columns))
        cause = f"the row ends early, with {width} of {used[-1] + 1} cells ({seen}). Complete it"
        raise table.cell_error(rows[0], bisect_left(used, width), f"{cause} or remove it.")
    for place in sorted(set(range(width)).difference(used)):
        for row in np.flatnonzero(_is_filled(columns[place])):
            raise InputError(
                f"{table.name}, row {rows[row]}, column {place + 1}: {quote(columns[place][row])} "
                f"stands outside the {len(used)} columns of the table. Put quotation marks around "
                f"a cell that holds the separator {delimiter!r}, such as a number with a decimal "
                "comma; or see --delimiter and --header-row."
            )
    return RowBatch(rows, [columns[place] for place in used])


def _is_filled(cells: pa.Array) -> np.ndarray:
    return ~np.asarray(pc.match_substring_regex(cells, _BLANK).fill_null(True))


def _take(batch: RowBatch, positions: np.ndarray) -> RowBatch:
    return RowBatch(batch.rows[positions], [column.take(positions) for column in batch.columns])


def _merge(batches: list[RowBatch]) -> RowBatch:
    if len(batches) == 1:
        return batches[0]
    rows = np.concatenate([batch.rows for batch in batches])
    parts = zip(*(batch.columns for batch in batches), strict=True)
    return _take(RowBatch(rows, list(map(pa.concat_arrays, parts))), np.argsort(rows))
