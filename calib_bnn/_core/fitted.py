"""The one interface to a fitted calibrator, for the shell, the report, the plots and the exports.

They touch none of its private state themselves.
"""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils import get_tags

from calib_bnn._core.columns import Columns
from calib_bnn._core.digest import Outcomes
from calib_bnn._core.maps import Map
from calib_bnn._core.orientation import Traits
from calib_bnn._core.reading import ScoreReader
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.observations import Observations
from calib_bnn._inputs.scores import of_other_class

_READING = (
    *("_reader", "_layout", "_digest", "classes_", "categories_"),
    *("input_type_", "weight_type_", "n_features_in_", "feature_names_in_"),
)


class Fitted:
    """A view of a ``Calibrator`` or a ``MultilabelCalibrator``."""

    def __init__(self, calibrator: Any) -> None:
        self.calibrator = calibrator

    @property
    def reader(self) -> ScoreReader:
        return self.calibrator._reader

    @property
    def columns(self) -> Columns:
        return self.calibrator._table_columns()

    @property
    def covariates(self) -> tuple[Any, ...]:
        """Each with its ``name``, ``position``, ``kind`` and ``categories``."""
        layout = getattr(self.calibrator, "_layout", None)
        return () if layout is None else layout.covariates

    @property
    def column_classes(self) -> NDArray[Any]:
        """The classes in the order of the score columns."""
        return self.reader.in_column_order(self.calibrator.classes_)

    @property
    def digests(self) -> tuple[Any, ...]:
        """Of the rows of its fit. Files of formats 1 and 2 have none."""
        return getattr(self.calibrator, "_digest", ())

    @digests.setter
    def digests(self, digests: tuple[Any, ...]) -> None:
        self.calibrator._digest = digests

    def has_seen(self, scores: NDArray[Any], labels: NDArray[Any], weights: Floats) -> bool:
        """Whether it learned from these rows, or from most of them.

        ``labels`` are places in ``classes_``, or a label matrix.
        """
        readings = [(scores, self.in_columns(labels))]
        if self.reader.column_order is not None and scores.shape[1] == 1:
            # The shell fits a first class's score as that of the second.
            readings.append((of_other_class(scores, self.calibrator.input_type_), labels))
        each = (Outcomes.of(*reading, weights) for reading in readings)
        return any(digest.is_of(rows) for rows in each for digest in self.digests)

    def in_columns(self, labels: NDArray[Any]) -> NDArray[Any]:
        """From places in ``classes_`` to the score columns."""
        order = self.reader.column_order
        return labels if order is None else order[labels]

    @property
    def reading(self) -> dict[str, Any]:
        """The attributes with which another calibrator reads ``X`` as this one does."""
        return {name: value for name, value in vars(self.calibrator).items() if name in _READING}

    @property
    def traits(self) -> Traits:
        return self.calibrator._traits()

    def map(self, *, on_host: bool = True) -> Map:
        """From ``[logits, covariates]`` to probabilities, under its parameters as they are now."""
        return self.calibrator._current_map(on_host=on_host)

    def read(self, X: Any) -> NDArray[Any]:
        """``X`` as the bare table of numbers that ``predict_proba`` would go on with."""
        return self.calibrator._read_scores(X, reset=False)

    def split(self, X: Any) -> tuple[NDArray[Any], NDArray[Any]]:
        """The scores of ``X``, and its covariates as numbers."""
        table, columns = self.read(X), self.columns
        return columns.scores_in(table), table[:, columns.covariates]

    def predict_on_host(self, table: NDArray[Any]) -> Floats:
        """For a table that has been read or matched. It starts no device."""
        return self.calibrator._predict_rows(table, on_host=True)

    def expect_columns(self, names: Sequence[str] | None, *, mirrored: bool) -> None:
        """After a fit on bare arrays, say how tables name the scores, and whether their one column
        is that of the first class."""
        if names is not None:
            self.calibrator.feature_names_in_ = np.array(names, dtype=object)
        if mirrored:
            low, high = self.reader.fitted_range
            seen = (-high, -low) if self.calibrator.input_type_ == "logits" else (low, high)
            self._change_reader(column_order=np.array([1, 0]), fitted_range=seen)

    def expect_dates(self, orders: Sequence[str]) -> None:
        """After a fit on dates that were read beforehand, say how each covariate's were written."""
        pairs = zip(self.covariates, orders, strict=True)
        covariates = [covariate.replace(date_order=order) for covariate, order in pairs]
        self.calibrator._layout = self.calibrator._layout.replace(covariates=covariates)

    def for_any_scores(self, low: float, high: float) -> Any:
        """A copy that takes a bare array of scores in this range without a question."""
        unnamed = Fitted(copy.copy(self.calibrator))
        vars(unnamed.calibrator).pop("feature_names_in_", None)
        unnamed._change_reader(fitted_range=(low, high))
        return unnamed.calibrator

    def with_map(self, other: Map) -> Any:
        """A copy that predicts with ``other`` in place of its fitted map."""
        twin = copy.copy(self.calibrator)
        twin._fitted_map = other
        return twin

    def _change_reader(self, **changes: Any) -> None:
        self.calibrator._reader = self.reader.replace(**changes)


def read_without_fitting(
    calibrator: Any, X: Any, y: Any, sample_weight: Any, groups: Any
) -> tuple[Fitted, Observations]:
    """A clone that has applied the input rules, and has all that follows from them but no map."""
    unfitted = clone(calibrator)
    return Fitted(unfitted), unfitted._read_rows(X, y, sample_weight, groups).seen


def describe_method(calibrator: Any) -> str:
    """As the shell and the report name it."""
    is_multilabel = get_tags(calibrator).classifier_tags.multi_label
    if is_multilabel and (each := getattr(calibrator, "calibrator", None)) is not None:
        return f"{type(each).__name__} for each label"
    return type(calibrator).__name__
