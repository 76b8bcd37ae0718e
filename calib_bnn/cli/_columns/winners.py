"""A file of each row's predicted class and the confidence in it, as PyCaret and Weka write one."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.headers import ANSWERS
from calib_bnn._inputs.named_columns import ColumnChoice
from calib_bnn._inputs.quoting import listing, quote
from calib_bnn._inputs.scores import of_other_class
from calib_bnn._inputs.significance import SURE
from calib_bnn.cli._columns.label_column import LabelColumn, as_label
from calib_bnn.cli._tables.refusals import InputError, Note
from calib_bnn.cli._tables.table import RowBatch, Table


class Winners(NamedTuple):
    """Of two ``classes``, the confidence gives each one's probability.

    With more there are no ``classes`` here, and what is calibrated is whether the winner is right.
    """

    table: Table
    predicted: int
    confidence: int
    classes: list[Any]
    input_type: str

    def choice(self) -> ColumnChoice:
        return ColumnChoice([self.confidence], self.classes or [False, True], "name")

    def record(self) -> dict[str, Any]:
        """What a saved calibrator keeps, so that ``apply`` reads a new file alike."""
        predicted, confidence = (self.table.names[c] for c in (self.predicted, self.confidence))
        return {"predicted": predicted, "confidence": confidence, "top_label": not self.classes}

    def note(self, note: Note) -> None:
        outcome = "each class" if self.classes else "the event True: that this class is correct"
        note(
            f"Scores: {self.table.quote([self.confidence])} is the confidence in the class that "
            f"{self.table.quote([self.predicted])} predicts. It gives the probability of {outcome}."
        )

    def scores(self, batch: RowBatch, confidence: Floats) -> Floats:
        """Of the second class, or of the winner."""
        if not self.classes:
            return confidence
        is_second = self._places(self._winners(batch))[:, None] == 1
        return np.where(is_second, confidence, of_other_class(confidence, self.input_type))

    def outcomes(self, labels: LabelColumn) -> NDArray[Any]:
        if self.classes:
            return np.array(self.classes)[self._places(labels)]
        winners = self._winners(self.table.gather([self.predicted]))
        if (placeholder := winners.placeholder()) is not None:
            raise winners.refuse(placeholder, "is no predicted class. Remove the row.")
        is_right = meanings(winners.values)[winners.codes] == meanings(labels.values)[labels.codes]
        if not is_right.any() or _is_shifted(winners, labels, int(is_right.sum())):
            raise misnamed(self.table, self.predicted, winners.values, labels)
        return is_right

    def _winners(self, batch: RowBatch) -> LabelColumn:
        return LabelColumn(self.table, self.predicted, [batch.columns[self.predicted]], batch.rows)

    def _places(self, column: LabelColumn) -> NDArray[Any]:
        known, seen = meanings(self.classes).tolist(), meanings(column.values).tolist()
        for value, meaning in zip(column.values, seen, strict=True):
            if meaning not in known:
                classes = listing(map(quote, self.classes))
                raise column.refuse(
                    value, f"is neither of {classes}. Correct it, or remove the row."
                )
        return np.array(list(map(known.index, seen)))[column.codes]


def meanings(values: Sequence[Any]) -> NDArray[Any]:
    """Two columns may spell one class as 1, 1.0, Yes, POSITIVE or LABEL_1."""

    def meaning(text: str) -> str:
        label = ANSWERS.get(text, as_label(re.sub(r"^label_(?=\d+$)", "", text)))
        return str(int(label) if isinstance(label, bool) else label)

    return np.array([meaning(str(value).casefold()) for value in values], dtype=str)


def misnamed(table: Table, column: int, winners: Sequence[Any], labels: LabelColumn) -> InputError:
    return InputError(
        f"{table.name}: the predicted classes in {table.quote([column])}, "
        f"{listing(map(quote, winners), 6)}, are not named as the labels are, "
        f"{listing(map(quote, labels.values), 6)}. Name them alike in both columns. If the score "
        "is one class's, name the classes with --classes, that one last."
    )


def _is_shifted(winners: LabelColumn, labels: LabelColumn, n_right: int) -> bool:
    """As where one column counts from 0 and the other from 1."""
    if not all(type(column.values[0]) is int for column in (winners, labels)):
        return False
    shift = labels.values[0] - winners.values[0]
    gaps = np.array(labels.values)[labels.codes] - np.array(winners.values)[winners.codes]
    n_shifted = np.count_nonzero(gaps == shift)
    return bool(shift and n_shifted > 2 * n_right + SURE**2)
