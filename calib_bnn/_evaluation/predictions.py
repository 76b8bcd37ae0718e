"""The input rules for anything that judges or uses predicted probabilities."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calib_bnn._inputs.arrays import Floats, Ints, as_numbers, first_row, row_blocks
from calib_bnn._inputs.labels import class_column, describe_matrix, name_columns, read_labels
from calib_bnn._inputs.multilabel import is_label_matrix
from calib_bnn._inputs.named_columns import match_columns
from calib_bnn._inputs.observations import Observations, Rows, find_observations
from calib_bnn._inputs.params import check_choice
from calib_bnn._inputs.scores import OVERSHOOT, UNDERSHOOT, sum_tolerance
from calib_bnn._inputs.weights import (
    WEIGHT_TYPES,
    are_counts,
    read_weights,
    warn_if_weights_look_sampled,
)

KINDS = ("top_label", "classwise", "positive")
_FEW_COLUMNS, _MANY_ROWS = 16, 500


class Probabilities:
    """Rows of probabilities that have passed the checks. The user's array is not copied.

    Resampling hands this to a metric in place of ``y_proba``, so that checks run only once.
    """

    def __init__(self, values: NDArray[Any], *, are_as_given: bool = False) -> None:
        self.values = values  # (n, K), or (n, 1) for the second of two classes
        self.are_as_given = are_as_given  # If not, they are observations: no row is a copy.

    def __len__(self) -> int:
        return len(self.values)

    @property
    def n_classes(self) -> int:
        return max(2, self.values.shape[1])

    def classes(self, labels: ArrayLike | None) -> NDArray[Any]:
        """The class of each column, where there are no true labels to go by."""
        return name_columns(np.arange(self.n_classes), self.n_classes, labels, "labels")

    def positive_column(self) -> int:
        if self.n_classes > 2:
            raise ValueError(
                f"A positive class needs two classes, but y_proba has {self.n_classes} columns. "
                "For class k against the rest, pass its column alone, with the labels y_true == k."
            )
        return 1

    def rows(self, rows: slice | Ints = slice(None)) -> Floats:
        """A new float64 array with a column for every class, and rows that sum to 1."""
        proba = np.clip(self.values[rows], 0.0, 1.0, dtype=np.float64)
        if proba.shape[-1] == 1:
            return np.concatenate([1 - proba, proba], axis=-1)
        return np.divide(proba, proba.sum(axis=-1, keepdims=True), out=proba)

    def blocks(self) -> Iterator[tuple[slice, Floats]]:
        for rows in row_blocks(len(self), self.n_classes):
            yield rows, self.rows(rows)

    def column(self, index: int) -> Floats:
        if self.values.shape[1] == 1:
            return self.rows()[:, index]
        return np.clip(self.values[:, index], 0.0, 1.0, dtype=np.float64)

    def of(self, columns: Ints) -> Floats:
        """Each row's probability of its own entry of ``columns``."""
        values = self.rows() if self.values.shape[1] == 1 else self.values
        if values.flags.c_contiguous:  # One index is quicker than two.
            picked = values.take(np.arange(0, values.size, values.shape[1]) + columns)
        else:
            picked = values[np.arange(len(values)), columns]
        return picked.astype(np.float64, copy=False).clip(0.0, 1.0)

    @cached_property
    def predicted(self) -> Ints:
        """The most probable column of each row; the first, where several tie."""
        if self.values.shape[1] == 1:
            return (self.values[:, 0] > 0.5).astype(np.intp)
        # argmax copies an array that is read-only or stored by column, so give it little.
        blocks = row_blocks(*self.values.shape)
        return np.concatenate([_first_largest(self.values[rows]) for rows in blocks])

    @cached_property
    def confidence(self) -> Floats:
        return self.of(self.predicted)

    @cached_property
    def sums(self) -> Floats:
        """What :meth:`rows` divides by. The other methods give the values as they were rounded."""
        if self.values.shape[1] == 1:
            return np.ones(len(self))
        return self.values.sum(axis=1, dtype=np.float64)

    @cached_property
    def squared_norms(self) -> Floats:
        return np.concatenate([np.einsum("ij,ij->i", proba, proba) for _, proba in self.blocks()])


