"""Label matrices: each label is a two-class problem of its own, on the rows where it is known."""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calib_bnn._evaluation.predictions import (
    Predictions,
    Probabilities,
    given_unit,
    read_probabilities,
)
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.labels import headers_of
from calib_bnn._inputs.multilabel import (
    check_unmarked,
    is_label_matrix,
    is_one_hot,
    pair_by_name,
    read_label_matrix,
)
from calib_bnn._inputs.observations import Observations
from calib_bnn._inputs.params import check_choice
from calib_bnn._inputs.scores import sums_to
from calib_bnn._inputs.weights import read_weights

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

MEANS = ("auto", "macro")


class _LabelProbabilities(Probabilities):
    """What is predicted is the label, however unlikely: its absence is never the "top label"."""

    @cached_property
    def predicted(self) -> Ints:
        return np.ones(len(self), dtype=np.intp)


class MultilabelPredictions(NamedTuple):
    """A checked label matrix, with its probabilities and the weight of each row."""

    truth: Floats  # 0, 1, or NaN where a label is not known
    proba: NDArray[Any]
    weights: Floats
    groups: Ints | None = None
    unit: float | None = None

    def observed(self, seen: Observations) -> "MultilabelPredictions":
        return MultilabelPredictions(
            self.truth[seen.rows],
            self.proba[seen.rows],
            seen.weights,
            seen.groups,
            given_unit(self.weights, seen),
        )

    def each(self, statistic: Callable[[Predictions], _Result]) -> dict[int, _Result]:
        """By column, for the labels that are known in some row that has weight."""
        found = {}
        for column, truth in enumerate(self.truth.T):
            if (rows := ~np.isnan(truth) & (self.weights > 0)).any():
                proba = _LabelProbabilities(self.proba[rows, column, None])
                label = Predictions(
                    truth[rows].astype(int), proba, self.weights[rows], np.arange(2)
                )
                found[column] = statistic(label)
        return found

    def mean(self, statistic: Callable[[Predictions], float]) -> float:
        return float(np.mean(list(self.each(statistic).values())))


def is_multilabel(y_true: Any, average: str | None) -> bool:
    return average != "auto" or is_label_matrix(y_true)


def read_multilabel(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    labels: ArrayLike | None,
    sample_weight: ArrayLike | None,
    average: str | None,
    name: str = "y_proba",
) -> MultilabelPredictions:
    if np.ndim(y_true) == 1:
        raise ValueError(
            f"average={average!r} is for a matrix of yes-or-no labels, but y_true has one class a "
            "row. Leave it out; kind='classwise' averages a calibration error over the classes."
        )
    proba = read_probabilities(y_proba, name, are_classes=False).values
    truth = read_label_matrix(y_true, proba.shape, "y_true")
    if average == "auto" and is_one_hot(truth) and sums_to(1, proba).all():
        raise ValueError(
            f"Each row of y_true has one 1 and each row of {name} sums to 1, so these could be "
            "one-hot classes or separate labels. For classes pass y_true.argmax(axis=1); for "
            "labels pass average='macro'."
        )
    if labels is not None:
        raise ValueError(
            "labels names the columns' classes, but y_true is a matrix of yes-or-no labels. Leave "
            "it out; to judge some labels only, pass their columns."
        )
    if (columns := pair_by_name(y_proba, y_true, proba, truth)) is not None:
        proba = proba[:, columns]
    check_unmarked(proba, truth, headers_of(y_true) or range(truth.shape[1]))
    weights = read_weights(sample_weight, len(proba))
    weights = weights * ~np.isnan(truth).all(axis=1)  # Such a row is no observation.
    if not weights.any():
        raise ValueError("y_true is NaN in every row that has weight. Pass some known labels.")
    return MultilabelPredictions(truth, proba, weights)


def by_label(metric: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result | Any]:
    """Let a metric take a label matrix. Its argument ``average`` is dealt with here."""
    call: Callable[..., Any] = metric

    def extended(y_true: Any, y_proba: Any, *, average: str | None = "auto", **options: Any) -> Any:
        check_choice("average", average, (*MEANS, None))
        if not is_multilabel(y_true, average):
            return call(y_true, y_proba, **options)
        labels, weights = options.pop("labels", None), options.pop("sample_weight", None)
        matrix = read_multilabel(y_true, y_proba, labels, weights, average)

        def judge(label: Predictions) -> Any:
            proba = _LabelProbabilities(label.proba.values, are_as_given=True)
            return call(label.codes, proba, sample_weight=label.weights, **options)

        found = matrix.each(judge)
        first = next(iter(found.values()))
        table = np.full((matrix.truth.shape[1], np.size(first)), np.nan)
        for column, result in found.items():
            table[column] = result
        fields = table.T if average is None else np.nanmean(table, axis=0).tolist()
        return type(first)(*fields) if isinstance(first, tuple) else fields[0]

    return cast(Any, wraps(metric)(extended))
