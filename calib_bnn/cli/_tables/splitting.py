"""Splitting lines into cells with Arrow's CSV reader. Every cell stays text, as it was typed."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from calib_bnn.cli._tables.refusals import MAX_COLUMNS
from calib_bnn.cli._tables.table import RowBatch


def count_lines(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


class Splitter:
    """If the ``delimiter`` ends in a space, any run of spaces before a cell belongs to it."""

    def __init__(self, delimiter: str) -> None:
        self.delimiter = delimiter
        inner = f"[^{re.escape(delimiter[0])}\r\n]"  # No cell starts or ends beside these.
        padding = " *" if len(delimiter) > 1 else ""
        # A quoted cell, and its closing mark if that ends the cell.
        self._quoted = re.compile(f'(?<!{inner}){padding}("[^"]*(?:""[^"]*)*)("(?!{inner})|)')
        line_end = "| *(?![^\r\n])" if delimiter == " " else ""
        self._spare_spaces = re.compile(f" (?:(?<!{inner} ) *{line_end})")

    def unclosed_cell(self, text: str) -> re.Match[str] | None:
        """The first cell that a quotation mark only opens. Arrow would let it swallow rows."""
        cells = self._quoted.finditer(text if '"' in text else "")
        return next((cell for cell in cells if not cell[2]), None)

    def split(self, text: str, first_line: int, width: int) -> Iterator[tuple[int, RowBatch]]:
        """The rows of each width. Arrow takes one at a time, so ``width`` should be the usual."""
        if self.delimiter.endswith(" "):
            pieces = self._quoted.split(text) if '"' in text else [text]
            # Every third piece lies outside the quoted cells, and no text holds a NUL.
            pieces[::3] = self._spare_spaces.sub("", "\0".join(pieces[::3])).split("\0")
            text = "".join(pieces)
        text = text.removesuffix("\n") + "\n"
        columns, misfits = self._read(text, width)
        fits = np.ones(len(columns[0]) + len(misfits), dtype=bool)
        fits[[row.number - 1 for row in misfits]] = False
        heights = np.ones(len(fits), dtype=int)
        if '"' in text and len(fits) < count_lines(text):  # Some cells take several lines.
            joined = pc.binary_join_element_wise(*columns, ",", null_handling="replace")
            heights[fits] += pc.count_substring_regex(joined, "\r\n?|\n").to_numpy()
            heights[~fits] = [1 + count_lines(row.text) for row in misfits]
        lines = first_line + np.cumsum(heights) - heights
        yield width, RowBatch(lines[fits], columns)
        by_width = defaultdict(list)
        for row in misfits:
            by_width[row.actual_columns].append(row)
        for width, rows in by_width.items():
            columns, _ = self._read("".join(f"{row.text}\n" for row in rows), width)
            yield width, RowBatch(lines[[row.number - 1 for row in rows]], columns)

    def _read(self, text: str, width: int) -> tuple[list[pa.Array], list[Any]]:
        """The columns, up to the limit, of the rows that have this width; and the other rows."""
        misfits = []

        def set_aside(row: Any) -> str:
            misfits.append(row)
            return "skip"

        data, names = text.encode(), [str(place) for place in range(width)]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data), column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter[0],
                newlines_in_values='"' in text,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=names[:MAX_COLUMNS],
                column_types=dict.fromkeys(names[:MAX_COLUMNS], pa.string()),
                # In a lone column, a blank line is null and "" is a missing value.
                strings_can_be_null=width == 1,
                quoted_strings_can_be_null=False,
                null_values=[""],
            ),
        )
        return [column.combine_chunks() for column in table.columns], misfits
