"""A file of each row's predicted class and the confidence in it, as PyCaret and Weka write one."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from calib_bnn._inputs.agreement import PLAIN, rise
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.headers import is_bookkeeping, words
from calib_bnn._inputs.named_columns import ColumnChoice
from calib_bnn._inputs.scores import OVERSHOOT, of_other_class
from calib_bnn.cli._columns.attributes import distinct_texts
from calib_bnn.cli._columns.finder import ColumnFinder
from calib_bnn.cli._columns.label_column import LabelColumn, as_labels
from calib_bnn.cli._tables.cells import sample_numbers
from calib_bnn.cli._tables.refusals import InputError, Note
from calib_bnn.cli._tables.table import RowBatch, Table

_PREDICTED_WORDS = re.compile(
    r"y?pred(s|icted|ictions?)?|y?hat|argmax|top|winner|guess|label|class"
)
_ASK = (
    "If it is, name that column with --predicted; if it is the score of one class, name the "
    "classes with --classes, that one last."
)


class WinnerOptions(Protocol):
    predicted: str | None
    classes: list[str] | None
    input_type: str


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
        outcome = "each class" if self.classes else "that class being correct"
        note(
            f"Scores: {self.table.quote([self.confidence])} is the confidence in the class that "
            f"{self.table.quote([self.predicted])} predicts. It gives the probability of {outcome}."
        )

    def scores(self, batch: RowBatch, confidence: Floats) -> Floats:
        """Of the second class, or of the winner."""
        if not self.classes:
            return confidence
        is_second = self._winners(batch).places_among(self.classes)[:, None] == 1
        return np.where(is_second, confidence, of_other_class(confidence, self.input_type))

    def outcomes(self, labels: LabelColumn) -> NDArray[Any]:
        if self.classes:
            return np.array(self.classes)[labels.places_among(self.classes)]
        winners = self._winners(self.table.gather([self.predicted]))
        return _meanings(winners.values)[winners.codes] == _meanings(labels.values)[labels.codes]

    def _winners(self, batch: RowBatch) -> LabelColumn:
        return LabelColumn(self.table, self.predicted, [batch.columns[self.predicted]], batch.rows)


def _meanings(values: Sequence[Any]) -> NDArray[Any]:
    """Two columns may spell a class as 1 and 1.0, or as Yes and yes."""
    plain = (as_labels([str(value)])[0] for value in values)
    return np.array([str(int(one) if isinstance(one, bool) else one).casefold() for one in plain])


def find_winners(
    table: Table, labels: LabelColumn, taken: list[int], given: list[int], options: WinnerOptions
) -> Winners | None:
    """None where the scores are of classes that do not change from row to row."""
    if options.predicted is not None:
        return _as_named(table, labels, taken, given, options)
    if options.classes or options.input_type == "top_k" or len(given) > 1 or not table.has_header:
        return None
    known, found = set(_meanings(labels.values)), []
    for column in table.others(*taken, *given):
        if _may_predict(table, column, known) and (
            confidence := _lone_score(table, labels, [*taken, column], given)
        ):
            winners = _winners_of(table, labels, column, confidence[0], options.input_type)
            if winners.input_type != "auto" or not winners.classes:
                found += [winners] * _holds_confidence(winners, labels)
    named = [each for each in found if _sounds_predicted(table.names[each.predicted])]
    if len(named) == 1 or not found:
        return next(iter(named), None)
    raise _in_doubt(table, found[0].confidence, [each.predicted for each in named or found])


def _in_doubt(table: Table, confidence: int, predicted: list[int]) -> InputError:
    return InputError(
        f"{table.name}: {table.quote([confidence])} could be the confidence in a predicted class, "
        f"such as {table.quote(predicted)} holds. {_ASK}"
    )


def _as_named(
    table: Table, labels: LabelColumn, taken: list[int], given: list[int], options: WinnerOptions
) -> Winners:
    column = table.require(str(options.predicted), "--predicted")
    if options.classes or options.input_type == "top_k" or column in taken:
        raise InputError(
            "--predicted needs a column of its own, and takes no --classes or top-k scores."
        )
    columns = given or ColumnFinder(table, [0, 1], [*taken, column]).find().columns
    if len(columns) != 1:
        raise InputError(
            f"--predicted takes one column of confidence, but there are {table.quote(columns)}. "
            "Name it with --scores."
        )
    winners = _winners_of(table, labels, column, columns[0], options.input_type)
    if winners.classes and winners.input_type == "auto":
        raise InputError(
            f"{table.name}: {table.quote(columns)} holds no probabilities. Say what it holds with "
            "--input-type."
        )
    return winners


def _sounds_predicted(name: str) -> bool:
    return any(map(_PREDICTED_WORDS.fullmatch, words(name)))


def _may_predict(table: Table, column: int, known: set[str]) -> bool:
    """Whether most of its first cells are classes."""
    if is_bookkeeping(table.names[column]) and not _sounds_predicted(table.names[column]):
        return False
    texts, codes = distinct_texts(table.first_batch.columns[column][:50])
    return bool(np.isin(_meanings(texts), list(known))[codes].mean() > 0.5)


def _lone_score(table: Table, labels: LabelColumn, taken: list[int], given: list[int]) -> list[int]:
    """The only column of scores, if there is no set of columns that has one for each class."""
    for classes in (labels.commonest_first(), [0, 1]):
        try:
            choice = ColumnFinder(table, classes, taken).find(given)
        except InputError:
            continue
        return choice.columns if len(choice.columns) == 1 else []
    return []


def _winners_of(
    table: Table, labels: LabelColumn, predicted: int, confidence: int, input_type: str
) -> Winners:
    texts, _ = distinct_texts(table.gather([predicted]).columns[predicted])
    pairs = zip(
        _meanings([*texts, *labels.values]), [*as_labels(texts), *labels.values], strict=True
    )
    classes = [label for meaning, label in dict(pairs).items() if meaning]
    if len(classes) != 2:
        return Winners(table, predicted, confidence, [], input_type)
    if input_type == "auto":
        values = sample_numbers(table)[:, confidence]
        values = values[~np.isnan(values)]
        low, high = values.min(initial=np.inf), values.max(initial=-np.inf)
        if low >= 0 and high <= 100 and (high <= 1 + OVERSHOOT or np.median(values) >= 50):
            input_type = "probabilities" if high <= 1 + OVERSHOOT else "percent"
        elif high <= 0 and np.median(values) >= np.log(0.5):
            input_type = "log_probabilities"
    return Winners(table, predicted, confidence, sorted(classes), input_type)


def _holds_confidence(winners: Winners, labels: LabelColumn) -> bool:
    """For two classes, whether the first rows are better read so than as one class's score."""
    table = winners.table
    if not winners.classes:
        # With two predicted classes, a third label is more likely a slip.
        texts, _ = distinct_texts(table.first_batch.columns[winners.predicted])
        return len(set(_meanings(texts)) & set(_meanings(labels.values))) > 2
    batch, values = table.first_batch, sample_numbers(table)[:, winners.confidence]
    texts, codes = distinct_texts(batch.columns[winners.predicted][: len(values)])
    is_second = (_meanings(texts) == _meanings(winners.classes)[1])[codes]
    is_event = labels.places_among(winners.classes)[: len(values)] == 1
    others = of_other_class(values, winners.input_type)
    if len(is_event) < len(values) or not np.mean(values >= others) > 0.8:
        return False
    as_winner, as_given = (
        rise(np.nan_to_num(each), is_event, np.ones(len(values)))
        for each in (np.where(is_second, values, others), values)
    )
    gain, is_hinted = as_winner - as_given, _sounds_predicted(table.names[winners.predicted])
    if not (is_hinted and np.all(values >= others)):
        return as_winner > abs(as_given) + PLAIN
    if abs(gain) <= PLAIN / 2 and not is_second.all():
        raise _in_doubt(table, winners.confidence, [winners.predicted])
    return gain >= 0
