"""Columns that describe a row, as covariates and segments do: numbers, dates or categories."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from calib_bnn._inputs.arrays import Ints
from calib_bnn._inputs.quoting import listing, quote
from calib_bnn.cli._columns.label_column import MISSING, as_labels
from calib_bnn.cli._tables.cells import as_text, number_fault
from calib_bnn.cli._tables.numerals import read_either, read_numbers
from calib_bnn.cli._tables.refusals import Note
from calib_bnn.cli._tables.table import RowBatch, Table, tidy

_DATE = re.compile(
    r"(\d{4})[-/](\d\d)[-/](\d\d)([ T]\d\d:\d\d(?::\d\d)?)?([.\d]*(?:Z| UTC)?|[.\d]*[+-][\d:]+)"
)
_MONTH = r"[-/. ](\d\d?|[^\W\d]{3,})[-/. ]"
# Not 20-45-77 or 1.2.10, which are codes.
_ANY_DATE = re.compile(rf"(\d{{4}}{_MONTH}\d\d?|\d\d?{_MONTH}\d{{4}}|\d+/\d+/\d+)([ T].*)?")
_EMPTY = ["", *MISSING]
# Grades such as 1, 2, 3 and X are categories. Among more values than this, a word is a slip.
_MOST_GRADES = 24


class Attribute(NamedTuple):
    """How one column is read. What is missing becomes NaN, NaT or None."""

    table: Table
    column: int
    kind: Literal["number", "date", "category"]
    mark: str  # the decimal mark of the file
    categories: Sequence[str] = ()  # as a fit saw them

    def read(self, batch: RowBatch) -> NDArray[Any]:
        self.table.check_lists(batch, [self.column])
        cells = batch.columns[self.column]
        if self.kind == "number":
            return self._numbers(cells, batch.rows)
        texts, codes = distinct_texts(cells)
        if self.kind == "category":
            return self._categories(texts)[codes]
        dates = np.empty(len(texts), "datetime64[s]")
        for code, text in enumerate(texts):
            try:
                dates[code] = _as_date(text)
            except ValueError:
                cause = f"{quote(text)} is not a date of the form 2025-01-31. Write it so."
                row = batch.rows[np.argmax(codes == code)]
                raise self.table.cell_error(row, self.column, cause) from None
        return dates[codes]

    def _numbers(self, cells: pa.Array, rows: Ints) -> NDArray[Any]:
        texts = as_text(cells)
        mark = "." if pa.types.is_floating(cells.type) else self.mark
        is_empty = pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(texts)), pa.array(_EMPTY))
        values = read_numbers(pa.chunked_array([pc.if_else(is_empty, None, texts)]), mark)
        for row in np.flatnonzero(~np.isfinite(values) & ~np.asarray(is_empty)):
            cause = number_fault(texts[row].as_py(), mark)
            raise self.table.cell_error(rows[row], self.column, cause)
        return values

    def _categories(self, texts: list[str]) -> NDArray[Any]:
        spelt = {tidy(each): each for each in self.categories}
        meant = {_meaning(text): each for text, each in spelt.items()}
        values = [spelt.get(text) or meant.get(_meaning(text), text) or None for text in texts]
        if self.categories and (new := set(filter(None, values)).difference(self.categories)):
            warnings.warn(
                f"{self.table.quote([self.column])} has {listing(map(quote, sorted(new)), 6)}, "
                "which fit did not see. Those rows get the common curve.",
                stacklevel=2,
            )
        return np.array(values, dtype=object)


def read_attributes(
    table: Table, columns: list[int], mark: str, role: str, note: Note, coded: Sequence[str] | None
) -> dict[str, NDArray[Any]]:
    """Whole columns, each of the kind that its cells show, unless it is among the ``coded``."""
    declared = [table.require(name, "--categorical") for name in coded or ()]
    if not columns:
        return {}
    whole = table.gather(columns)
    attributes = [
        Attribute(table, column, "category", mark)
        if column in declared
        else _find_attribute(table, column, whole, mark)
        for column in columns
    ]
    note_attributes(role, attributes, note)
    return {table.names[each.column]: each.read(whole) for each in attributes}


def note_attributes(role: str, attributes: list[Attribute], note: Note) -> None:
    if shown := [f"{each.table.quote([each.column])} as a {each.kind}" for each in attributes]:
        note(f"{role}: {listing(shown)}.")


def _find_attribute(table: Table, column: int, batch: RowBatch, mark: str) -> Attribute:
    """Text in a Parquet file, and codes such as 007, are never numbers."""
    texts, _ = distinct_texts(batch.columns[column])
    filled = [text for text in texts if text.lower() not in _EMPTY]
    if not filled:
        cause = "this and every other cell of the column is empty. Fill it in, or leave it out."
        raise table.cell_error(batch.rows[0], column, cause)

    def holds(n_fitting: int) -> bool:
        return n_fitting == len(filled) or n_fitting > max(_MOST_GRADES, len(filled) / 2)

    is_coded = _is_declared_text(table, column) or any(re.match(r"0\d+$", t) for t in filled)
    if not is_coded and holds(sum(read_either(text) is not None for text in filled)):
        return Attribute(table, column, "number", mark)
    n_dates = sum(bool(_ANY_DATE.fullmatch(text)) for text in filled)
    if n_dates > _MOST_GRADES or (holds(n_dates) and any(map(_DATE.fullmatch, filled))):
        return Attribute(table, column, "date", mark)
    _warn_of_spellings(table, column, texts)
    return Attribute(table, column, "category", mark)


def distinct_texts(cells: pa.Array) -> tuple[list[str], Ints]:
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    coded = as_text(cells).dictionary_encode()
    return [tidy(text) for text in coded.dictionary.to_pylist()], coded.indices.to_numpy()


def _is_declared_text(table: Table, column: int) -> bool:
    if (stored := table.first_batch.stored) is None:
        return False
    kind = stored.schema.types[table.origins[column]]
    # Parquet keeps a dictionary only of text, but pandas notes its other categories.
    notes = (stored.schema.pandas_metadata or {}).get("columns", ())
    name = stored.schema.names[table.origins[column]]
    if any((each["name"], each["pandas_type"]) == (name, "categorical") for each in notes):
        return True
    return pa.types.is_dictionary(kind) or kind in (pa.string(), pa.large_string())


def _meaning(text: str) -> str:
    """Formats write the same value as 1 or 1.0, and as true, True or TRUE."""
    return str(as_labels([text])[0])


def _as_date(text: str) -> np.datetime64:
    """The time on the clock, whatever its zone."""
    if text.lower() in _EMPTY:
        return np.datetime64("NaT", "s")
    if not (found := _DATE.fullmatch(text)):
        raise ValueError(text)
    return np.datetime64("{}-{}-{}{}".format(*found.groups("")), "s")


def _warn_of_spellings(table: Table, column: int, texts: list[str]) -> None:
    first: dict[str, str] = {}
    pairs = [(first.setdefault(_bare(text), text), text) for text in sorted(set(texts))]
    if alike := [f"{quote(one)} and {quote(other)}" for one, other in pairs if one != other]:
        warnings.warn(
            f"{table.quote([column])} has {listing(alike, 4)}, which are taken as different "
            "categories. If they are one, spell them alike.",
            stacklevel=2,
        )


def _bare(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().rstrip(".")
