"""Bayesian isotonic calibration, with the prior of Allikivi and Kull.

The prior picks a position, draws its value uniformly between the bounds, and does the same on each
side. So the evidence of the stretch between two positions, given their values, is a sum over the
first pick of a product of the evidence on its two sides. With values on a grid that is one matrix
product. Each position keeps only the cells that its counts allow, which keeps the matrices small.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import logit, xlogy

from calib_bnn._core import CalibrationSet, with_parameters
from calib_bnn._core.centring import centred_curve, informative_mass
from calib_bnn._core.curves import Lines, inside_unit
from calib_bnn._core.maps import Map
from calib_bnn._core.reductions import Curve
from calib_bnn._core.tally import Tally
from calib_bnn._inputs.arrays import Floats, Ints, row_blocks
from calib_bnn._inputs.params import check_count, is_auto
from calib_bnn.nonparametric._base import BinnedCalibrator, CurveProblem
from calib_bnn.nonparametric._slopes import sloped_lines

# A position's cells cover this many standard errors on each side.
BAND_ERRORS = 5.0
# Cells across one position's band; a short sequence can afford more.
_LEAST_CELLS, _MOST_CELLS, _CELL_BUDGET = 14, 200, 450
# Far too small to matter, and products of smaller numbers would be slow denormals.
_NEGLIGIBLE = 1e-100
# The cost is cubic in the number of groups, so the automatic number stops growing.
_LEAST_GROUPS, _MOST_GROUPS = 24, 64
_GROUP_LIMIT = 128


def cells_per_band(n_positions: int) -> int:
    return int(np.clip(_CELL_BUDGET // n_positions, _LEAST_CELLS, _MOST_CELLS))


def _bands(rates: Floats, weights: Floats, band_errors: float) -> tuple[Floats, Floats]:
    """Bounds on each ``arcsin(sqrt(value))``, whose standard error is ``1 / (2 sqrt(weight))``."""
    # Entry [i, j] pools the positions from i to j, which bounds i from above and j from below.
    pooled = np.triu(np.tile(weights, (len(weights), 1)))
    totals, is_range = pooled.cumsum(axis=1), pooled > 0
    totals[~is_range] = 1.0
    angles = np.arcsin(np.sqrt(((pooled * rates).cumsum(axis=1) / totals).clip(0, 1)))
    errors = band_errors / 2 / np.sqrt(totals)
    lows = (angles - errors).max(axis=0, where=is_range, initial=0.0)
    highs = (angles + errors).min(axis=1, where=is_range, initial=np.pi / 2)
    return np.maximum.accumulate(lows), np.minimum.accumulate(highs[::-1])[::-1]


def _grid(lows: Floats, highs: Floats, n_cells: int) -> tuple[Floats, Ints, Ints]:
    """Cell edges from 0 to 1, fine wherever a band is narrow, and each position's cells."""
    breaks = np.unique(np.concatenate([[0, np.pi / 2], lows, highs]))
    covers = (lows[:, None] <= breaks[:-1]) & (breaks[1:] <= highs[:, None])
    cells = np.diff(breaks) * (covers * (n_cells / (highs - lows))[:, None]).max(axis=0)
    cumulative = np.append(0, np.where(covers.any(axis=0), cells, 2.0).cumsum())
    marks = np.linspace(0, cumulative[-1], round(cumulative[-1]) + 1)
    angles = np.interp(marks, cumulative, breaks)
    firsts = np.searchsorted(angles, lows, side="right") - 1
    return np.sin(angles) ** 2, firsts, np.searchsorted(angles, highs).clip(max=len(angles) - 1)


