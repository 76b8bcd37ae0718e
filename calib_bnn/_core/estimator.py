"""The estimator base: it applies the input rules, so that a calibrator only maps logits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from calib_bnn._inputs.arrays import as_numbers
from calib_bnn._inputs.blocks import is_dask_array, row_blocks
from calib_bnn._inputs.labels import (
    check_header_order,
    classes_in_headers,
    encode_labels,
    name_columns,
    read_labels,
)
from calib_bnn._inputs.params import check_choice, check_flag
from calib_bnn._inputs.scores import INPUT_TYPES, ScoreReader, check_values, learn_reader
from calib_bnn._inputs.types import Floats, Ints
from calib_bnn._inputs.weights import read_weights, warn_if_weights_are_small


class CalibrationSet(NamedTuple):
    """Validated rows. A class may have no row, and there may be one row only."""

    logits: Floats  # (n, K), finite and read-only; float32 where the user's scores were
    labels: Ints  # (n,), column indices
    weights: Floats  # (n,), positive counts

    @property
    def n_classes(self) -> int:
        return self.logits.shape[1]

    @property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    def take(self, rows: Ints | slice | NDArray[np.bool_]) -> "CalibrationSet":
        return CalibrationSet(self.logits[rows], self.labels[rows], self.weights[rows])

    def distinct_rows(self) -> tuple[Ints, Floats]:
        """One index for each distinct row, and its total weight, in an order set by the values.

        A fit that samples these rows cannot tell weights from repeats, nor one order from another.
        """
        # Integer arithmetic wraps exactly, so equal rows get equal keys wherever they stand.
        multipliers = np.random.RandomState(0).randint(2**63, size=self.n_classes, dtype=np.uint64)
        keys = self.labels.astype(np.uint64)
        for rows in row_blocks(*self.logits.shape):
            bits = self.logits[rows].astype(np.float64).view(np.uint64)
            keys[rows] += (bits ^ (bits >> np.uint64(31))) @ (multipliers | np.uint64(1))
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        return first, np.bincount(inverse, self.weights).astype(np.float64)


def forget_fit(estimator: BaseEstimator) -> None:
    for name in [name for name in vars(estimator) if name.endswith("_") and name[0] != "_"]:
        delattr(estimator, name)


def mix_with_uniform(proba: Floats, n_rows: float) -> Floats:
    """Add one row's worth of the uniform distribution: n rows justify no more certainty."""
    share = 1.0 / (n_rows + 1.0)
    return proba * (1.0 - share) + share / proba.shape[-1]


