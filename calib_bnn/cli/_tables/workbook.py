"""An Excel workbook. Its cells become text, so that a sheet is read by the rules for CSV."""

import json
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

from calib_bnn._inputs.quoting import listing, quote
from calib_bnn.cli._tables.grid import as_block, grid_table
from calib_bnn.cli._tables.layout import Row, find_layout
from calib_bnn.cli._tables.numerals import read_either
from calib_bnn.cli._tables.open_xml import asks_for_calculation, copy_for_openpyxl, unescape
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.cli._tables.table import NameIndex, RowBatch, Table
from calib_bnn.cli._tables.text import TextOptions

_BATCH_CELLS = 1 << 18
# What a number format shows as it stands: in "0\%" the sign does not multiply by 100.
_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')


def workbook_table(
    name: str, path: Path, folder: Path, expected: Sequence[str], options: TextOptions
) -> Table:
    copy_for_openpyxl(name, path, copy := folder / "book.xlsx")
    spool, width, n_rows = folder / "rows.jsonl", 1, 0
    # openpyxl warns of styles and extensions that it would lose in saving.
    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),
        closing(_load(copy, data_only=False)) as book,
        spool.open("w", encoding="ascii") as file,
    ):
        sheet = _choose_sheet(name, book.worksheets, options.sheet)
        # A table is read several times, and parsing a sheet is slow.
        for row in _calculated_rows(name, copy, sheet):
            print(json.dumps(row), file=file)
            width, n_rows = max(width, len(row)), n_rows + bool(row)

    def rows(start: int = 1) -> Iterator[Row]:
        with spool.open(encoding="ascii") as file:
            for line, row in islice(enumerate(map(json.loads, file), 1), start - 1, None):
                yield line, row and row + [""] * (width - len(row))

    def read() -> Iterator[RowBatch]:
        data = rows(layout.start)
        while block := list(islice(data, _BATCH_CELLS // width)):
            yield as_block(block, layout)

    layout = find_layout(name, rows(), expected, options.header_row)
    table = grid_table(name, layout, n_rows, read)
    if len(book.worksheets) > 1:
        table.notes.insert(0, f"The sheet {quote(sheet.title)} is read; see --sheet.")
    return table


def _load(path: Path, *, data_only: bool) -> Any:
    import openpyxl

    book = openpyxl.load_workbook(path, read_only=True, data_only=data_only, keep_links=False)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs state a size that would cut the table short.
    return book


def _choose_sheet(name: str, sheets: list[Any], wanted: str | None) -> Any:
    """Empty sheets, notes without a number and hidden sheets are no rivals to a visible table."""
    if wanted is not None:
        if not (found := NameIndex(sheet.title for sheet in sheets).find(wanted)):
            titles = listing(quote(sheet.title) for sheet in sheets)
            raise InputError(f"{name} has no sheet {quote(wanted)}. Its sheets are {titles}.")
        return sheets[found[0]]
    rivals = list(filter(_has_numbers, sheets))
    rivals = [sheet for sheet in rivals if sheet.sheet_state == "visible"] or rivals
    rivals = rivals or [sheet for sheet in sheets if any(map(any, sheet.values))]
    if len(rivals) > 1:
        raise InputError(
            f"{name} has data in the sheets {listing(quote(sheet.title) for sheet in rivals)}. "
            f"Say which to read, as in --sheet {quote(rivals[0].title)}."
        )
    return (rivals or sheets)[0]


def _has_numbers(sheet: Any) -> bool:
    cells = (cell for row in sheet.iter_rows() for cell in row)
    return any(cell.data_type == "f" or read_either(_as_text(cell)) is not None for cell in cells)


def _calculated_rows(name: str, path: Path, sheet: Any) -> Iterator[list[str]]:
    """openpyxl gives formulas or their values, so a sheet with formulas is read twice over."""
    is_stale = asks_for_calculation(path)

    def saved_rows() -> Iterator[tuple[int, Any]]:
        with closing(_load(path, data_only=True)) as book:
            yield from enumerate(book[sheet.title].iter_rows(), 1)

    saved = saved_rows()
    for line, cells in enumerate(sheet.iter_rows(), 1):
        if formulas := [place for place, cell in enumerate(cells) if cell.data_type == "f"]:
            cells = next(row for number, row in saved if number == line)
        for cell in (cells[place] for place in formulas):
            # openpyxl saves no value. XlsxWriter saves 0, and asks for all to be calculated.
            is_zero = cell.data_type != "b" and cell.value in (0, time(), timedelta())
            if (is_stale and is_zero) or (cell.value, cell.data_type) == (None, "n"):
                raise InputError(
                    f"{name}, row {line}, column {cell.column_letter}: the formula has never been "
                    "calculated, so it has no value. Open the workbook in Excel and save it, or "
                    "write values in place of the formulas."
                )
        row = list(map(_as_text, cells))
        while row and not row[-1]:
            row.pop()
        yield row


def _as_text(cell: Any) -> str:
    """As in Excel's own CSV, but with every digit, and with dates in ISO form."""
    value = cell.value
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if type(value) not in (int, float):
        return "" if value is None else unescape(str(value))
    form, number = cell.number_format, Decimal(str(value))
    if "%" in form and "%" in _LITERALS.sub("", form):
        return f"{number.scaleb(2):f}%"
    text = f"{number:f}".removesuffix(".0") if value % 1 == 0 and abs(value) < 2**63 else str(value)
    return text.zfill(len(form)) if text.isdigit() and not form.strip("0") else text
