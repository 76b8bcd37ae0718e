"""The estimator base: it applies the input rules, so that a calibrator only fits a map."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted, validate_data

from calib_bnn._core.digest import digest_rows
from calib_bnn._core.evidence import effective_rows, tempered
from calib_bnn._core.lazy import predict_lazily
from calib_bnn._core.lone_column import choose_input_type
from calib_bnn._core.maps import Map, MeanOfDraws, Opaque, Reweigh, Smoothing, chain
from calib_bnn._core.orientation import Reading, Traits, orient, towards_sample
from calib_bnn._core.parameter_docs import with_shared_docs
from calib_bnn._core.predictor import Predictor
from calib_bnn._core.rates import levelling_factors, rare_classes
from calib_bnn._core.reading import ScoreReader, learn_reader, with_mask_rule
from calib_bnn._core.rows import CalibrationSet
from calib_bnn._inputs.arrays import Floats, as_numbers, is_dask_array
from calib_bnn._inputs.labels import check_header_order, read_labels
from calib_bnn._inputs.memory import check_memory
from calib_bnn._inputs.named_columns import match_columns
from calib_bnn._inputs.observations import Observations, Rows, find_observations
from calib_bnn._inputs.params import check_choice, check_flag
from calib_bnn._inputs.scores import INPUT_TYPES, check_values, count_classes
from calib_bnn._inputs.weak_evidence import warn_if_few_rows_for_each_class, warn_if_one_class
from calib_bnn._inputs.weights import (
    as_evidence_of_rates,
    check_balancing,
    judge_counts,
    read_weights,
    split_by_class,
)
from calib_bnn._records.state import is_ours, with_parameters

# Weights that have nothing to do with the label seldom part two classes by more.
_UNDERSAMPLED = 2 / 3


class Intake(NamedTuple):
    """What the input rules make of the arguments of ``fit``."""

    data: CalibrationSet
    seen: Observations
    covariates: Floats | None = None


@with_parameters
class Calibrator(Predictor):
    """A classifier whose ``X`` is another model's scores.

    A subclass implements ``_fit``. Its only private state is the reader, the map, the factors
    by which the classes' probabilities are multiplied at the end, and a digest of the rows.
    """

    smoothing: bool = True
    input_type: str = "auto"
    classes: ArrayLike | None = None
    weight_type: str = "auto"

    # What a fit holds at least, for each score.
    _bytes_per_score = 4

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        with_shared_docs(cls)

    @abstractmethod
    def _fit(self, data: CalibrationSet) -> Map:
        """Check the parameters, set the public attributes, and map logits to probabilities."""

    def _traits(self) -> Traits:
        """What the input rules need to know of the method. The reader and classes are set."""
        return Traits()

    @with_shared_docs
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn the calibration map from rows that the scoring model was not trained on.

        Parameters
        ----------
        {rows}
        {groups}
        """
        data = self._read_rows(X, y, sample_weight, groups).data
        return self._finish_fit(self._fit(data), data)

    @property
    def score_line_(self) -> tuple[float, Floats]:
        """The ``slope`` and ``offsets`` that the logits get before the map; see :doc:`/inputs`."""
        offsets = self._reader.offsets
        return self._reader.slope, np.zeros(len(self.classes_)) if offsets is None else offsets

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Calibrated float64 probabilities of shape (n, K), in the order of ``classes_``.

        ``X`` is read as it was in ``fit``. A Dask array gives a lazy Dask array.
        """
        check_is_fitted(self)
        if is_dask_array(X):
            # A copy, which a later fit or a change of parameters cannot reach.
            return predict_lazily(copy.deepcopy(self).predict_proba, X, len(self.classes_))
        return self._predict_rows(self._read_scores(X, reset=False))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The most probable class of each row after calibration."""
        columns: Any = self.predict_proba(X).argmax(axis=1)
        if is_dask_array(columns):
            return columns.map_blocks(self.classes_.take, dtype=self.classes_.dtype)
        return self.classes_[columns]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy of ``predict``."""
        return super().score(X, read_labels(y), sample_weight)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted_map")

    def _current_map(self, *, on_host: bool = False) -> Map:
        return self._smoothed(self._fitted_map)

    def _smoothed(self, fitted: Map) -> Map:
        """With the last steps: the uniform mix, and then the class factors."""
        steps: list[Map] = []
        if self.smoothing:
            steps.append(self._smoothing())
        if hasattr(self, "_class_factors"):
            steps.append(Reweigh(self._class_factors))
            if isinstance(fitted, MeanOfDraws):  # The prediction stays the mean of the draws.
                return fitted.replace(source=chain(fitted.source, *steps))
        return chain(fitted, *steps) if steps else fitted

    def _smoothing(self) -> Map:
        return Smoothing(self.total_weight_, len(self.classes_))

    def _reads_margins(self) -> bool:
        return len(self.classes_) == 2 and self._reader.input_type == "logits"

    def _factors(self) -> Floats:
        return getattr(self, "_class_factors", np.ones(len(self.classes_)))

    def _read_rows(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        beside: Sequence[Floats] = (),
    ) -> Intake:
        """Forget any earlier fit, apply the input rules and set the attributes that all share.

        Rows that differ in a table ``beside`` the scores are no copies of each other.
        """
        self._forget_fit()
        check_flag("smoothing", self.smoothing)
        check_choice("input_type", self.input_type, INPUT_TYPES)

        scores = self._read_scores(X, reset=True)
        n_classes = count_classes(scores.shape[1], self.input_type)
        self._check_size(len(scores), n_classes)
        labels = read_labels(y, len(scores))
        weights = read_weights(sample_weight, len(scores), self.weight_type)
        if self.weight_type == "counts":
            judge_counts(weights, scores)
        elif self.weight_type == "auto" and sample_weight is not None:
            check_balancing(weights, labels, is_exact=True)
        check_values(scores)
        names, places = match_columns(X, scores, labels, weights, self.classes, self.input_type)
        order = np.argsort(names)
        self.classes_, self._digest = names[order], digest_rows(scores, places, weights)

        seen = find_observations(Rows(scores, places, beside), weights, self.weight_type, groups)
        scores, places, weights = scores[seen.rows], places[seen.rows], seen.weights
        self.weight_type_, codes = seen.weight_type, np.argsort(order)[places]

        self._reader = ScoreReader("logits")  # for _traits, until the scores have been read
        has_bias = self._traits().has_bias
        self.input_type_ = choose_input_type(
            scores, places, weights, self.input_type, has_bias=has_bias
        )
        reader = self._learn_reader(scores)
        reader = reader.replace(column_order=order) if np.any(np.diff(order) < 0) else reader
        self._reader = with_mask_rule(reader, scores, codes)
        if self.input_type_ == "auto":
            self.input_type_ = reader.input_type

        if seen.is_sampled:
            weights = as_evidence_of_rates(weights, codes, n_classes)
        logits = self._reader.logits(scores)
        data = CalibrationSet(logits, codes, weights, seen.groups, seen.is_sampled)
        untempered = self._suit_to_method(data, scores)
        data = tempered(untempered)
        self.total_weight_ = data.total_weight
        effect = untempered.total_weight / data.total_weight
        self.n_observations_ = effective_rows(codes, seen) / effect
        logits = data.logits.view()
        logits.flags.writeable = False
        return Intake(data._replace(logits=logits), seen)

    def _check_size(self, n_rows: int, n_classes: int) -> None:
        check_fit_memory(self, n_rows, n_classes, self._bytes_per_score)

    def _suit_to_method(self, data: CalibrationSet, scores: NDArray[Any]) -> CalibrationSet:
        """The rules that depend on what the method can do, and on what it assumes."""
        traits, name = self._traits(), type(self).__name__
        line = orient(data, traits, name, self._reading(scores.shape[1]))
        if data.is_sampled and traits.has_bias:
            counts, factors = split_by_class(data.weights, data.labels, data.n_classes)
            # With a class undersampled, the map fits the rows as drawn. The factors undo that.
            if factors.min() < _UNDERSAMPLED:
                self._class_factors = factors
                line = towards_sample(line, data, factors) if traits.is_centred else line
                data = data._replace(weights=counts)
        if traits.has_bias:
            warn_if_one_class(data.labels, data.weights, self.classes_)
        if traits.is_classwise:
            warn_if_few_rows_for_each_class(name, data.total_weight, data.n_classes)
        if line.slope != 1 or line.offsets is not None:
            self._reader = self._reader.replace(**line._asdict())
            data = data._replace(logits=self._reader.logits(scores))
        return data

    def _reading(self, width: int) -> Reading:
        return Reading(self._reader.input_type, self.input_type != "auto", width)

    def _finish_fit(self, fitted: Map, data: CalibrationSet) -> Self:
        if self.smoothing and self._traits().has_bias:
            self._keep_rare_rates(chain(fitted, self._smoothing()), data)
        self._fitted_map = fitted
        return self

    def _keep_rare_rates(
        self, smoothed: Map, data: CalibrationSet, inputs: Floats | None = None
    ) -> None:
        """``inputs`` are what the map takes, if that is more than the logits."""
        if rare_classes(data).any():
            inputs = data.logits if inputs is None else inputs
            self._class_factors = self._factors() * levelling_factors(smoothed, data, inputs)

    def _learn_reader(self, scores: NDArray[Any]) -> ScoreReader:
        return learn_reader(scores, self.input_type_)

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
            check_header_order(X, self._reader.in_column_order(self.classes_).tolist())
        if not reset:
            self._check_kind(scores)
        return scores


def check_fit_memory(method: Calibrator, n_rows: int, n_classes: int, bytes_per_score: int) -> None:
    check_memory(
        f"{type(method).__name__} on {n_rows:,} rows of {n_classes:,} classes",
        float(bytes_per_score) * n_rows * n_classes,
        "Fit on a random sample of the rows. TemperatureScaling needs the least memory.",
    )


def whole_map(estimator: Any, *, on_host: bool) -> Map:
    """All that a fitted estimator's ``predict_proba`` does to checked scores."""
    if not (isinstance(estimator, Calibrator) and is_ours(type(estimator).predict_proba)):
        return Opaque(estimator)
    return estimator._table_columns().before(estimator._current_map(on_host=on_host))
