"""Whether a lone score is one class's, or the confidence in whichever class was predicted."""

import re
from argparse import Namespace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from calib_bnn._inputs.arrays import Flags, Floats
from calib_bnn._inputs.headers import is_bookkeeping, words
from calib_bnn._inputs.missing import reads_as_missing
from calib_bnn._inputs.scores import OVERSHOOT, of_other_class
from calib_bnn._inputs.significance import PLAIN, SURE, rise
from calib_bnn.cli._columns.attributes import distinct_texts
from calib_bnn.cli._columns.finder import ColumnFinder
from calib_bnn.cli._columns.label_column import LabelColumn, as_labels
from calib_bnn.cli._columns.winners import Winners, meanings, misnamed
from calib_bnn.cli._tables.cells import NumberReader
from calib_bnn.cli._tables.refusals import InputError
from calib_bnn.cli._tables.table import Table

_PREDICTED = re.compile(
    r"(.* )?(y?pred(s|ict|icted|ictions?)?|y?hat|argmax|winner|guess)( .*)?|label"
)
# As PyCaret and Weka call it, among others.
_CONFIDENCE = re.compile(r"(.* )?conf(idence)?( .*)?|prediction( score)?")
# The area under the curve by which a score still counts as having made the predictions.
_EXPLAINING_AUC = 0.98
# A third class with a smaller share is a typo, where the other column has two.
_TYPO_SHARE = 0.01


def find_winners(
    table: Table,
    labels: LabelColumn,
    taken: list[int],
    described: list[int],
    given: list[int],
    options: Namespace,
) -> Winners | None:
    """None where the scores' classes do not change from row to row.

    The predicted class may also be among the ``described`` columns: the segments and covariates.
    """
    candidates = table.others(*set(taken).difference(described), *given)
    if options.predicted is not None:
        return _as_named(table, labels, taken, candidates, given, options)
    if options.classes or options.input_type == "top_k" or len(given) > 1:
        return None
    found = []
    for column in candidates * table.has_header:
        if _may_predict(table, column, labels):
            for score in _lone_score(table, labels, [*taken, column], given):
                pair = _Pair(table, column, score, labels, options)
                found += [pair.winners] * pair.are_winners()
    if not found:
        _check_one_direction(table, labels, taken, given, options)
        return None
    named = [each for each in found if _is_named(table, each.predicted, _PREDICTED)]
    if len(named) != 1:
        raise _ambiguity(table, found[0].confidence, [each.predicted for each in named or found])
    return named[0]


def _check_one_direction(
    table: Table, labels: LabelColumn, taken: list[int], given: list[int], options: Namespace
) -> None:
    """Whatever the names and the scale: a confidence rises with one class where that is predicted,
    and falls with it where the other is."""
    batch = table.first_batch
    is_event = labels.codes[: len(batch.rows)] == np.bincount(labels.codes).argmax()
    if len(labels.values) != 2 or len(is_event) < len(batch.rows):
        return
    for column in table.others(*taken, *given):
        if not 1 < len(distinct_texts(batch.columns[column][:50])[0]) <= 3:
            continue
        codes = distinct_texts(batch.columns[column])[1]
        sides = [codes == code for code in np.argsort(-np.bincount(codes))[:2]]
        if abs(rise(1.0 * sides[0], is_event)) < SURE:
            continue
        for score in _lone_score(table, labels, [*taken, column], given):
            values = NumberReader(table, [score], options.decimal).read(batch)[:, 0]
            trends = [rise(values[side], is_event[side]) for side in sides]
            if min(trends) < -PLAIN and max(trends) > PLAIN:
                raise _ambiguity(table, score, [column])


def _is_named(table: Table, column: int, pattern: re.Pattern[str]) -> bool:
    return bool(pattern.fullmatch(" ".join(words(table.names[column]))))


def _ambiguity(table: Table, confidence: int, predicted: list[int]) -> InputError:
    return InputError(
        f"{table.name}: {table.quote([confidence])} could be the confidence in a predicted class, "
        f"such as {table.quote(predicted)} holds. If it is, name that column with --predicted; if "
        "it is the score of one class, name the classes with --classes, that one last."
    )


def _as_named(
    table: Table,
    labels: LabelColumn,
    taken: list[int],
    candidates: list[int],
    given: list[int],
    options: Namespace,
) -> Winners:
    column = table.require(str(options.predicted), "--predicted")
    if options.classes or options.input_type == "top_k" or column not in candidates:
        raise InputError(
            "--predicted needs a column of its own, and takes no --classes or top-k scores."
        )
    columns = given or ColumnFinder(table, [0, 1], [*taken, column]).find().columns
    if len(columns) != 1:
        raise InputError(
            f"--predicted takes one column of confidence, but there are {table.quote(columns)}. "
            "Name it with --scores."
        )
    pair = _Pair(table, column, columns[0], labels, options)
    if pair.winners.classes and not pair.holds_probabilities():
        raise InputError(
            f"{table.name}: {table.quote(columns)} is not the probability of the predicted class. "
            "If it is that in another form, such as log-odds, say which with --input-type."
        )
    return pair.winners


def _may_predict(table: Table, column: int, labels: LabelColumn) -> bool:
    """Whether most of its first cells are classes, or it is named so and has two values."""
    if {"score", "confidence"} & set(words(table.names[column])):  # It may be 1 in most rows.
        return False
    is_named = _is_named(table, column, _PREDICTED)
    texts, codes = distinct_texts(table.first_batch.columns[column][:50])
    seen, known = meanings(texts), meanings(labels.values)
    if any(re.fullmatch(r"-?\d*[.,]\d+", text) for text in set(seen).difference(known)):
        return False
    if is_named and len(texts) <= 2 == len(known):
        return True
    is_free = is_named or not is_bookkeeping(table.names[column])
    return is_free and bool(np.isin(seen, known)[codes].mean() > 0.5)


