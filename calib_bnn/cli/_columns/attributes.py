"""Columns that describe a row, as covariates and segments do: numbers, dates or categories."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from calib_bnn._inputs.arrays import Ints
from calib_bnn._inputs.categories import gist
from calib_bnn._inputs.dates import (
    MOST_GRADES,
    DateError,
    are_dates,
    find_order,
    may_need_order,
    read_dates,
)
from calib_bnn._inputs.missing import MISSING_WORDS, reads_as_missing
from calib_bnn._inputs.quoting import listing, quote
from calib_bnn.cli._columns.label_column import as_label
from calib_bnn.cli._tables.cells import as_text, number_fault
from calib_bnn.cli._tables.numerals import read_either, read_numbers
from calib_bnn.cli._tables.refusals import Note
from calib_bnn.cli._tables.table import RowBatch, Table, tidy

_AMOUNT = re.compile(r"-?[$€£¥] ?-?[\d., ]+|-?[\d., ]+( [^\W\d]{1,3}|[$€£¥])")


class Attribute(NamedTuple):
    """How one column is read. What is missing becomes NaN, NaT or None."""

    table: Table
    column: int
    kind: Literal["number", "date", "category"]
    mark: str  # the decimal mark of the file
    categories: Sequence[str] = ()  # as a fit saw them
    date_order: str = ""
    on_clock: bool = False  # for segments, whose month is that of their own time zone

    def read(self, batch: RowBatch) -> NDArray[Any]:
        self.table.check_lists(batch, [self.column])
        cells = batch.columns[self.column]
        if self.kind == "number":
            return self._numbers(cells, batch.rows)
        texts, codes = distinct_texts(cells)
        if self.kind == "category":
            return self._categories(texts)[codes]
        with self._naming_row():
            return read_dates(texts, self.date_order, on_clock=self.on_clock)[codes]

    def with_date_order(self, usual: str = "") -> "Attribute":
        """The whole file decides, since its first days may all be 12 or less."""

        def texts() -> Iterator[str]:
            for batch in self.table.batches():
                self.table.check_lists(batch, [self.column])
                yield from distinct_texts(batch.columns[self.column])[0]

        first = self.table.first_batch.columns[self.column]
        if self.kind != "date" or not may_need_order(distinct_texts(first)[0]):
            return self._replace(date_order=usual)
        with self._naming_row():
            return self._replace(date_order=find_order(texts(), usual))

    @contextmanager
    def _naming_row(self) -> Iterator[None]:
        try:
            yield
        except DateError as error:
            for batch in self.table.batches():
                texts, codes = distinct_texts(batch.columns[self.column])
                if error.text in texts:
                    row = batch.rows[np.argmax(codes == texts.index(error.text))]
                    raise self.table.cell_error(row, self.column, str(error)) from None
            raise

    def _numbers(self, cells: pa.Array, rows: Ints) -> NDArray[Any]:
        texts = as_text(cells)
        mark = "." if pa.types.is_floating(cells.type) else self.mark
        is_empty = pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(texts)), pa.array(MISSING_WORDS))
        values = read_numbers(pa.chunked_array([pc.if_else(is_empty, None, texts)]), mark)
        for row in np.flatnonzero(~np.isfinite(values) & ~np.asarray(is_empty)):
            cause = number_fault(texts[row].as_py(), mark)
            raise self.table.cell_error(rows[row], self.column, cause)
        return values

    def _categories(self, texts: list[str]) -> NDArray[Any]:
        spelt = {tidy(each): each for each in self.categories}
        # Formats write the same value as 1 or 1.0, and as true, True or TRUE.
        meant = {str(as_label(text)): each for text, each in spelt.items()}
        values = [spelt.get(t) or meant.get(str(as_label(t)), t) or None for t in texts]
        return np.array(values, dtype=object)


class Described(NamedTuple):
    """Whole columns by name, and how each was read."""

    values: dict[str, NDArray[Any]]
    attributes: list[Attribute]


def read_attributes(
    table: Table,
    columns: list[int],
    mark: str,
    role: Literal["Covariates", "Segments"],
    note: Note,
    coded: Sequence[str] | None,
) -> Described:
    """Each is of the kind that its cells show, unless it is among the ``coded``."""
    declared = [table.require(name, "--categorical") for name in coded or ()]
    if not columns:
        return Described({}, [])
    whole = table.gather(columns)
    attributes = [
        Attribute(table, column, "category", mark)
        if column in declared
        else find_attribute(table, column, whole, mark).with_date_order()
        for column in columns
    ]
    note_attributes(role, attributes, note)
    attributes = [each._replace(on_clock=role == "Segments") for each in attributes]
    return Described(
        {table.names[each.column]: each.read(whole) for each in attributes}, attributes
    )


def note_attributes(role: str, attributes: list[Attribute], note: Note) -> None:
    if shown := [f"{each.table.quote([each.column])} as a {each.kind}" for each in attributes]:
        note(f"{role}: {listing(shown)}.")


def find_attribute(table: Table, column: int, batch: RowBatch, mark: str) -> Attribute:
    """Text in a Parquet file, and codes such as 007, are never numbers."""
    texts, _ = distinct_texts(batch.columns[column])
    filled = [text for text in texts if not reads_as_missing(text)]
    if not filled:
        cause = "this and every other cell of the column is empty. Fill it in, or leave it out."
        raise table.cell_error(batch.rows[0], column, cause)

    is_coded = _is_declared_text(table, column) or any(re.match(r"0\d+$", t) for t in filled)
    n_numbers = 0 if is_coded else sum(read_either(text) is not None for text in filled)
    # Grades such as 1, 2, 3 and X are categories.
    many = max(MOST_GRADES, len(filled) / 2)
    is_number = n_numbers == len(filled) or n_numbers > many
    # Amounts would each be a category of their own, so reading them as numbers is left to fail.
    if is_number or sum(map(bool, map(_AMOUNT.fullmatch, filled))) > many:
        return Attribute(table, column, "number", mark)
    if are_dates(filled):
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
    return pa.types.is_dictionary(kind) or kind in (
        pa.string(),
        pa.large_string(),
        pa.string_view(),
    )


def _warn_of_spellings(table: Table, column: int, texts: list[str]) -> None:
    first: dict[str, str] = {}
    pairs = [(first.setdefault(gist(text), text), text) for text in sorted(set(texts))]
    if alike := [f"{quote(one)} and {quote(other)}" for one, other in pairs if one != other]:
        warnings.warn(
            f"{table.quote([column])} has {listing(alike, 4)}, which are taken as different "
            "categories. If they are one, spell them alike.",
            stacklevel=2,
        )
