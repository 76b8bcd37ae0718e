"""A column of labels, and the classes that its text stands for."""

import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from calib_bnn._inputs.arrays import Ints
from calib_bnn._inputs.missing import reads_as_missing
from calib_bnn._inputs.quoting import listing, quote
from calib_bnn.cli._tables.cells import as_text
from calib_bnn.cli._tables.numerals import read_number
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.cli._tables.table import NameIndex, Table, tidy

Label: TypeAlias = str | int | bool

_FLAGS = {"true": True, "false": False}


def as_label(text: str) -> Label:
    """``1.0`` is the class 1 and ``TRUE`` is True, but a code such as ``007`` stays text."""
    if text.lower() in _FLAGS:
        return _FLAGS[text.lower()]
    number = read_number(re.sub(",0+$", "", text), ".")
    is_whole = number is not None and abs(number) < 2**53 and number.is_integer()
    if number is None or not is_whole or re.match(r"0\d", text) or "%" in text:
        return text
    return int(number)


def as_labels(texts: Sequence[str]) -> list[Label]:
    """All numbers, all flags, or else all text."""
    labels = [as_label(text) for text in texts]
    return labels if len(set(map(type, labels))) == 1 else list(texts)


class LabelColumn:
    """Each row's label, as an index ``codes`` into the distinct ``values``."""

    def __init__(self, table: Table, column: int, cells: Sequence[pa.Array], rows: Ints) -> None:
        self._table, self._column, self._rows = table, column, rows
        coded = pa.concat_arrays([as_text(part) for part in cells]).dictionary_encode()
        self.codes: Ints = coded.indices.to_numpy()
        self.values: list[Any] = [tidy(text) for text in coded.dictionary.to_pylist()]
        if "" in self.values:
            row = rows[np.array([not value for value in self.values])[self.codes].argmax()]
            cause = "the label is missing. Fill it in or remove the row."
            raise table.cell_error(row, column, cause)
        self.rename(as_labels(self.values))

    def rename(self, values: Sequence[Label]) -> None:
        """Replace ``values``; those that become equal are merged."""
        code_of = {value: code for code, value in enumerate(sorted(set(values)))}
        self.codes = np.array([code_of[value] for value in values])[self.codes]
        self.values = list(code_of)

    def places_among(self, classes: Sequence[Any]) -> Ints:
        """Each row's place among the classes of a fitted calibrator."""
        index = NameIndex(map(str, classes))
        meant = {as_label(str(label)): [place] for place, label in enumerate(classes)}
        places = []
        for value in self.values:
            if len(found := index.find(str(value)) or meant.get(as_label(str(value)), [])) != 1:
                known = listing(map(quote, classes))
                reason = f"is none of the calibrator's classes, {known}. Correct or remove it."
                raise self.refuse(value, reason)
            places += found
        return np.array(places)[self.codes]

    def commonest_first(self) -> list[Label]:
        return [self.values[code] for code in np.argsort(-np.bincount(self.codes), kind="stable")]

    def usual_spellings(self) -> list[Label]:
        """For each value, the commonest of those that differ from it only in letter case."""
        usual = {str(value).casefold(): value for value in reversed(self.commonest_first())}
        return [usual[str(value).casefold()] for value in self.values]

    def placeholder(self) -> Label | None:
        """A value such as NA, which more likely marks a missing label than names a class."""
        return next((value for value in self.values if reads_as_missing(value)), None)

    def refuse(self, value: Any, reason: str) -> InputError:
        """An error that points at the first row with this value."""
        rows = self._rows[self.codes == self.values.index(value)]
        cause = f"the label {quote(value)} ({len(rows)} row{'s' * (len(rows) > 1)}) {reason}"
        return self._table.cell_error(rows[0], self._column, cause)
