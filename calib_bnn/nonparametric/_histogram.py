"""Histogram binning: one probability for each bin of scores."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaincinv, expit, logit

from calib_bnn._core import CalibrationSet, with_parameters
from calib_bnn._core.curves import Steps, inside_unit
from calib_bnn._core.maps import Map, Reweigh
from calib_bnn._core.reading import LEAST_NORMAL, ScoreReader
from calib_bnn._core.reductions import Curve
from calib_bnn._inputs.advice import advise
from calib_bnn._inputs.arrays import Floats, as_numbers, preview
from calib_bnn._inputs.binning import (
    BIN_STRATEGIES,
    Binnings,
    equal_mass_binnings,
    equal_width_edges,
)
from calib_bnn._inputs.memory import check_memory
from calib_bnn._inputs.params import check_choice, check_count, check_number, is_auto
from calib_bnn._inputs.significance import PLAIN, rise
from calib_bnn.exceptions import AmbiguousScoresWarning, NoEffectWarning
from calib_bnn.nonparametric._base import BinnedCalibrator, CurveProblem
from calib_bnn.nonparametric._slopes import bin_knots, sloped_draws

# The automatic count is sought on a geometric grid, which reaches far enough for rare classes.
_N_CANDIDATES = 30
_MOST_BINS_PER_CUBE_ROOT = 30
_MOST_BINS = 10_000


class BinTable(NamedTuple):
    """A map's bins. ``edges`` are probabilities, and have one more entry than the other fields."""

    edges: Floats
    weight: Floats
    proba: Floats
    lower: Floats
    upper: Floats


class HistogramCurve(Curve, name="histogram_curve", version=1):
    curve: Steps
    weights: Floats
    # Each bin's Beta posterior.
    a: Floats
    b: Floats
    # The edges before they were cleared of rounding, and the knots of the sloped draws. Files of
    # formats 1 and 2 have neither.
    cuts: Floats | None = None
    knots: Floats | None = None

    def sample(self, n_draws: int, rng: np.random.RandomState) -> Map:
        return Steps(self.curve.edges, rng.beta(self.a, self.b, (n_draws, len(self.a))))

    def sample_sloped(self, n_draws: int, rng: np.random.RandomState) -> Map:
        if self.knots is None:
            return self.sample(n_draws, rng)
        return sloped_draws(self.knots, self.a, self.b, n_draws, rng)