class Calibrator(ClassifierMixin, BaseEstimator, ABC):
    """A classifier whose ``X`` is another model's scores.

    A subclass stores ``smoothing``, ``input_type`` and ``classes`` among its parameters, and
    implements ``_fit`` and ``_calibrate``.
    """

    smoothing: bool
    input_type: str
    classes: ArrayLike | None

    @abstractmethod
    def _fit(self, data: CalibrationSet) -> None:
        """Check the subclass's own parameters and set its fitted attributes."""

    @abstractmethod
    def _calibrate(self, logits: Floats) -> Floats:
        """Probabilities, before smoothing, for a block of float64 logits that must not change."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the calibration map from rows that the scoring model was not trained on.

        Parameters
        ----------
        X : array-like of shape (n, K), or (n,) for two classes
            Logits, margins or probabilities. A single column is the score of ``classes_[1]``.
        y : array-like of shape (n,)
            The true labels, of any type.
        sample_weight : array-like of shape (n,), optional
            Counts: 2 repeats a row and 0 removes it.
        """
        self._fit(self._start_fit(X, y, sample_weight))
        self._is_fitted = True
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Calibrated float64 probabilities of shape (n, K), in the order of ``classes_``.

        ``X`` is read as it was in ``fit``. A Dask array gives a lazy Dask array.
        """
        check_is_fitted(self)
        if is_dask_array(X):
            return self._predict_lazily(X)
        scores = self._read_scores(X, reset=False)
        proba = np.empty((len(scores), len(self.classes_)))
        calibrate = self._block_calibrator()
        for rows, logits in self._logit_blocks(scores):
            proba[rows] = self._smooth(calibrate(logits))
        return proba

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The most probable class of each row after calibration."""
        columns: Any = self.predict_proba(X).argmax(axis=1)
        if is_dask_array(columns):
            return columns.map_blocks(self.classes_.take, dtype=self.classes_.dtype)
        return self.classes_[columns]

    def __sklearn_is_fitted__(self) -> bool:
        return getattr(self, "_is_fitted", False)

    def _block_calibrator(self) -> Callable[[Floats], Floats]:
        """Override this to prepare, once a call, what every block needs."""
        return self._calibrate

    def _start_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> CalibrationSet:
        """Forget any earlier fit, apply the input rules and set the attributes that all share."""
        forget_fit(self)
        self._is_fitted = False
        check_flag("smoothing", self.smoothing)
        check_choice("input_type", self.input_type, INPUT_TYPES)

        scores = self._read_scores(X, reset=True)
        labels = read_labels(y, len(scores))
        weights = read_weights(sample_weight, len(scores))
        warn_if_weights_are_small(weights)
        names = classes_in_headers(X, labels) if self.classes is None else self.classes
        columns = name_columns(labels, max(2, scores.shape[1]), names)
        order = np.argsort(columns)
        self.classes_ = columns[order]
        codes = encode_labels(labels, self.classes_)

        check_values(scores)
        kept = slice(None) if weights.all() else weights > 0
        self._reader = self._learn_reader(scores[kept])
        if scores.shape[1] > 1 and np.any(np.diff(order) < 0):
            self._reader = self._reader._replace(column_order=order)
        self.input_type_ = self._reader.input_type
        self.total_weight_ = float(weights.sum())
        logits = self._reader.logits(scores[kept]).view()
        logits.flags.writeable = False
        return CalibrationSet(logits, codes[kept], weights[kept])

    def _learn_reader(self, scores: NDArray[Any]) -> ScoreReader:
        return learn_reader(scores, self.input_type)

    def _read_scores(self, X: ArrayLike, *, reset: bool) -> NDArray[Any]:
        scores = as_numbers(X, "X")
        if scores.ndim == 1:
            if not reset and self.n_features_in_ > 1:
                raise ValueError(
                    f"X has one dimension, but fit saw {self.n_features_in_} columns of scores. "
                    "Reshape your data with X.reshape(1, -1) if it is a single row."
                )
            X = scores = scores[:, None]
        named = hasattr(X, "columns")
        validate_data(self, X if named else scores, reset=reset, skip_check_array=True)
        if named and not reset and self.classes is None:
            check_header_order(X, self.classes_, self._reader.column_order)
        return scores

    def _logit_blocks(self, scores: NDArray[Any]) -> Iterator[tuple[slice, Floats]]:
        for rows in row_blocks(len(scores), len(self.classes_)):
            logits = self._reader.logits(scores[rows], rows.start)
            yield rows, np.ascontiguousarray(logits, dtype=np.float64)

    def _smooth(self, proba: Floats) -> Floats:
        return mix_with_uniform(proba, self.total_weight_) if self.smoothing else proba

    def _predict_lazily(self, X: Any) -> Any:
        scores = X[:, None] if X.ndim == 1 else X.rechunk({1: -1})
        return scores.map_blocks(
            self._predict_chunk,
            chunks=(scores.chunks[0], (len(self.classes_),)),
            meta=np.empty((0, 0)),
        )

    def _predict_chunk(self, scores: NDArray[Any]) -> Floats:
        # Filtering a Dask array can leave chunks with no rows.
        return self.predict_proba(scores) if len(scores) else np.empty((0, len(self.classes_)))
