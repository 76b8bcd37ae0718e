"""The calibrator that chooses a method for you."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer as get_sklearn_scorer

from calib_bnn._core import CalibrationSet, Calibrator, Traits, with_parameters
from calib_bnn._core.estimator import whole_map
from calib_bnn._core.fitted import Fitted
from calib_bnn._core.folds import Folds, fit_and_predict, fit_clone, run_all
from calib_bnn._core.maps import Blend, Map, Reweigh, chain
from calib_bnn._core.search import SearchCalibrator
from calib_bnn._devices.finding import check_device
from calib_bnn._inference.stacking import stacking_weights
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.params import check_flag, is_auto
from calib_bnn._inputs.scores import LEAST_SCORED
from calib_bnn.bnn import BNNCalibrator, BNNCalibratorCV
from calib_bnn.meta._candidates import keep_the_order, name_candidates
from calib_bnn.metrics import get_scorer, get_scorer_names
from calib_bnn.nonparametric import IsotonicCalibrator, SplineCalibrator
from calib_bnn.scaling import IdentityCalibrator, StructuredScaling, TemperatureScaling

# A smaller share of the blend is not worth a fit and a prediction.
_LEAST_SHARE = 0.02
_HEAD_START_ROWS = 8.0
# A free-form curve for each class needs about this many rows of that class.
_ROWS_FOR_A_CURVE = 100
# Beyond this many classes the full matrix costs much more than it gains.
_CLASSES_FOR_A_MATRIX = 128


class Score(NamedTuple):
    mean: float
    standard_error: float


def log_loss_score(of_label: Floats, weights: Floats) -> Score:
    """The negated log loss, from each row's probability of its label."""
    scores = np.log(np.maximum(of_label, LEAST_SCORED))
    mean = float(np.average(scores, weights=weights))
    variance = np.average((scores - mean) ** 2, weights=weights)
    return Score(mean, float(np.sqrt(variance / weights.sum())))


def blend_shares(of_label: Floats, weights: Floats, head_start: Floats | float = 0.0) -> Floats:
    """The mixture of the candidates (rows of ``of_label``) with the least log loss.

    One row's worth of prior is spread over them, so that it blends those it cannot tell apart.
    ``head_start`` gives each some further rows.
    """
    shares = stacking_weights(of_label, weights, 1 / len(of_label) + head_start)
    shares[shares < min(_LEAST_SHARE, shares.max())] = 0
    return shares / shares.sum()


class _GivenProbabilities(ClassifierMixin, BaseEstimator):
    """Lets a scorer, which wants an estimator, score probabilities that are already made."""

    classes_: NDArray[Any]

    def predict_proba(self, X: Floats) -> Floats:
        return X

    def predict(self, X: Floats) -> NDArray[Any]:
        return self.classes_[X.argmax(axis=1)]


def scorer_score(
    scorer: Any, classes: NDArray[Any], folds: list[tuple[Ints, Floats]], predictions: list[Floats]
) -> Score:
    """The mean of a scorer over the folds."""
    given = _GivenProbabilities()
    given.classes_ = classes
    scores = []
    for (labels, weights), proba in zip(folds, predictions, strict=True):
        # Small whole weights are merged duplicates, which even a scorer without weights can take.
        if np.all(weights == np.rint(weights)) and weights.sum() * len(classes) < 1e8:
            rows = np.repeat(np.arange(len(labels)), weights.astype(int))
            scores.append(scorer(given, proba[rows], classes[labels[rows]]))
        else:
            scores.append(scorer(given, proba, classes[labels], sample_weight=weights))
    if not np.isfinite(scores).all():
        raise ValueError(
            f"scoring gave {scores} on the folds, so nothing can be ranked. Use fewer folds, or a "
            "scorer from calib_bnn.metrics.get_scorer, which allows for a missing class."
        )
    return Score(float(np.mean(scores)), float(np.std(scores) / np.sqrt(max(len(scores) - 1, 1))))