def _lone_score(table: Table, labels: LabelColumn, taken: list[int], given: list[int]) -> list[int]:
    """The only column of scores, if there is no set of columns that has one for each class."""
    for classes in (labels.commonest_first(), [0, 1]):
        try:
            choice = ColumnFinder(table, classes, taken).find(given)
        except InputError:
            continue
        return choice.columns if len(choice.columns) == 1 else []
    return []


class _Pair:
    """The whole of a column that may hold the predicted class, and of the score beside it."""

    def __init__(
        self, table: Table, predicted: int, score: int, labels: LabelColumn, options: Namespace
    ) -> None:
        whole = table.gather([predicted, score])
        numbers = NumberReader(table, [score], options.decimal, options.input_type == "percent")
        self._values, self._labels = numbers.read(whole)[:, 0], labels
        texts, codes = distinct_texts(whole.columns[predicted])
        self._picks = meanings(texts)[codes]
        shares = np.bincount(codes) / len(codes)
        named = [
            (t, share) for t, share in zip(texts, shares, strict=True) if not reads_as_missing(t)
        ]
        usual = [text for text, share in named if share > _TYPO_SHARE]
        is_pair = len(usual) == len(labels.values) == 2
        self._picked = usual if is_pair else [text for text, _ in named]
        classes = self._find_two_classes()
        input_type = options.input_type
        if classes and input_type == "auto":
            input_type = _type_of_confidence(self._values)
        self.winners = Winners(table, predicted, score, classes, input_type)

    def _find_two_classes(self) -> list[Any]:
        """Spelt as the labels are. There are none where the classes are more."""
        labels, picked = self._labels, set(meanings(self._picked))
        shares = np.bincount(labels.codes) / len(labels.codes)
        usual = [
            label
            for label, share in zip(labels.values, shares, strict=True)
            if len(picked) > 2 or share > _TYPO_SHARE or meanings([label])[0] in picked
        ]
        spelt = [*self._picked, *(usual if len(usual) > 1 else labels.values)]
        classes = list(dict(zip(meanings(spelt), map(str, spelt), strict=True)).values())
        return sorted(as_labels(classes)) if len(classes) == 2 else []

    def holds_probabilities(self) -> bool:
        """Of the two classes, the predicted one should mostly be the likelier."""
        if self.winners.input_type == "auto":
            return False
        is_second, turned = self._turn()
        return len(set(is_second)) == 1 or _explains(turned, is_second, least=0.8)

    def _turn(self) -> tuple[Flags, Floats]:
        """Where the second class is predicted; and its score, if the values are the winners'."""
        is_second = self._picks == meanings(self.winners.classes)[1]
        others = of_other_class(self._values, self.winners.input_type)
        return is_second, np.where(is_second, self._values, others)

    def are_winners(self) -> bool:
        table, predicted, score, classes, input_type = self.winners
        labels, values = self._labels, self._values
        if len(labels.codes) != len(values):
            return False
        is_named, truth = _is_named(table, predicted, _PREDICTED), meanings(labels.values)
        if not classes:
            return self._are_of_more_classes(truth, is_named)
        if input_type == "auto":
            return False
        is_second, turned = self._turn()
        is_event = (truth == meanings(classes)[1])[labels.codes]
        says_confidence = is_named and _is_named(table, score, _CONFIDENCE)
        if is_second.all():  # Both readings give the same here, but not in a later file.
            return says_confidence
        if not is_second.any():
            return is_named and bool(np.all(values >= turned))
        # The predicted class follows from a threshold on the second class's score; or roughly so,
        # where a confidence is only stated.
        if not (_explains(turned, is_second) or (says_confidence and self.holds_probabilities())):
            return False
        as_winner, as_given = rise(turned, is_event), rise(values, is_event)
        if not is_named:  # Beside scores above a half, any column of 0 and 1 passes that test.
            return as_winner > abs(as_given) + PLAIN
        if _explains(values, is_second):
            return says_confidence
        # The label may say whether the winner was right, as it mostly is for either class.
        excess = np.sum(2.0 * is_event[~is_second] - 1) / np.sqrt(np.sum(~is_second))
        return not (excess > PLAIN / 2 and as_given > as_winner)

    def _are_of_more_classes(self, truth: NDArray[Any], is_named: bool) -> bool:
        picked, labels = np.unique(meanings(self._picked)), self._labels
        is_last = self._picks == picked[-1] if len(picked) else np.zeros(0, bool)
        is_ordinary = len(picked) == 2 and _explains(self._values, is_last)
        if len(set(truth)) > 2:
            return len(set(picked) & set(truth)) > 2 or (is_named and not is_ordinary)
        # Two labels, and two predicted classes with other names.
        could_be = is_named and len(picked) == 2 and not is_ordinary and self._values.min() >= 0.5
        if could_be and abs(rise(1.0 * is_last, labels.codes == 1)) > PLAIN:
            raise misnamed(self.winners.table, self.winners.predicted, self._picked, labels)
        return False


def _explains(scores: Floats, is_predicted: Flags, least: float = _EXPLAINING_AUC) -> bool:
    """Whether the predictions follow from a threshold on these scores."""
    return bool(roc_auc_score(is_predicted, np.nan_to_num(scores).clip(-1e30, 1e30)) > least)


def _type_of_confidence(values: Floats) -> str:
    low, middle, high = values.min(), np.median(values), values.max()
    if low >= 0 and high <= 1 + OVERSHOOT:
        return "probabilities"
    if low >= 0 and middle >= 50 and high <= 100:
        return "percent"
    return "log_probabilities" if high <= 0 and middle >= -np.log(2) else "auto"
