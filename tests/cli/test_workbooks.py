"""A workbook gives what the CSV file of its sheet gives."""

import sys
import zipfile
from datetime import datetime
from pathlib import Path

import openpyxl
import pytest
from numpy.testing import assert_allclose
from openpyxl.styles import Font

from tests.cli.samples import CODES, NAMES, PROBA, applied, expected, read_rows

HEADER = ["id", *(f"p_{name}" for name in NAMES), "label"]
ROWS = [[row, *p, NAMES[CODES[row]]] for row, p in enumerate(PROBA.tolist())]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


def saved(book):
    book.save("in.xlsx")
    return "in.xlsx"


def formatted(book, columns, form):
    for row in book.active[columns]:
        for cell in row:
            cell.number_format = form
    return book


@pytest.mark.parametrize(
    "sheets",
    [
        {"Data": [HEADER, *ROWS], "Sheet2": []},
        {"Notes": [["Scores of the new model"]], "Data": [HEADER, *ROWS]},
        {"Data": [["Model 7"], [], *([None, *row] for row in [HEADER, *ROWS[:9], [], *ROWS[9:]])]},
        {"Data": [HEADER, *([str(cell).replace(".", ",") for cell in row] for row in ROWS)]},
    ],
    ids=["empty sheet", "notes first", "title and margins", "numbers as text"],
)
def test_forms(shell, sheets):
    book = workbook(**sheets)
    book["Data"]["Z900"].font = Font(bold=True)
    shell.fit(saved(book))
    assert_allclose(applied(shell, "in.xlsx"), expected(PROBA), atol=1e-9)


@pytest.mark.parametrize("input_type", ["auto", "percent"])
def test_cells_mean_what_they_show(shell, input_type):
    rows = [[*row, datetime(2025, 3, 1)] for row in ROWS]
    book = formatted(workbook(Data=[[*HEADER, "day"], *rows]), "B2:D121", "0%")
    shell.fit(saved(formatted(book, "A2:A121", "000")), "--input-type", input_type)
    assert_allclose(applied(shell, "in.xlsx"), expected(PROBA), atol=1e-9)
    assert read_rows()[8][:3] == ["007", NAMES[CODES[7]], "2025-03-01"]


def test_several_sheets_with_data_are_asked_about(shell):
    book = workbook(May=[HEADER, *ROWS[:50]], June=[HEADER, *ROWS[50:]])
    command = shell.fit_command(saved(book))
    assert "sheets 'May', 'June'. Say which to read, as in --sheet" in shell.refusal(*command)
    assert "Its sheets are 'May', 'June'" in shell.refusal(*command, "--sheet", "July")
    assert shell.fit("in.xlsx", "--sheet", "june")["n_rows"] == 70
    book["June"].sheet_state = "hidden"
    assert shell.fit(saved(book))["n_rows"] == 50
    assert "The sheet 'May' is read" in shell.err


def test_an_error_names_the_row_of_the_sheet(shell):
    book = workbook(Data=[["Two\nlines"], HEADER, *ROWS])
    book.active["C40"] = "#DIV/0!"
    message = shell.refusal(*shell.fit_command(saved(book)))
    assert "row 40, column 'p_dog': '#DIV/0!' is not a number" in message


def test_a_wrong_stated_size_loses_no_row(shell):
    with (
        zipfile.ZipFile(saved(workbook(Data=[HEADER, *ROWS]))) as source,
        zipfile.ZipFile("short.xlsx", "w") as target,
    ):
        for member in source.namelist():
            target.writestr(member, source.read(member).replace(b"A1:E121", b"A1:E50"))
    assert shell.fit("short.xlsx")["n_rows"] == 120


def test_refusals_name_the_remedy(shell, monkeypatch):
    Path("old.xls").write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600))
    assert "Save it as .xlsx" in shell.refusal(*shell.fit_command("old.xls"))
    assert "Drop --sheet" in shell.refusal(*shell.fit_command("old.xls", "--sheet", "A"))
    command = shell.fit_command(saved(workbook(Data=[HEADER, *ROWS])))
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert "calib-bnn[excel]" in shell.refusal(*command)
