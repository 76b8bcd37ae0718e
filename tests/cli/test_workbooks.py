"""A workbook gives what the CSV file of its sheet gives."""

import sys
import zipfile
from datetime import datetime
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter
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


def by_xlsxwriter():
    book = xlsxwriter.Workbook("in.xlsx")
    sheet = book.add_worksheet()
    for row, cells in enumerate([HEADER, *ROWS]):
        sheet.write_row(row, 0, cells)
    return book


def edited(changes):
    with zipfile.ZipFile("in.xlsx") as source:
        parts = {name: source.read(name).decode() for name in source.namelist()}
    for old, new in changes.items():
        assert any(old in part for part in parts.values())
        parts = {name: part.replace(old, new) for name, part in parts.items()}
    with zipfile.ZipFile("in.xlsx", "w") as target:
        for name, part in parts.items():
            target.writestr(name, part)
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
    saved(workbook(Data=[HEADER, *ROWS]))
    assert shell.fit(edited({"A1:E121": "A1:E50"}))["n_rows"] == 120


def test_strict_open_xml(shell):
    saved(workbook(Data=[HEADER, *ROWS]))
    old, new = "http://schemas.openxmlformats.org", "http://purl.oclc.org/ooxml"
    parts = ("spreadsheetml/{}main", "officeDocument/{}relationships", "drawingml/{}main")
    names = {f"{old}/{part.format('2006/')}": f"{new}/{part.format('')}" for part in parts}
    shell.fit(edited(names | {"<workbook ": '<workbook conformance="strict" '}))
    assert_allclose(applied(shell, "in.xlsx"), expected(PROBA), atol=1e-9)


def test_a_formula_without_a_value_is_refused(shell):
    command = shell.fit_command(saved(workbook(Data=[HEADER, *ROWS, ["=A2", "=B2", "=C2"]])))
    assert "row 122, column A: the formula has never been" in shell.refusal(*command)
    with by_xlsxwriter() as book:
        book.worksheets()[0].write_formula("C7", "=1-B7-D7")
    assert "row 7, column C: the formula has never been" in shell.refusal(*command)
    with by_xlsxwriter() as book:
        book.worksheets()[0].write_formula("A5", "=TODAY()", book.add_format({"num_format": 14}))
    assert "row 5, column A: the formula has never been" in shell.refusal(*command)


def test_a_formula_gives_its_saved_value(shell):
    with by_xlsxwriter() as book:
        book.worksheets()[0].write_formula("C7", "=1-B7-D7", value=PROBA[5, 1])
        book.worksheets()[0].write_formula("A2", "=1-1")
        book.worksheets()[0].write_formula("A9", '=""', value="blank")
    # As Excel leaves the file when it has calculated it.
    shell.fit(edited({' fullCalcOnLoad="1"': "", "<v>blank</v>": "<v></v>"}))
    assert_allclose(applied(shell, "in.xlsx"), expected(PROBA), atol=1e-9)
    assert [row[0] for row in read_rows()[1:10]] == [*"0123456", "", "8"]


@pytest.mark.parametrize("is_inline", [False, True])
def test_cells_pass_through(shell, is_inline):
    cells = ["a\r\nb", "a_x000D_b", "two\nlines", 1234567890123450000, 2.5e-7]
    with xlsxwriter.Workbook("in.xlsx", {"constant_memory": is_inline}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, HEADER)
        for row, (cell, values) in enumerate(zip(cells * 24, ROWS, strict=True), 1):
            sheet.write_row(row, 0, [cell, *values[1:]])
    shell.fit("in.xlsx")
    applied(shell, "in.xlsx")
    assert [row[0] for row in read_rows()[1:6]] == list(map(str, cells))


def test_refusals_name_the_remedy(shell, monkeypatch):
    Path("old.xls").write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600))
    assert "Save it as .xlsx" in shell.refusal(*shell.fit_command("old.xls"))
    assert "Drop --sheet" in shell.refusal(*shell.fit_command("old.xls", "--sheet", "A"))
    command = shell.fit_command(saved(workbook(Data=[HEADER, *ROWS])))
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert "calib-bnn[excel]" in shell.refusal(*command)