class MonotonePosterior:
    """A node is a position with one of its cells. Two more stand for the outer bounds, 0 and 1.

    ``picks`` gives each position's relative chance of being picked first.
    """

    def __init__(self, tally: Tally, picks: Floats, band_errors: float, n_cells: int) -> None:
        starts = tally.isotonic_starts()
        rates = tally.pool(starts).rates.repeat(np.diff(starts, append=len(picks))).clip(0, 1)
        edges, firsts, stops = _grid(*_bands(rates, tally.weights, band_errors), n_cells)
        sizes = np.concatenate([[1], stops - firsts, [1]])
        cells = np.concatenate([[-1], *map(np.arange, firsts, stops), [len(edges) - 1]])
        padded = np.pad(edges, 1, mode="edge")
        self.lows, self.widths = padded[cells + 1], np.diff(padded)[cells + 1]
        self.values = inside_unit(self.lows + self.widths / 2)
        self.positions = np.arange(len(sizes)).repeat(sizes)
        self.offsets = np.append(0, sizes.cumsum()).tolist()

        # The likelihood is split into factors that all peak, at 1, at the isotonic fit: one for
        # each position, and one for each pair of neighbours. Nothing that matters can underflow.
        rate, weight, pick = (np.pad(x, 1)[self.positions] for x in (rates, tally.weights, picks))
        misfit = xlogy(rate, rate / self.values) + xlogy(1 - rate, (1 - rate) / (1 - self.values))
        self.factors = _flush(pick * self.widths * np.exp(-weight * misfit))
        pulls = np.pad((tally.positives - rates * tally.weights).cumsum()[:-1].clip(0), 1)

        # Two values in one cell are in order half the time.
        in_order = (np.sign(cells - cells[:, None]) + 1) / 2
        self.priors = self._pick_densities(in_order, np.pad(picks, 1))
        self.evidence = self._evidence(in_order, pulls)

    def _pick_densities(self, in_order: Floats, picks: Floats) -> Floats:
        """For each two nodes, the prior density of a position and a value between them."""
        room = np.where(in_order == 1, self.values - self.values[:, None], self.widths / 4)
        through = picks.cumsum()
        room *= (through - picks)[self.positions] - through[self.positions, None]
        return np.divide(in_order, room, out=np.zeros_like(room), where=room > 0)

    def _evidence(self, in_order: Floats, pulls: Floats) -> Floats:
        """For each two nodes, the evidence of the positions between them, given those two."""
        evidence, log_odds = np.zeros_like(in_order), logit(self.values)
        for (left, _, right), pull in zip(self._stretches(1), pulls, strict=True):
            rises = (log_odds[right] - log_odds[left, None]).clip(0)
            evidence[left, right] = _flush(in_order[left, right] * np.exp(-pull * rises))
        for span in range(2, len(self.offsets) - 1):
            for left, between, right in self._stretches(span):
                total = (evidence[left, between] * self.factors[between]) @ evidence[between, right]
                evidence[left, right] = _flush(total * self.priors[left, right])
        return evidence

    def _stretches(self, span: int) -> Iterator[tuple[slice, slice, slice]]:
        """For each two positions ``span`` apart: the nodes at left, between and at right."""
        at = self.offsets
        for i in range(len(at) - 1 - span):
            j = i + span
            yield slice(at[i], at[i + 1]), slice(at[i + 1], at[j]), slice(at[j], at[j + 1])

    def mean(self) -> Floats:
        """Each position's posterior mean, from the derivatives of the whole evidence."""
        evidence, factors = self.evidence, self.factors
        n_positions = len(self.offsets) - 1
        # The derivative in each stretch's sum over first picks, found from the widest inward.
        outer = np.zeros_like(evidence)
        outer[0, -1] = self.priors[0, -1]
        marginals = np.zeros(len(factors))
        for span in range(n_positions - 2, 0, -1):
            for left, _, right in self._stretches(span):
                later, earlier = slice(right.stop, None), slice(left.start)
                slope = (outer[left, later] @ evidence[right, later].T) * factors[right]
                slope += (evidence[earlier, left].T @ outer[earlier, right]) * factors[left, None]
                if span > 1:
                    outer[left, right] = _flush(slope * self.priors[left, right])
                else:
                    marginals[right] = (slope * evidence[left, right]).sum(axis=0)
        sums = np.bincount(self.positions, marginals * self.values)[1:-1]
        return np.maximum.accumulate(sums / np.bincount(self.positions, marginals)[1:-1])

    def sample(self, n_draws: int, rng: np.random.RandomState) -> Floats:
        """Independent draws of the sequence, of shape (draws, positions)."""
        nodes = np.empty((n_draws, len(self.offsets) - 1), dtype=np.intp)
        draws = np.arange(n_draws)
        lefts, rights = np.zeros_like(draws), np.full_like(draws, len(self.factors) - 1)
        from_left, to_right = self.evidence * self.factors, self.evidence.T.copy()
        while len(draws):
            picked, quantiles = np.empty_like(draws), rng.random_sample(len(draws))
            for rows in row_blocks(len(draws), len(self.factors)):
                odds = (from_left[lefts[rows]] * to_right[rights[rows]]).cumsum(axis=1)
                picked[rows] = (odds <= quantiles[rows, None] * odds[:, -1:]).sum(axis=1)
            nodes[draws, self.positions[picked]] = picked
            lefts, rights = np.append(lefts, picked), np.append(picked, rights)
            unfilled = self.positions[rights] - self.positions[lefts] > 1
            draws, lefts, rights = np.tile(draws, 2)[unfilled], lefts[unfilled], rights[unfilled]
        nodes = nodes[:, 1:-1]
        # One place within the cells for a whole draw keeps it in order.
        return self.lows[nodes] + rng.random_sample((n_draws, 1)) * self.widths[nodes]


