"""An Excel workbook. Its sheet is written out as CSV, so that both are read by the same rules."""

import csv
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from calib_bnn._inputs.quoting import listing, quote
from calib_bnn.cli._tables.numerals import read_either
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.cli._tables.table import NameIndex, Table
from calib_bnn.cli._tables.text import TextOptions, text_table

# What a number format shows as it stands: in "0\%" the sign does not multiply by 100.
_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')


def workbook_table(
    name: str, path: Path, folder: Path, expected: Sequence[str], options: TextOptions
) -> Table:
    import openpyxl

    # It warns of styles and extensions that it would lose in saving.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore", category=UserWarning):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            sheet = _choose_sheet(name, book.worksheets, options.sheet)
            _write_csv(sheet, folder)
    form = TextOptions(",", "utf-8", options.header_row)
    table = text_table(name, folder / "sheet.csv", expected, form)
    if len(book.worksheets) > 1:
        table.notes.insert(0, f"The sheet {quote(sheet.title)} is read; see --sheet.")
    return table


def _choose_sheet(name: str, sheets: list[Any], wanted: str | None) -> Any:
    """Empty sheets, notes without a number and hidden sheets are no rivals to a visible table."""
    if wanted is not None:
        if not (found := NameIndex(sheet.title for sheet in sheets).find(wanted)):
            titles = listing(quote(sheet.title) for sheet in sheets)
            raise InputError(f"{name} has no sheet {quote(wanted)}. Its sheets are {titles}.")
        return sheets[found[0]]
    rivals = list(filter(_has_numbers, sheets))
    rivals = [sheet for sheet in rivals if sheet.sheet_state == "visible"] or rivals
    rivals = rivals or [sheet for sheet in sheets if any(_rows(sheet))]
    if len(rivals) > 1:
        raise InputError(
            f"{name} has data in the sheets {listing(quote(sheet.title) for sheet in rivals)}. "
            f"Say which to read, as in --sheet {quote(rivals[0].title)}."
        )
    return (rivals or sheets)[0]


def _has_numbers(sheet: Any) -> bool:
    return any(read_either(cell) is not None for row in _rows(sheet) for cell in row)


def _write_csv(sheet: Any, folder: Path) -> None:
    """Rows end at their last cell, so a second pass pads them to one width."""
    width = 0
    with (
        (folder / "ragged.csv").open("w+", encoding="utf-8", newline="") as ragged,
        (folder / "sheet.csv").open("w", encoding="utf-8", newline="") as padded,
    ):
        writer = csv.writer(ragged)
        for row in _rows(sheet):
            writer.writerow(row)
            width = max(width, len(row))
        ragged.seek(0)
        rows = (row and row + [""] * (width - len(row)) for row in csv.reader(ragged))
        csv.writer(padded).writerows(rows)


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs state a size that would cut the table short.
    for cells in sheet.iter_rows():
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
        # One line a row keeps the rows' numbers in messages.
        return "" if value is None else " ".join(str(value).splitlines())
    form = cell.number_format
    if "%" in form and "%" in _LITERALS.sub("", form):
        return f"{Decimal(str(value)).scaleb(2):f}%"
    text = str(value).removesuffix(".0")
    return text.zfill(len(form)) if text.isdigit() and not form.strip("0") else text
