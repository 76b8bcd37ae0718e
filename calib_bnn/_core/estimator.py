"""The estimator base: it applies the input rules, so that a calibrator only fits a map."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from calib_bnn._core.maps import Map, Opaque, Smoothing, chain
from calib_bnn._core.numerics import by_column
from calib_bnn._core.parameter_docs import with_shared_docs
from calib_bnn._core.reading import ScoreReader, learn_reader
from calib_bnn._core.rows import CalibrationSet
from calib_bnn._core.state import Versioned, with_parameters
from calib_bnn._inputs.arrays import Floats, as_numbers, is_dask_array, row_blocks
from calib_bnn._inputs.labels import (
    check_header_order,
    classes_in_headers,
    encode_labels,
    name_columns,
    read_labels,
)
from calib_bnn._inputs.params import check_choice, check_flag
from calib_bnn._inputs.scores import INPUT_TYPES, check_values
from calib_bnn._inputs.weights import read_weights, warn_if_weights_are_small


@with_parameters
class Calibrator(ClassifierMixin, Versioned, ABC):
    """A classifier whose ``X`` is another model's scores.

    A subclass implements ``_fit``. Its only private state is the reader and the map.
    """

    smoothing: bool = True
    input_type: str = "auto"
    classes: ArrayLike | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        with_shared_docs(cls)

    @abstractmethod
    def _fit(self, data: CalibrationSet) -> Map:
        """Check the parameters, set the public attributes, and map logits to probabilities."""

    @with_shared_docs
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the calibration map from rows that the scoring model was not trained on.

        Parameters
        ----------
        {rows}
        """
        self._fitted_map = self._fit(self._start_fit(X, y, sample_weight))
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Calibrated float64 probabilities of shape (n, K), in the order of ``classes_``.

        ``X`` is read as it was in ``fit``. A Dask array gives a lazy Dask array.
        """
        check_is_fitted(self)
        if is_dask_array(X):
            return self._predict_lazily(X)
        return self._predict_rows(self._read_scores(X, reset=False))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The most probable class of each row after calibration."""
        columns: Any = self.predict_proba(X).argmax(axis=1)
        if is_dask_array(columns):
            return columns.map_blocks(self.classes_.take, dtype=self.classes_.dtype)
        return self.classes_[columns]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted_map")

    def _predict_rows(self, scores: NDArray[Any], *, on_host: bool = False) -> Floats:
        """For a bare array whose columns have been matched."""
        proba = np.empty((len(scores), len(self.classes_)))
        current = self._current_map(on_host=on_host).prepared()
        for rows, logits in self._logit_blocks(scores):
            proba[rows] = current.apply(np, logits)
        return proba

    def _current_map(self, *, on_host: bool = False) -> Map:
        """The fitted map under the parameters that act after ``fit``. ``on_host`` omits devices."""
        return self._smoothed(self._fitted_map)

    def _smoothed(self, fitted: Map) -> Map:
        smoothing = Smoothing(self.total_weight_, len(self.classes_))
        return chain(fitted, smoothing) if self.smoothing else fitted

    def _start_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> CalibrationSet:
        """Forget any earlier fit, apply the input rules and set the attributes that all share."""
        self._forget_fit()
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
            self._reader = self._reader.replace(column_order=order)
        self.input_type_ = self._reader.input_type
        self.total_weight_ = float(weights.sum())
        logits = self._reader.logits(scores[kept]).view()
        logits.flags.writeable = False
        return CalibrationSet(logits, codes[kept], weights[kept])

    def _expect_columns(self, names: Sequence[str] | None, *, mirrored: bool) -> None:
        """After a fit on bare arrays, say how tables name the scores, and whether their one column
        is that of the first class."""
        if names is not None:
            self.feature_names_in_ = np.array(names, dtype=object)
        if mirrored:
            self._reader = self._reader.replace(column_order=np.array([1, 0]))

    def _column_classes(self) -> NDArray[Any]:
        """The classes in the order of the score columns."""
        order = self._reader.column_order
        return self.classes_ if order is None else self.classes_[np.argsort(order)]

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
            check_header_order(X, self._column_classes().tolist())
        return scores

    def _logit_blocks(self, scores: NDArray[Any]) -> Iterator[tuple[slice, Floats]]:
        for rows in row_blocks(len(scores), len(self.classes_)):
            logits = self._reader.logits(scores[rows], rows.start)
            yield rows, by_column(np, np.ascontiguousarray(logits, dtype=np.float64))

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


def whole_map(estimator: Any, *, on_host: bool) -> Map:
    """All that a fitted estimator's ``predict_proba`` does to checked scores."""
    if getattr(type(estimator), "predict_proba", None) is not Calibrator.predict_proba:
        return Opaque(estimator)
    return chain(estimator._reader, estimator._current_map(on_host=on_host))