def _first_largest(block: NDArray[Any]) -> Ints:
    """``argmax`` of each row. NumPy's is slow on short rows, which it takes one at a time."""
    n_rows, width = block.shape
    if width == 2:
        return (block[:, 1] > block[:, 0]).astype(np.intp)
    if width > _FEW_COLUMNS or n_rows <= _MANY_ROWS:
        return block.argmax(axis=1)
    columns = np.ascontiguousarray(block.T)
    is_largest = (columns == columns.max(axis=0)).view(np.uint8)
    from_end = np.arange(width - 1, -1, -1, dtype=np.uint8)[:, None]
    return (width - 1 - (is_largest * from_end).max(axis=0)).astype(np.intp)


def variance_weights(weights: Floats) -> Floats:
    """A count of 3 adds the variance of three rows; any other weight scales one row."""
    return weights if are_counts(weights) else weights**2


class Events(NamedTuple):
    """Forecasts of a yes-or-no event, whether it happened, and the weight of each row."""

    forecasts: Floats
    outcomes: NDArray[Any]
    weights: Floats
    groups: Ints | None = None

    def take(self, rows: Any) -> "Events":
        groups = None if self.groups is None else self.groups[rows]
        return Events(self.forecasts[rows], self.outcomes[rows], self.weights[rows], groups)

    def without_zero_weights(self) -> "Events":
        return self.take(self.weights > 0)

    def as_predictions(self) -> "Predictions":
        """Of two classes, the second of which is the event."""
        codes, proba = self.outcomes.astype(np.intp), Probabilities(self.forecasts[:, None])
        return Predictions(codes, proba, self.weights, np.arange(2), self.groups)

    def squares(self) -> Floats:
        return variance_weights(self.weights)

    def size(self) -> float:
        """The effective number of rows, were they independent."""
        return float(self.weights.sum() ** 2 / self.squares().sum())


class Predictions(NamedTuple):
    """Checked labels, probabilities and weights. A weight may be 0."""

    codes: Ints  # the column of each row's true class
    proba: Probabilities
    weights: Floats
    classes: NDArray[Any]  # in column order
    groups: Ints | None = None
    unit: float | None = None  # see ``given_unit``

    def class_events(self, column: int) -> Events:
        return Events(self.proba.column(column), self.codes == column, self.weights, self.groups)

    def answer_events(self, pos_label: Any = None) -> Events:
        """Whether each row's answer is right: its likeliest class, or else ``pos_label``."""
        if pos_label is None:
            return next(self.events("top_label"))
        return self.class_events(class_column(self.classes, pos_label, "pos_label"))

    def positive_events(self) -> Events:
        return self.class_events(self.proba.positive_column())

    def events(self, kind: str) -> Iterator[Events]:
        """The yes-or-no problems whose calibration ``kind`` asks about."""
        check_choice("kind", kind, KINDS)
        if kind == "classwise":
            yield from map(self.class_events, range(self.proba.n_classes))
        elif kind == "top_label":
            yield Events(
                self.proba.confidence, self.codes == self.proba.predicted, self.weights, self.groups
            )
        else:
            yield self.positive_events()

    def class_weights(self) -> Floats:
        """Of shape (n, K): each row's weight, in the column of its label."""
        return self.weights[:, None] * (self.codes[:, None] == np.arange(self.proba.n_classes))

    def take(self, rows: Ints | slice) -> "Predictions":
        proba = type(self.proba)(self.proba.values[rows])
        groups = None if self.groups is None else self.groups[rows]
        return Predictions(
            self.codes[rows], proba, self.weights[rows], self.classes, groups, self.unit
        )

    def observed(self, seen: Observations) -> "Predictions":
        unit = given_unit(self.weights, seen)
        return self.take(seen.rows)._replace(weights=seen.weights, groups=seen.groups, unit=unit)


def given_unit(weights: Floats, seen: Observations) -> float | None:
    """How many repeated rows an observation's weight of 1 stands for. Fractions stand for none."""
    if not are_counts(weights):
        return 1.0 if are_counts(seen.weights) else None
    return float(weights.sum() / seen.weights.sum()) if seen.is_sampled else 1.0