@with_parameters
class HistogramBinning(BinnedCalibrator):
    """Predict the share of positives in the score's bin. The map need not be monotone.

    Each bin has a Beta posterior, from a prior of one row that is shared equally among the classes.
    An empty bin's prior is centred on the bin instead.

    Parameters
    ----------
    n_bins : int or "auto", default="auto"
        ``"auto"`` takes, for each map, the number with the least leave-one-out log loss.
    strategy : {"quantile", "uniform"}, default="quantile"
        Bins of equal weight, in which ties stay together, or of equal width in probability.
    bin_edges : array-like, optional
        Increasing probabilities to use as the edges, in place of ``n_bins`` and ``strategy``.
        Bins are closed on the right. Scores beyond the outer edges join the nearest bin.
    {multiclass}
    smoothing : bool, default=True
        Predict each bin's posterior mean, mixed with the uniform distribution by ``1 / (n + 1)``.
        False predicts the raw share; draws and intervals still come from the posterior.
    {reading}
    {draws_seed}

    Attributes
    ----------
    n_bins_ : ndarray of shape (maps,)
        The number of bins in each map. Ties can make it less than ``n_bins``.

    Examples
    --------
    >>> from calib_bnn import HistogramBinning
    >>> scores, y = [0.1, 0.2, 0.3, 0.7, 0.8, 0.9], [0, 0, 1, 1, 1, 1]
    >>> model = HistogramBinning(bin_edges=[0, 0.5, 1]).fit(scores, y)
    >>> table = model.bin_table(level=0.9)
    >>> table.proba, table.lower.round(2)
    (array([0.375, 0.875]), array([0.06, 0.56]))
    """

    _has_pure_blocks = True

    n_bins: int | str = "auto"
    strategy: str = "quantile"
    bin_edges: ArrayLike | None = None

    def bin_table(self, label: Any = None, *, level: float = 0.9) -> BinTable:
        """The bins of a map: ``edges``, ``weight``, ``proba``, ``lower`` and ``upper``.

        The values are the map's own, before rows are normalised and mixed with the uniform.

        Parameters
        ----------
        label : optional
            The class whose one-vs-rest map is wanted, where each class has one.
        level : float, default=0.9
            The mass of the exact central credible interval of each bin's mean.
        """
        fitted = self._curve_for(label)
        tail = (1 - check_number("level", level, 0, 1, strict=True)) / 2
        lower, upper = betaincinv(fitted.a, fitted.b, [[tail], [1 - tail]])
        edges = expit(fitted.curve.edges if fitted.cuts is None else fitted.cuts)
        values = np.stack([fitted.curve.values, lower, upper])
        if self.reduction_ == "binary" and hasattr(self, "_class_factors"):
            values = Reweigh(self._factors()).apply(np, np.stack([1 - values, values], -1))[..., 1]
        return BinTable(edges, fitted.weights.copy(), *values)

    def _learn_reader(self, scores: NDArray[Any]) -> ScoreReader:
        # A floor could lift a probability of 0 out of the first bin.
        return super()._learn_reader(scores).replace(least_probability=LEAST_NORMAL)

    def _fit(self, data: CalibrationSet) -> Map:
        check_choice("strategy", self.strategy, BIN_STRATEGIES)
        if not is_auto(self.n_bins):
            n_bins = check_count("n_bins", self.n_bins)
            if self.strategy == "uniform":
                size = 32.0 * n_bins * (data.n_classes - 1)
                check_memory(f"HistogramBinning with {n_bins:,} bins", size, "Lower n_bins.")
        if self.bin_edges is not None and not (
            is_auto(self.n_bins) and self.strategy == "quantile"
        ):
            message = "n_bins and strategy have no effect beside bin_edges. Set one or the other."
            warnings.warn(message, NoEffectWarning, stacklevel=3)
        fitted = self._fit_curves(data, self._fit_curve)
        if self._has_fixed_edges() and data.n_classes == 2:
            self._judge_fixed_edges(fitted.curves[0], data)
        self.n_bins_ = np.array([len(curve.weights) for curve in fitted.curves])
        return fitted

    def _has_fixed_edges(self) -> bool:
        return self.strategy == "uniform" or self.bin_edges is not None

    def _judge_fixed_edges(self, fitted: HistogramCurve, data: CalibrationSet) -> None:
        margins = data.logits[:, 1] - data.logits[:, 0]
        in_one_bin = np.count_nonzero(fitted.weights) == 1
        if not (in_one_bin and abs(rise(margins, data.labels == 1, data.weights)) > PLAIN):
            return
        message = (
            "Every row falls in one bin of probability, so the map is flat although the scores "
            "tell the classes apart. Use strategy='quantile', whose bins follow the scores."
        )
        if self._reads_margins() and self.input_type == "auto":
            raise ValueError(
                f"{message} They run from {margins.min():.3g} to {margins.max():.3g} and were "
                "taken for log-odds; if they are, input_type='logits' keeps these bins."
            )
        advise(message, AmbiguousScoresWarning)

    def _fit_curve(self, problem: CurveProblem) -> HistogramCurve:
        tally, _, rounding = problem
        cuts = self._cuts(problem)
        edges = rounding.clear(cuts, cuts[1:-1] if self._has_fixed_edges() else tally.scores)
        ends = np.searchsorted(tally.scores, edges, side="right")
        positives, negatives = tally.counts_between(ends[:-1], ends[1:])
        weights = positives + negatives
        centres = inside_unit((expit(cuts[:-1]) + expit(cuts[1:])) / 2)
        prior = np.where(weights > 0, problem.prior, centres)
        a, b = positives + prior, negatives + (1 - prior)
        values = a / (a + b)
        if not self.smoothing:
            np.divide(positives, weights, out=values, where=weights > 0)
        knots = bin_knots(tally, ends[:-1][is_filled := np.diff(ends) > 0])
        if not is_filled.all():  # An empty bin keeps its prior, at its middle.
            inner = logit(centres)
            inner[is_filled] = knots[1:-1]
            knots = np.r_[min(knots[0], inner[0]), inner, max(knots[-1], inner[-1])]
        return HistogramCurve(Steps(edges, values), weights, a, b, cuts, knots)

    def _cuts(self, problem: CurveProblem) -> Floats:
        tally = problem.tally
        if self.bin_edges is not None:
            return _in_log_odds(_read_edges(self.bin_edges))
        n_bins = self._best_count(problem) if is_auto(self.n_bins) else int(self.n_bins)
        if self.strategy == "uniform":
            return _in_log_odds(equal_width_edges(n_bins))
        starts = tally.equal_mass_starts(tally.weights, n_bins)
        return np.append(
            tally.edges_before(starts, self._reader.input_type == "probabilities"), np.inf
        )

    def _best_count(self, problem: CurveProblem) -> int:
        tally, prior, rounding = problem
        total = tally.weights.sum()
        most = np.clip(min(total, _MOST_BINS_PER_CUBE_ROOT * np.cbrt(total)), 1, _MOST_BINS)
        counts = np.unique(np.geomspace(1, most, _N_CANDIDATES).round().astype(np.intp))
        if self.strategy == "quantile":
            bins = equal_mass_binnings(tally.weights, counts)
        else:
            cuts = (_in_log_odds(equal_width_edges(count))[:-1] for count in counts)
            edges = [rounding.clear(each, each[1:]) for each in cuts]
            bins = Binnings.from_starts(
                counts,
                np.searchsorted(tally.scores, np.concatenate(edges), "right"),
                len(tally.scores),
            )
        positives, negatives = tally.counts_between(bins.starts, bins.stops)
        losses = np.zeros(len(positives))
        for own, other, share in (positives, negatives, prior), (negatives, positives, 1 - prior):
            rest = np.maximum(own - 1, 0)
            losses -= own * np.log((rest + share) / (rest + other + 1))
        return int(counts[np.bincount(bins.owners, losses).argmin()])


def _read_edges(bin_edges: ArrayLike) -> Floats:
    edges = as_numbers(bin_edges, "bin_edges").astype(np.float64)
    is_valid = edges.ndim == 1 and len(edges) > 1 and np.all((edges >= 0) & (edges <= 1))
    if not (is_valid and np.all(np.diff(edges) > 0)):
        raise ValueError(
            f"bin_edges must be two or more increasing probabilities; got {preview(edges)}. "
            "For edges in log-odds, pass scipy.special.expit(edges)."
        )
    return edges


def _in_log_odds(edges: Floats) -> Floats:
    return np.concatenate([[-np.inf], logit(edges[1:-1]), [np.inf]])
