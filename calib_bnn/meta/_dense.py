"""The calibrator for a score at every token or pixel."""

from collections.abc import Callable, Iterator
from dataclasses import field
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from calib_bnn._core import Calibrator
from calib_bnn._core.draws import Uncertainty
from calib_bnn._core.folds import adopt, group_arguments
from calib_bnn._core.splits import splits_by_group
from calib_bnn._inputs.advice import advise
from calib_bnn._inputs.agreement import check_timing
from calib_bnn._inputs.arrays import Floats, Seed
from calib_bnn._inputs.dense import DenseScores, values_in
from calib_bnn._inputs.labels import find_sentinel, read_groups, read_labels
from calib_bnn._inputs.params import check_count, draw_seed
from calib_bnn._inputs.sampling import Labelled, join, stratified, take_census
from calib_bnn._inputs.weights import read_weights
from calib_bnn._records.state import Versioned, with_default_calibrator, with_parameters
from calib_bnn._wrapping.wrapper import offers, own_clone
from calib_bnn.bnn import BNNCalibrator
from calib_bnn.exceptions import WeakEvidenceWarning

_TIMED_POSITIONS = 200
# A gigabyte of float32. Rows as long as a vocabulary reach it long before max_rows.
_MOST_SCORES = 1 << 28


@with_parameters
class DenseCalibrator(Versioned):
    """One calibrator for every token of a tagger, or every pixel of a segmentation network.

    ``X`` is an array of any rank (NumPy, memory-mapped or torch), whose first axis runs over the
    images or sentences; or a list of arrays, which may differ in size. Results are NumPy arrays of
    the same shapes. See :doc:`/dense`.

    Parameters
    ----------
    calibrator : calibrator, optional
        Cloned, and fitted on the labelled positions as a table. The default is
        :class:`BNNCalibrator`. Set ``input_type``, ``classes`` and ``weight_type`` there.
    class_axis : int, default=-1
        The axis of the classes; in a list, within each array. It has size 1 for a lone score.
    ignore_label : int, str or None, default=-100
        The label of padding and of unlabelled pixels. ``fit`` does not use their scores.
    max_rows : int or None, default=500_000
        Beyond this many labelled positions, or 2²⁸ scores, fit on a weighted sample that keeps
        rare classes. None uses them all.
    random_state : int, RandomState or None, default=None
        Seeds the sample, and a ``calibrator`` that has no seed of its own.

    Attributes
    ----------
    calibrator_ : calibrator
        The fitted clone.
    classes_ : ndarray of shape (K,)
        The sorted labels, which order the class axis of the probabilities.
    n_labelled_, n_rows_ : int
        The labelled positions that have weight, and how many of them were used.
    rank_, class_axis_, n_scores_ : int
        The number of axes that ``fit`` saw, the class axis, and its size.

    Examples
    --------
    >>> import numpy as np
    >>> from calib_bnn import DenseCalibrator, TemperatureScaling
    >>> logits = np.random.RandomState(0).randn(4, 3, 16, 16)  # images, classes, height, width
    >>> masks = np.random.RandomState(1).choice([0, 1, 2, 255], (4, 16, 16))
    >>> dense = DenseCalibrator(TemperatureScaling(), class_axis=1, ignore_label=255)
    >>> dense.fit(logits, masks).predict_proba(logits).shape
    (4, 3, 16, 16)
    """

    calibrator: Any = field(default=None, kw_only=False)
    class_axis: int = -1
    ignore_label: Any = -100
    max_rows: int | None = 500_000
    random_state: Seed = None

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Setting ``calibrator__name`` brings the default calibrator into being."""
        return super().set_params(**with_default_calibrator(self, params, BNNCalibrator))

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn the map from images or sentences that the scoring model was not trained on.

        Parameters
        ----------
        X : array, or list of arrays
            The scores.
        y : array, or list of arrays
            The labels, shaped as the scores without their class axis.
        sample_weight : array, or list of arrays, optional
            Shaped as the labels, or one weight for each image or sentence.
        groups : array-like, optional
            One for each image or sentence, such as its patient; see :doc:`/weights`. By default
            each is a group of its own.
        """
        self._forget_fit()
        if isinstance(self.class_axis, bool) or not isinstance(self.class_axis, Integral):
            raise ValueError(f"class_axis must be an integer; got {self.class_axis!r}.")
        template = BNNCalibrator() if self.calibrator is None else self.calibrator
        calibrator = own_clone(self, template, "predict_proba")
        scores = DenseScores(X, int(self.class_axis))
        most = 0 if self.max_rows is None else check_count("max_rows", self.max_rows)
        most = min(most, _MOST_SCORES // scores.width)
        groups = _read_groups(groups, scores)
        has_foreign_cv = hasattr(calibrator, "cv") and not isinstance(calibrator, Calibrator)
        if groups is not None and has_foreign_cv and not splits_by_group(calibrator.cv):
            advise(
                f"The calibrator's cv, {calibrator.cv!r}, can put one image or sentence on both "
                "sides of a split. Give it a splitter of groups.",
                WeakEvidenceWarning,
            )
        blocks = partial(self._labelled_blocks, scores, y, sample_weight)
        census = take_census(blocks())
        if getattr(calibrator, "classes", None) is None:
            self._refuse_sentinel(census.classes, max(2, scores.width))
            _check_timing(scores, blocks(), census.classes)

        n_labelled = int(census.counts.sum())
        if is_sampled := 0 < most < n_labelled:
            rows = stratified(blocks(), census, most, draw_seed(self.random_state))
            calibrator = adopt(calibrator, weight_type="sampling")
        else:
            rows = join(blocks())
        params = group_arguments(
            calibrator, None if groups is None else groups[scores.items_of(rows.positions)]
        )
        if is_sampled or sample_weight is not None:
            params["sample_weight"] = rows.weights
        with scores.naming_positions(rows.positions):
            calibrator.fit(scores.take(rows.positions), rows.labels, **params)
        self.calibrator_: Any = calibrator
        self.classes_ = calibrator.classes_
        self.n_labelled_, self.n_rows_ = n_labelled, len(rows.labels)
        self.rank_: int = scores.rank
        self.n_scores_: int = int(scores.width)
        self.class_axis_: int = int(self.class_axis)
        return self

    def predict_proba(self, X: Any) -> Any:
        """Calibrated float64 probabilities. A lone score gives that of the second class alone."""
        return self._ask(X, lambda rows: self._kept(self.calibrator_.predict_proba(rows))[None])[0]

    def predict(self, X: Any) -> Any:
        """The most probable class at each position."""
        return self._ask(X, lambda rows: self.calibrator_.predict(rows)[None], by_class=False)[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of ``predict`` over the labelled positions."""
        calibrator, *rows = self.as_table(X, y, sample_weight)
        return calibrator.score(*rows)

    @available_if(offers("sample_proba"))
    def sample_proba(self, X: Any, n_draws: int | None = None) -> Any:
        """Probabilities under maps drawn from the posterior. Each array gains a first axis."""
        scores = self._read_scores(X)
        draws = scores.map_rows(lambda x: self._kept(self.calibrator_.sample_proba(x, n_draws)))
        return draws if scores.is_list else draws[0]

    @available_if(offers("predict_interval"))
    def predict_interval(
        self, X: Any, level: float | None = None, n_draws: int | None = None
    ) -> tuple[Any, Any]:
        """An interval for each probability: ``(lower, upper)``. Defaults are the calibrator's."""
        given = {k: v for k, v in {"level": level, "n_draws": n_draws}.items() if v is not None}
        ends = self._ask(X, lambda x: self._kept(self.calibrator_.predict_interval(x, **given)))
        return ends[0], ends[1]

    @available_if(offers("predict_uncertainty"))
    def predict_uncertainty(self, X: Any, n_draws: int | None = None) -> Uncertainty:
        """Each position's entropy in nats: ``total``, ``aleatoric`` and ``epistemic``."""

        def entropies(rows: NDArray[Any]) -> Floats:
            return np.array(self.calibrator_.predict_uncertainty(rows, n_draws))

        return Uncertainty(*self._ask(X, entropies, by_class=False))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "calibrator_")

    def _labelled_blocks(self, scores: DenseScores, y: Any, weights: Any) -> Iterator[Labelled]:
        labels, is_found = scores.align(y, "y"), False
        if weights is not None:
            weights = scores.align(weights, "sample_weight", may_be_by_item=True)
        for block in scores.blocks():
            positions = np.arange(block.start, block.stop)
            weighed = np.ones(len(positions))
            if weights is not None:
                weighed = values_in(weights, block, "sample_weight")
            rows = Labelled(positions, values_in(labels, block, "y"), weighed)
            rows = rows.take(~self._is_ignored(rows.labels) & (weighed != 0))
            if n_rows := len(rows.labels):
                is_found = True
                with scores.naming_positions(rows.positions):
                    checked = read_labels(rows.labels), read_weights(rows.weights, n_rows)
                yield Labelled(rows.positions, *checked)
        if not is_found:
            raise ValueError(
                f"Every label in y is the ignored one, {self.ignore_label!r}, or has no weight. "
                "Pass some labelled positions."
            )

    def _is_ignored(self, labels: NDArray[Any]) -> NDArray[np.bool_]:
        ignored = self.ignore_label
        if np.ndim(ignored):
            raise ValueError(f"ignore_label is {ignored!r}; pass one label, or None.")
        if ignored != ignored:  # NaN
            return labels != labels
        # Among strings, NumPy has turned a number into text.
        is_text = labels.dtype.kind == "U" and ignored is not None
        return labels == (str(ignored) if is_text else ignored)

    def _refuse_sentinel(self, present: NDArray[Any], n_classes: int) -> None:
        if (sentinel := find_sentinel(present, n_classes)) is not None:
            raise ValueError(
                f"y has the label {sentinel}, which usually marks padding or an unlabelled pixel, "
                f"but ignore_label is {self.ignore_label!r}. Set ignore_label={sentinel}; or, if "
                "it is a real class, give the calibrator all the classes with classes=[...]."
            )

    def as_table(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Any, ...]:
        """The inner calibrator, and the labelled positions as its ``X``, ``y`` and weights."""
        scores = self._read_scores(X)
        rows = join(self._labelled_blocks(scores, y, sample_weight))
        weights = None if sample_weight is None else rows.weights
        return self.calibrator_, scores.take(rows.positions), rows.labels, weights

    def _read_scores(self, X: Any) -> DenseScores:
        check_is_fitted(self)
        scores = DenseScores(X, self.class_axis_)
        # Counted from the end, the class axis is the same with or without a batch axis.
        rank = scores.rank if self.class_axis_ < 0 else self.rank_
        scores.check_layout(rank, self.n_scores_, self.class_axis_)
        return scores

    def _is_lone(self) -> bool:
        """Whether one score stands for two classes, and is answered by one probability."""
        return self.n_scores_ == 1 and getattr(self.calibrator_, "input_type_", "") != "top_k"

    def _kept(self, proba: ArrayLike) -> Floats:
        return np.asarray(proba)[..., int(self._is_lone()) :]

    def _ask(self, X: Any, function: Callable[..., Any], *, by_class: bool = True) -> list[Any]:
        """Each of the stacked answers of a function of rows, in the form of ``X``."""
        scores = self._read_scores(X)
        if by_class:
            arrays = scores.map_rows(function)
        else:
            arrays = scores.map_rows(lambda rows: function(rows)[..., None])
            arrays = [array.squeeze(1 + scores.axis) for array in arrays]
        return [list(each) if scores.is_list else each[0] for each in zip(*arrays, strict=True)]


def _check_timing(scores: DenseScores, blocks: Iterator[Labelled], classes: NDArray[Any]) -> None:
    """On the first positions, since a sample keeps no neighbours together."""
    if (
        scores.width > 2
        and classes.dtype.kind in "iu"
        and 0 <= classes[0] <= classes[-1] < scores.width
    ):
        rows = next(blocks)
        while len(rows.labels) < _TIMED_POSITIONS and (more := next(blocks, None)):
            rows = join([rows, more])
        first = slice(5 * _TIMED_POSITIONS)
        check_timing(scores.take(rows.positions[first]), rows.labels[first])


def _read_groups(groups: Any, scores: DenseScores) -> NDArray[Any] | None:
    if groups is None:
        is_table = scores.rank == 2 and not scores.is_list
        return None if is_table else np.arange(scores.n_items)
    return read_groups(groups, scores.n_items, "image or sentence")