@with_parameters
class AutoCalibrator(SearchCalibrator):
    """Compare a short list of calibrators by cross-validation, and blend the good ones.

    Parameters
    ----------
    candidates : "auto", or a list or dict of calibrators, default="auto"
        ``"auto"`` suits the list to the numbers of rows and classes. It always holds
        :class:`IdentityCalibrator`, :class:`TemperatureScaling` and :class:`BNNCalibrator`.
        Their ``input_type``, ``classes``, ``weight_type`` and ``smoothing`` are set from here.
    scoring : str or scorer, optional
        Greater is better. The default is the negated log loss.
    blend : bool, default=True
        Average the candidates, with the shares that minimise the held-out log loss, unless a
        single one scores better by ``scoring``. If False, keep the best one only.
    preserve_accuracy : bool, default=False
        Use only maps that never change the predicted class.
    device : str, default="auto"
        Any other value is used by each candidate that has a ``device``, also after ``fit``.
    cv : int, splitter or iterable of splits, default=5
        An integer means shuffled, stratified folds.
    {parallel}
    {smoothing}
    {reading}
    random_state : int, RandomState or None, default=None
        Seeds the folds, and each candidate that has no seed of its own.

    Attributes
    ----------
    cv_results_ : dict
        A table for ``pandas.DataFrame``, with a row for each candidate: its ``name``,
        ``mean_score``, ``standard_error`` and ``weight`` in the blend. The standard error is over
        rows for the log loss, and over folds for ``scoring``.
    best_name_ : str
        The single candidate with the best score.
    calibrators_ : dict
        The candidates with some weight, by name, fitted on all rows. They take logits.

    Examples
    --------
    >>> from calib_bnn import AutoCalibrator, IdentityCalibrator, TemperatureScaling
    >>> auto = AutoCalibrator([IdentityCalibrator(), TemperatureScaling()], random_state=0)
    >>> auto.fit([4.0] * 100 + [-4.0] * 100, [1] * 80 + [0] * 100 + [1] * 20).best_name_
    'TemperatureScaling'
    """

    candidates: Sequence[Any] | Mapping[str, Any] | str = field(default="auto", kw_only=False)
    scoring: Any = None
    blend: bool = True
    preserve_accuracy: bool = False
    device: str = "auto"

    @staticmethod
    def default_candidates(
        n_rows: float, n_classes: int, preserve_accuracy: bool = False
    ) -> list[Any]:
        """The list that ``candidates="auto"`` stands for, to which you can add your own."""
        candidates: list[Any] = [IdentityCalibrator(), TemperatureScaling(), BNNCalibrator()]
        if not preserve_accuracy:
            if n_classes <= _CLASSES_FOR_A_MATRIX:
                candidates.append(StructuredScaling())
            if n_rows >= _ROWS_FOR_A_CURVE * n_classes:
                candidates += [SplineCalibrator(), IsotonicCalibrator()]
        return candidates

    def _search(self, folds: Folds, seed: int) -> Map:
        check_flag("blend", self.blend)
        scorer = _find_scorer(self.scoring)
        candidates = self._make_candidates(folds.data, seed)
        placed = {name: self._on_device(candidate) for name, candidate in candidates.items()}
        predictions = folds.run(fit_and_predict, list(placed.values()), self.n_jobs, self.verbose)

        held_out = folds.tested()
        labels, weights = map(np.concatenate, zip(*held_out, strict=True))
        at_label = np.arange(len(labels)), labels
        of_label = np.array([np.concatenate(parts)[at_label] for parts in predictions])
        if scorer is None:
            scores = [log_loss_score(row, weights) for row in of_label]
        else:
            scores = [scorer_score(scorer, self.classes_, held_out, p) for p in predictions]
        means, errors = np.transpose(scores)

        best = int(means.argmax()) if folds.holds_out() else _simplest(candidates)
        shares = np.eye(len(means))[best]
        if self.blend and folds.holds_out():
            shares_of_best, shares = (
                shares,
                blend_shares(of_label, weights, self._head_start(candidates)),
            )
            if scorer is not None:
                blended = [np.tensordot(shares, p, 1) for p in zip(*predictions, strict=True)]
                if scorer_score(scorer, self.classes_, held_out, blended).mean < means.max():
                    shares = shares_of_best

        names = list(candidates)
        self.cv_results_: dict[str, Any] = {
            "name": names,
            "mean_score": means,
            "standard_error": errors,
            "weight": shares,
        }
        self.best_name_ = names[best]
        kept = [name for name, share in zip(names, shares, strict=True) if share > 0]
        calls = [(placed[name], folds.data) for name in kept]
        fitted = run_all(fit_clone, calls, self.n_jobs, self.verbose, "Refitting")
        self.calibrators_ = dict(zip(kept, fitted, strict=True))
        for name, member in self.calibrators_.items():
            # Our device is applied anew at each prediction.
            own = vars(candidates[name]).keys() & {"device", "calibrator"}
            vars(member).update({key: getattr(candidates[name], key) for key in own})
        members = tuple(whole_map(member, on_host=True) for member in fitted)
        return Blend(members, tuple(shares[shares > 0].tolist()))

    def _head_start(self, candidates: dict[str, Any]) -> Floats:
        """On our own list the default is known to be good, which a few rows cannot overturn."""
        is_default = [isinstance(one, BNNCalibrator) for one in candidates.values()]
        return _HEAD_START_ROWS * is_auto(self.candidates) * np.array(is_default)

    def _make_candidates(self, data: CalibrationSet, seed: int) -> dict[str, Any]:
        keeps_order = check_flag("preserve_accuracy", self.preserve_accuracy)
        given = self.candidates
        if is_auto(given):
            given = self.default_candidates(data.total_weight, data.n_classes, keeps_order)
        candidates = {name: self._adopt(one, seed) for name, one in name_candidates(given).items()}
        if keeps_order:
            for candidate in candidates.values():
                keep_the_order(candidate)
        return candidates

    def _chosen_traits(self) -> Traits:
        ours = [member for member in self.calibrators_.values() if isinstance(member, Calibrator)]
        return Traits(*map(any, zip(*(Fitted(member).traits for member in ours), strict=True)))

    def _finish_fit(self, fitted: Map, data: CalibrationSet) -> Self:
        # A member that has no bias would bring its wrong rate into the blend.
        if self.smoothing and self._chosen_traits().has_bias and not data.is_sampled:
            self._keep_rare_rates(fitted, data)
        return super()._finish_fit(fitted, data)

    def _current_map(self, *, on_host: bool = False) -> Map:
        # The members' own parameters still act.
        members = map(self._on_device, self.calibrators_.values())
        blend = self._fitted_map.replace(members=[whole_map(m, on_host=on_host) for m in members])
        return chain(blend, Reweigh(self._factors())) if hasattr(self, "_class_factors") else blend

    def _on_device(self, member: Any) -> Any:
        if check_device(self.device)[0] == "auto" or not isinstance(member, Calibrator):
            return member
        member = copy.copy(member)
        if isinstance(member, BNNCalibratorCV):
            member.calibrator = self._on_device(member.calibrator or BNNCalibrator())
        elif hasattr(member, "device"):
            member.device = self.device
        return member


def _simplest(candidates: dict[str, Any]) -> int:
    """Where no row could be held out, the scores only show which candidate overfits most."""
    # The BNN falls back on its own simplest member, and can also move an offset.
    ranks = [
        2 * isinstance(one, BNNCalibrator) + isinstance(one, TemperatureScaling)
        for one in candidates.values()
    ]
    return int(np.argmax(ranks))


def _find_scorer(scoring: Any) -> Any:
    if scoring is None or callable(scoring):
        return scoring
    return get_scorer(scoring) if scoring in get_scorer_names() else get_sklearn_scorer(scoring)
