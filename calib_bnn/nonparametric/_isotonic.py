"""Isotonic regression, and the ROC convex hull that it traces."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from calib_bnn._core import CalibrationSet, with_parameters
from calib_bnn._core.centring import centred_curve, smoothed_blocks
from calib_bnn._core.curves import Lines, Steps
from calib_bnn._core.maps import Map
from calib_bnn._core.reading import LEAST_NORMAL, ScoreReader
from calib_bnn._core.reductions import Curve
from calib_bnn._core.tally import interpolated_steps
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.params import check_choice, is_auto
from calib_bnn.nonparametric._base import CurveCalibrator, CurveProblem


class RocHull(NamedTuple):
    """The corners of an ROC convex hull from (0, 0) to (1, 1), as ``roc_curve`` orders them."""

    fpr: Floats
    tpr: Floats
    thresholds: Floats


class IsotonicCurve(Curve, name="isotonic_curve", version=1):
    curve: Steps | Lines
    # The unsmoothed blocks: the cut below each, and its counts.
    cuts: Floats
    positives: Floats
    negatives: Floats


@with_parameters
class IsotonicCalibrator(CurveCalibrator):
    """The rising map that fits the labels best, smoothed so that it never gives 0 or 1.

    Parameters
    ----------
    interpolation : {"auto", "centered", "linear", "step"}, default="auto"
        How the blocks of the regression become a curve. ``"centered"`` joins their centres by
        lines in log-odds, and needs ``smoothing``. ``"linear"`` is level within a block and
        straight between blocks, as in scikit-learn. ``"step"`` jumps halfway between blocks.
        ``"auto"`` is ``"centered"`` with smoothing and ``"linear"`` without.
    {multiclass}
    smoothing : bool, default=True
        Add a pseudo-row to each block, and mix the output with the uniform distribution by
        ``1 / (n + 1)``. False gives plain isotonic regression.
    {reading}

    Attributes
    ----------
    interpolation_ : str
        The interpolation used.

    Examples
    --------
    >>> from calib_bnn import IsotonicCalibrator
    >>> scores, y = [0.1, 0.3, 0.4, 0.9], [0, 1, 0, 1]
    >>> IsotonicCalibrator(smoothing=False).fit(scores, y).predict_proba(scores)[:, 1].round(2)
    array([0. , 0.5, 0.5, 1. ])
    >>> IsotonicCalibrator().fit(scores, y).predict_proba(scores)[:, 1].round(2)
    array([0.3 , 0.47, 0.52, 0.7 ])
    """

    _rises = True

    interpolation: str = "auto"

    def roc_convex_hull(self, label: Any = None) -> RocHull:
        """The convex hull of the ROC curve on the calibration rows: ``fpr, tpr, thresholds``.

        Each side is a block of the unsmoothed regression. A corner is reached by accepting the
        scores above its threshold: a probability if ``input_type_`` is, and else a log-odds.

        Parameters
        ----------
        label : optional
            The class whose one-vs-rest hull is wanted, where each class has a map.
        """
        fitted = self._curve_for(label)
        counts = np.cumsum(
            np.pad([fitted.negatives[::-1], fitted.positives[::-1]], ((0, 0), (1, 0))), axis=1
        )
        if not counts[:, -1].all():
            raise ValueError(
                "An ROC curve needs both outcomes, but this map saw no "
                f"{'positive' if counts[0, -1] else 'negative'} row. Fit on rows that have both."
            )
        cuts = fitted.cuts[:0:-1]
        thresholds = expit(cuts) if self._reader.input_type == "probabilities" else cuts
        fpr, tpr = counts / counts[:, -1:]
        return RocHull(fpr, tpr, np.concatenate([[np.inf], thresholds, [-np.inf]]))

    def _resolve_interpolation(self) -> str:
        check_choice("interpolation", self.interpolation, ("auto", "centered", "linear", "step"))
        if is_auto(self.interpolation):
            return "centered" if self.smoothing else "linear"
        if self.interpolation == "centered" and not self.smoothing:
            raise ValueError(
                "interpolation='centered' works in log-odds, which are infinite at the 0 and 1 "
                "that smoothing=False allows. Keep smoothing=True, or use 'linear' or 'step'."
            )
        return self.interpolation

    def _learn_reader(self, scores: NDArray[Any]) -> ScoreReader:
        reader = super()._learn_reader(scores)
        if self._resolve_interpolation() == "centered":
            return reader
        # A floor would bend the lines that start at a probability of 0 or 1.
        return reader.replace(least_probability=LEAST_NORMAL)

    def _fit(self, data: CalibrationSet) -> Map:
        self.interpolation_ = self._resolve_interpolation()
        return self._fit_curves(data, self._fit_curve)

    def _fit_curve(self, problem: CurveProblem) -> IsotonicCurve:
        tally = problem.tally
        in_probability = self._reader.input_type == "probabilities"
        starts = tally.isotonic_starts()
        blocks, cuts = tally.pool(starts), tally.edges_before(starts, in_probability)
        values = blocks.rates
        if self.smoothing:
            starts, values = smoothed_blocks(tally, starts, problem.prior)
        curve: Steps | Lines
        if self.interpolation_ == "centered":
            curve = centred_curve(tally, starts, values)
        elif self.interpolation_ == "linear":
            curve = interpolated_steps(tally, starts, values, in_probability)
        else:
            edges = problem.rounding.clear(tally.edges_before(starts, in_probability), tally.scores)
            curve = Steps(np.append(edges, np.inf), values)
        return IsotonicCurve(curve, cuts, blocks.positives, blocks.weights - blocks.positives)