def read_predictions(
    y_true: ArrayLike,
    y_proba: ArrayLike | Probabilities,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    name: str = "y_proba",
) -> Predictions:
    """Apply the input rules. Beside checked probabilities, ``y_true`` holds column indices."""
    if isinstance(y_proba, Probabilities):
        weights: Floats = np.asarray(sample_weight, dtype=np.float64)
        return Predictions(np.asarray(y_true), y_proba, weights, np.arange(y_proba.n_classes))
    if is_label_matrix(y_true):
        raise ValueError(
            f"y_true has shape {np.shape(y_true)}, but this function takes one label a row. "
            f"{describe_matrix(y_true, 'y_true')} To judge yes-or-no labels, call it for each "
            f"label j with y_true[:, j] and {name}[:, j], on the rows where that label is known."
        )
    truth = read_labels(y_true, len(values := as_numbers(y_proba, name)), "y_true")
    proba = read_probabilities(values, name)
    weights = read_weights(sample_weight, len(proba))
    classes, codes = match_columns(y_proba, proba.values, truth, weights, labels, input_type=None)
    return Predictions(codes, proba, weights, classes)


def read_observations(
    y_true: ArrayLike,
    y_proba: ArrayLike | Probabilities,
    labels: ArrayLike | None,
    sample_weight: ArrayLike | None,
    weight_type: str,
    groups: ArrayLike | None = None,
) -> Predictions:
    """For a figure that depends on how many independent observations the rows are."""
    predictions = read_predictions(y_true, y_proba, labels, sample_weight)
    if not predictions.proba.are_as_given:
        return predictions
    given = Rows(predictions.proba.values, predictions.codes)
    return predictions.observed(observe(given, predictions.weights, weight_type, groups))


def observe(
    given: Rows, weights: Floats, weight_type: str, groups: ArrayLike | None
) -> Observations:
    """Here a fraction is never a count, and one group is too few."""
    check_choice("weight_type", weight_type, WEIGHT_TYPES)
    if weight_type == "counts" and are_counts(weights):
        warn_if_weights_look_sampled(weights, given.scores)
    seen = find_observations(given, weights, weight_type, groups)
    if seen.groups is not None and seen.groups.max() == 0:
        raise ValueError(
            "All the rows are in one group, which says nothing about how groups differ. Add rows "
            "of other groups; or, to judge this group alone, leave out groups."
        )
    return seen


def read_probabilities(
    y_proba: ArrayLike, name: str = "y_proba", *, are_classes: bool = True
) -> Probabilities:
    """The columns of classes must sum to 1; those of yes-or-no labels need not."""
    values = as_numbers(y_proba, name)
    values = values.reshape(len(values), -1)
    tolerance = sum_tolerance(values.shape[1])
    # BLAS sums rows several times faster than NumPy does.
    ones = np.ones(values.shape[1], dtype=np.promote_types(values.dtype, np.float32))
    for rows in row_blocks(*values.shape):
        block = values[rows].astype(ones.dtype, copy=False)
        if not (block.min() >= -UNDERSHOOT and block.max() <= 1 + OVERSHOOT):
            raise ValueError(_describe_bad_value(block, rows.start, name))
        if are_classes and len(ones) > 1 and (off := np.abs(block @ ones - 1) > tolerance).any():
            row = first_row(off)
            raise ValueError(
                f"{name} must hold probabilities, but row {rows.start + row} sums to "
                f"{block[row].sum():.4g}, not 1. If these are logits, apply softmax; if they are "
                "one-vs-rest probabilities, divide each row by its sum; if they are for separate "
                "yes-or-no labels, pass one column at a time."
            )
    return Probabilities(values, are_as_given=True)


def _describe_bad_value(block: Floats, first_index: int, name: str) -> str:
    if (missing := np.isnan(block)).any():
        return (
            f"{name} contains NaN, first in row {first_index + first_row(missing)}. Drop those "
            "rows or predict them again."
        )
    outside = (block < -UNDERSHOOT) | (block > 1 + OVERSHOOT)
    row = first_row(outside)
    return (
        f"{name} must hold probabilities, but row {first_index + row} has the value "
        f"{block[row][outside[row]][0]:g}, outside [0, 1]. If these are logits, apply softmax "
        "(scipy.special.softmax(logits, axis=1), or the sigmoid expit for one column or for "
        "yes-or-no labels); if they are percentages, divide by 100."
    )
