"""The calibrator for rows that have any number of labels."""

from contextlib import nullcontext
from dataclasses import field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from calib_bnn._core.digest import digest_rows
from calib_bnn._core.draws import INTERVAL_DRAWS, central_interval
from calib_bnn._core.fitted import Fitted
from calib_bnn._core.folds import adopt, group_arguments
from calib_bnn._core.lone_column import choose_label_input_type
from calib_bnn._core.maps import Map, Smoothing, chain
from calib_bnn._core.multilabel_evidence import effective_cells, mean_effective_rows
from calib_bnn._core.parameter_docs import with_shared_docs
from calib_bnn._core.predictor import Predictor
from calib_bnn._core.reading import ScoreReader, learn_reader
from calib_bnn._inputs.advice import advise, already_judged
from calib_bnn._inputs.arrays import (
    Array,
    Flags,
    Floats,
    Ints,
    Namespace,
    Seed,
    preview,
)
from calib_bnn._inputs.labels import headers_of
from calib_bnn._inputs.memory import check_memory
from calib_bnn._inputs.multilabel import (
    check_label_order,
    check_unmarked,
    note_label_names,
    pair_by_name,
    read_label_matrix,
    read_score_matrix,
    share_of_right_rows,
    without_unlabelled,
)
from calib_bnn._inputs.observations import Observations, find_observations, label_rows
from calib_bnn._inputs.params import check_choice, check_count, draw_seed
from calib_bnn._inputs.sampling import probe_rows
from calib_bnn._inputs.scores import SCORE_TYPES, check_values
from calib_bnn._inputs.significance import PLAIN, rise
from calib_bnn._inputs.weights import (
    judge_counts,
    read_weights,
    weights_already_judged,
)
from calib_bnn._records.state import with_parameters
from calib_bnn._wrapping.wrapper import offers, own_clone, weight_type_of
from calib_bnn.exceptions import AmbiguousScoresWarning, WeakEvidenceWarning
from calib_bnn.meta._pooled import fit_pooled


class LabelReader(ScoreReader, name="label_reader", version=1):
    """From scores (n, L) to margins (n, L). Each score is read as a lone column's is."""

    # The score column of each label, where their headers gave another order.
    label_columns: Ints | None = None

    def by_label(self, xp: Namespace, scores: Array) -> Array:
        if self.label_columns is None:
            return scores
        return xp.take(scores, self.label_columns, axis=1)

    def apply(self, xp: Namespace, scores: Array) -> Array:
        scores = self.by_label(xp, scores)
        logits = super().apply(xp, xp.reshape(scores, (-1, 1)))
        return xp.reshape(logits[:, 1] - logits[:, 0], (-1, scores.shape[1]))

    def logits(self, scores: NDArray[Any], first_index: int = 0) -> Floats:
        self.check(scores, first_index)
        return self.apply(np, scores if scores.dtype == np.float32 else scores.astype(np.float64))


