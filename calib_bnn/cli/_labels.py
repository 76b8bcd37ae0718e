"""A column of labels, and the classes that its text stands for."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from calib_bnn._inputs.types import Ints
from calib_bnn.cli._console import InputError, quote
from calib_bnn.cli._tables._cells import as_text
from calib_bnn.cli._tables._numbers import read_number
from calib_bnn.cli._tables._table import Table, tidy

Label: TypeAlias = str | int | bool

_FLAGS = {"true": True, "false": False}
_MISSING = {"na", "n/a", "#n/a", "<na>", "nan", "null", "?", "-"}


def as_label(text: str) -> Label:
    """``1.0`` is the class 1 and ``TRUE`` is True, but a code such as ``007`` stays text."""
    if text.lower() in _FLAGS:
        return _FLAGS[text.lower()]
    number = read_number(re.sub(",0+$", "", text), ".")
    is_whole = number is not None and abs(number) < 2**53 and number.is_integer()
    if number is None or not is_whole or re.match(r"0\d", text) or "%" in text:
        return text
    return int(number)


def as_labels(texts: Iterable[str]) -> list[Label]:
    """All numbers, all flags, or else all text."""
    texts = list(texts)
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
            raise self.error("", "the label is missing. Fill it in or remove the row.")
        self.rename(as_labels(self.values))

    def rename(self, values: Sequence[Label]) -> None:
        """Replace ``values``; those that become equal are merged."""
        code_of = {value: code for code, value in enumerate(sorted(set(values)))}
        self.codes = np.array([code_of[value] for value in values])[self.codes]
        self.values = list(code_of)

    def counts(self) -> Counter[Any]:
        return Counter(dict(zip(self.values, np.bincount(self.codes).tolist(), strict=True)))

    def usual_spellings(self) -> list[Label]:
        """For each value, the commonest of those that differ from it only in letter case."""
        usual = {str(value).casefold(): value for value, _ in self.counts().most_common()[::-1]}
        return [usual[str(value).casefold()] for value in self.values]

    def placeholder(self) -> Label | None:
        """A value such as NA, which more likely marks a missing label than names a class."""
        return next((value for value in self.values if str(value).lower() in _MISSING), None)

    def error(self, value: Label, cause: str) -> InputError:
        """An error that points at the first row with this value."""
        codes = [code for code, each in enumerate(self.values) if each == value]
        row = self._rows[np.argmax(np.isin(self.codes, codes))]
        return self._table.cell_error(row, self._column, cause)

    def unknown(self, value: Label, reason: str) -> InputError:
        n_rows = self.counts()[value]
        return self.error(
            value, f"the label {quote(value)} ({n_rows} row{'s' * (n_rows > 1)}) {reason}"
        )