def _flush(values: Floats) -> Floats:
    values[values < _NEGLIGIBLE] = 0.0
    return values


class BayesianIsotonicCurve(Curve, name="bayesian_isotonic_curve", version=1):
    curve: Lines  # the posterior mean
    # Each group's counts and the grid, from which the posterior is rebuilt for draws.
    positives: Floats
    weights: Floats
    n_scores: Floats
    grid: tuple[float, int]
    ends: Floats | None = None  # the least and greatest score; files of formats 1 and 2 have none

    def sample(self, n_draws: int, rng: np.random.RandomState) -> Lines:
        groups = Tally(self.curve.knots, self.positives, self.weights)
        draws = MonotonePosterior(groups, self.n_scores, *self.grid).sample(n_draws, rng)
        return self.curve.replace(heights=logit(inside_unit(draws)))

    def sample_sloped(self, n_draws: int, rng: np.random.RandomState) -> Map:
        drawn = self.sample(n_draws, rng)
        if self.ends is None:
            return drawn
        knots = np.r_[self.ends[0], drawn.knots, self.ends[1]]
        return sloped_lines(knots, drawn.heights, self.curve.heights)


@with_parameters
class BayesianIsotonicCalibrator(BinnedCalibrator):
    """The posterior mean over rising maps: isotonic regression without its over-confidence.

    The prior picks one of the distinct scores, draws its probability uniformly between the bounds,
    and does the same on each side. The posterior is integrated on a grid, so there is no chain to
    converge, and draws are independent. Between scores the map is straight in log-odds.

    Parameters
    ----------
    n_bins : int or "auto", default="auto"
        With more distinct scores than this, neighbours are grouped and share a value. Groups are
        smallest where the outcome is least certain. The cost is cubic in their number, which may be
        128 at most. ``"auto"`` is the cube root of n, kept between 24 and 64.
    {multiclass}
    {smoothing}
    {reading}
    {draws_seed}

    Attributes
    ----------
    n_bins_ : ndarray of shape (maps,)
        The number of groups in each map.

    Examples
    --------
    >>> from calib_bnn import BayesianIsotonicCalibrator
    >>> model = BayesianIsotonicCalibrator(smoothing=False).fit([0.2, 0.5, 0.8], [0, 1, 1])
    >>> model.predict_proba([0.2, 0.5, 0.8])[:, 1].round(2)
    array([0.32, 0.65, 0.83])
    """

    _rises = True

    n_bins: int | str = "auto"

    def _fit(self, data: CalibrationSet) -> Map:
        if not is_auto(self.n_bins) and check_count("n_bins", self.n_bins) > _GROUP_LIMIT:
            raise ValueError(
                f"n_bins must be at most {_GROUP_LIMIT}, since the cost is cubic in it; got "
                f"{self.n_bins}. For a finer map use IsotonicCalibrator."
            )
        fitted = self._fit_curves(data, self._fit_curve)
        self.n_bins_ = np.array([len(curve.weights) for curve in fitted.curves])
        return fitted

    def _fit_curve(self, problem: CurveProblem) -> BayesianIsotonicCurve:
        tally = problem.tally
        automatic = np.clip(np.cbrt(self.total_weight_), _LEAST_GROUPS, _MOST_GROUPS)
        n_bins = int(automatic if is_auto(self.n_bins) else self.n_bins)
        starts: Ints
        if len(tally.scores) <= n_bins:
            starts = np.arange(len(tally.scores))
        else:
            starts = tally.equal_mass_starts(informative_mass(tally, problem.prior), n_bins)
        groups = tally.pool(starts)
        n_scores = np.diff(starts, append=len(tally.scores)).astype(np.float64)
        grid = BAND_ERRORS, cells_per_band(len(starts))
        curve = centred_curve(tally, starts, MonotonePosterior(groups, n_scores, *grid).mean())
        ends = tally.scores[[0, -1]]
        return BayesianIsotonicCurve(curve, groups.positives, groups.weights, n_scores, grid, ends)