@with_shared_docs
@with_parameters
class MultilabelCalibrator(Predictor):
    """Calibrated probabilities for labels of which a row may have any number.

    By default one Bayesian map serves them all: a rare label borrows strength from the others, and
    each label sees the row's other scores. See :doc:`/multilabel`.

    Parameters
    ----------
    calibrator : calibrator, optional
        Instead of the pooled map, fit a clone of this one to each label alone.
    input_type : str, default="auto"
        ``"logits"``, ``"probabilities"``, ``"percent"`` or ``"log_probabilities"``, for all the
        labels alike. A row need not sum to 1.
    {weight_type}
    random_state : int, RandomState or None, default=None
        Fixes the posterior draws, and seeds a ``calibrator`` that has no seed of its own.

    Attributes
    ----------
    classes_ : ndarray of shape (L,)
        The labels' positions, from 0.
    label_names_ : ndarray of shape (L,)
        The headers of ``y``, if it had any.
    input_type_ : str
        How the scores are read.
    calibrators_ : list
        The fitted clones of ``calibrator``. It is empty under the pooled map.

    Examples
    --------
    >>> from calib_bnn import MultilabelCalibrator
    >>> scores = [[0.99, 0.5]] * 100 + [[0.01, 0.5]] * 100
    >>> labels = [[1, 0]] * 80 + [[0, 1]] * 100 + [[1, float("nan")]] * 20
    >>> MultilabelCalibrator().fit(scores, labels).predict_proba([[0.99, 0.5]]).round(1)
    array([[0.8, 0.2]])
    """

    calibrator: Any = field(default=None, kw_only=False)
    input_type: str = "auto"
    weight_type: str = "auto"
    random_state: Seed = None

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn the map from rows that the scoring model was not trained on.

        Parameters
        ----------
        X : array-like of shape (n, L)
            A score for each label.
        y : array-like or sparse matrix of shape (n, L)
            1 where a label applies, 0 where it does not, and NaN where that is not known.
        sample_weight : array-like of shape (n,), optional
            2 repeats a row and 0 removes it. See ``weight_type``.
        groups : array-like of shape (n,), optional
            Equal for related rows; see :doc:`/weights`.
        """
        self._forget_fit()
        input_type = self.input_type
        if input_type == "auto":
            input_type = getattr(self.calibrator, "input_type", "auto")
        check_choice("input_type", input_type, SCORE_TYPES)
        scores = given = read_score_matrix(X)
        check_memory(
            f"MultilabelCalibrator on {len(scores):,} rows of {scores.shape[1]:,} labels",
            (100.0 if self.calibrator is None else 56.0) * scores.size,
            "Fit on a random sample of the rows.",
        )
        validate_data(self, X if hasattr(X, "columns") else scores, skip_check_array=True)
        labels = read_label_matrix(y, scores.shape)
        note_label_names(self, y)
        if (columns := pair_by_name(X, y, scores, labels)) is not None:
            scores = scores[:, columns]
        weight_type = weight_type_of(self)
        weights = read_weights(sample_weight, len(scores), weight_type)
        if weight_type == "counts":
            judge_counts(weights, scores)
        weights = without_unlabelled(weights, labels)

        check_values(scores)
        self._digest = digest_rows(given, labels, weights)
        check_unmarked(scores, labels, getattr(self, "label_names_", range(scores.shape[1])))
        seen = find_observations(label_rows(scores, labels), weights, weight_type, groups)
        input_type = choose_label_input_type(
            scores[seen.rows], labels[seen.rows], seen.weights, input_type
        )
        reader = LabelReader(**vars(learn_reader(scores[seen.rows].reshape(-1, 1), input_type)))
        margins, labels = reader.logits(scores)[seen.rows], labels[seen.rows]
        self.classes_, self.weight_type_ = np.arange(scores.shape[1]), seen.weight_type
        self.input_type_ = reader.input_type if input_type == "auto" else input_type
        self.calibrators_: list[Any] = []
        cells = effective_cells(margins, labels, seen)
        self.total_weight_ = self.n_observations_ = mean_effective_rows(cells, labels, seen)
        if self.calibrator is None:
            self._fitted_map = self._fit_pooled(margins, labels == 1, cells)
        else:
            self._fit_each(scores[seen.rows], labels, seen)
        self._reader: LabelReader = reader.replace(label_columns=columns)
        return self

    def predict_proba(self, X: ArrayLike) -> Floats:
        """The float64 probability of each label, of shape (n, L)."""
        return self._predict_rows(self._read_scores(X))

    def predict(self, X: ArrayLike) -> Ints:
        """1 for each label that is more likely than not, and 0 for the others."""
        return (self.predict_proba(X) > 0.5).astype(np.int64)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of rows in which ``predict`` has every known label right."""
        return share_of_right_rows(self, X, y, sample_weight)

    @available_if(offers("sample_proba"))
    def sample_proba(self, X: ArrayLike, n_draws: int | None = None) -> Floats:
        """Probabilities under maps drawn from the posterior, of shape (draws, n, L)."""
        scores, count = self._read_scores(X), INTERVAL_DRAWS if n_draws is None else n_draws
        if self.calibrators_:
            return self._ask_each("sample_proba", scores, n_draws=count)
        draws = np.empty((check_count("n_draws", count), *scores.shape))
        for rows, block in self._draw_blocks(scores, count):
            draws[:, rows] = block
        return draws

    @available_if(offers("predict_interval"))
    def predict_interval(
        self, X: ArrayLike, level: float | None = None, n_draws: int | None = None
    ) -> tuple[Floats, Floats]:
        """An interval for each probability: ``(lower, upper)``, each (n, L).

        The defaults are the calibrator's; ``level`` is 0.9 for a credible interval.
        """
        scores = self._read_scores(X)
        given = {k: v for k, v in {"level": level, "n_draws": n_draws}.items() if v is not None}
        if self.calibrators_:
            ends = self._ask_each("predict_interval", scores, **given)
        else:
            ends = np.empty((2, *scores.shape))
            for rows, block in self._draw_blocks(scores, given.get("n_draws", INTERVAL_DRAWS)):
                ends[:, rows] = central_interval(block, given.get("level", 0.9))
        return ends[0], ends[1]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_reader")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = True
        tags.classifier_tags.multi_class = tags.target_tags.single_output = False
        tags.input_tags.sparse = True
        return tags

    def _fit_pooled(self, margins: Floats, outcomes: Flags, cells: Floats) -> Map:
        _warn_if_constant(outcomes.reshape(-1, 1), cells.reshape(-1, 1), "In all labels together,")
        rows = probe_rows(*margins.shape)
        if rise(margins[rows].ravel(), outcomes[rows].ravel(), cells[rows].ravel()) < -PLAIN:
            advise(
                "The higher a score, the rarer its label is, and the map has turned that round. "
                "Check the order of the columns; for distances or losses pass -X.",
                AmbiguousScoresWarning,
            )
        pooled = fit_pooled(margins, outcomes, cells, draw_seed(self.random_state))
        return chain(pooled, Smoothing(cells.sum(), 2))

    def _fit_each(self, scores: NDArray[Any], labels: Floats, seen: Observations) -> None:
        outcomes, cells = labels == 1, seen.weights[:, None] * ~np.isnan(labels)
        if len(empty := np.flatnonzero(~cells.any(axis=0))):
            raise ValueError(
                f"The labels {preview(empty)} are known in no row, so a calibrator of their own "
                "has nothing to learn from. With calibrator=None they borrow the others' curve."
            )
        template = own_clone(self, self.calibrator, "predict_proba")
        template = adopt(template, weight_type=seen.inner_weight_type)
        is_constant = _warn_if_constant(outcomes, cells, "For the labels {},")
        for label, known in enumerate(cells.T > 0):
            member = adopt(template, input_type=self.input_type_, classes=[0, 1])
            params = group_arguments(member, None if seen.groups is None else seen.groups[known])
            params |= {"sample_weight": cells[known, label]} if np.any(seen.weights != 1) else {}
            judged = already_judged(WeakEvidenceWarning) if is_constant[label] else nullcontext()
            with weights_already_judged(), judged:
                member.fit(scores[known, label, None], outcomes[known, label] * 1, **params)
            self.calibrators_.append(member)

    def _read_scores(self, X: ArrayLike, *, reset: bool = False) -> NDArray[Any]:
        check_is_fitted(self)
        scores = read_score_matrix(X, self.n_features_in_)
        columns = self._reader.label_columns
        is_counted = columns is None and headers_of(X) == self.classes_.tolist()
        if not (is_counted or hasattr(self, "feature_names_in_")):
            names = getattr(self, "label_names_", self.classes_)
            check_label_order(X, names if columns is None else names[np.argsort(columns)], "X")
        named = X if hasattr(X, "columns") else scores
        validate_data(self, named, reset=False, skip_check_array=True)
        self._check_kind(scores.reshape(-1, 1))
        return scores

    def _predict_rows(self, table: NDArray[Any], *, on_host: bool = False) -> Floats:
        if not self.calibrators_:
            return super()._predict_rows(table)
        if not on_host:
            return self._ask_each("predict_proba", table)
        pairs = zip(map(Fitted, self.calibrators_), self._reader.by_label(np, table).T, strict=True)
        return np.column_stack([each.predict_on_host(own[:, None])[:, 1] for each, own in pairs])

    def _ask_each(self, method: str, scores: NDArray[Any], **options: Any) -> Floats:
        scores = self._reader.by_label(np, scores)
        with already_judged(AmbiguousScoresWarning):
            for label, member in enumerate(self.calibrators_):
                own = np.asarray(getattr(member, method)(scores[:, label, None], **options))[..., 1]
                if label == 0:
                    answers = np.empty((*own.shape, len(self.calibrators_)), own.dtype)
                answers[..., label] = own
        return answers


def _warn_if_constant(outcomes: Flags, cells: Floats, where: str) -> Flags:
    is_constant = np.minimum((cells * outcomes).sum(axis=0), (cells * ~outcomes).sum(axis=0)) == 0
    if is_constant.any():
        advise(
            f"{where.format(preview(np.flatnonzero(is_constant)))} every known outcome is the "
            "same, so the map rests on its prior. Add rows that have the other outcome. With "
            "calibrator=None a label also learns from the others.",
            WeakEvidenceWarning,
        )
    return is_constant
