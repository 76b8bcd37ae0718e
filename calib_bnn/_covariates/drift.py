"""The posterior of a block of weights that moves with a date.

The block stays, takes a random walk, or wanders about its mean as an Ornstein-Uhlenbeck process
does. It may also jump, for good or for one day. Under a quadratic likelihood each of these cases is
Gaussian, so the average over them is exact. It is far from Gaussian itself, and is therefore kept
as sampled paths.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array, hstack
from scipy.special import softmax

from calib_bnn._core.draws import INTERVAL_DRAWS
from calib_bnn._covariates.effects import Days, Effects, Paths, Rounded, Smooth
from calib_bnn._inputs.arrays import Floats, Ints

_PIECES = 64
_RECENT_DAYS = 8  # An odd one among so many last days could be taken for a jump.
_YEAR = 365.0
# The days in which a departure fades, as a share of the history, and each one's prior probability.
_MEMORIES = {np.inf: 1 / 2, 1 / 8: 1 / 6, 1 / 32: 1 / 6, 1 / 128: 1 / 6}
# Deviations, in log-odds. The largest is also a sure jump's, and the limit of a far date's drift.
_SMALLEST, _LARGEST, _N_SIZES = 0.04, 2.5, 13
_JUMP_SIZES, _JUMP_CHANCE = np.array([0.25, 0.5, 1.0, 2.0]), 0.25
_DOUBT = 0.01  # the most that a sure jump leaves
# No history shows that nothing will move. A walk of this much in a history or a year is added.
_LEAST_DRIFT = 0.07


@dataclass
class Timeline:
    """A column of dates, between whose knots a path is linear."""

    column: int
    dates: Floats
    row_shares: Floats  # 0 for a missing date
    knots: Floats
    span: float
    is_rounded: bool

    def __post_init__(self) -> None:
        rows, count = np.flatnonzero(~np.isnan(self.dates)), len(self.knots)
        part, below = np.modf(np.interp(self.dates[rows], self.knots, np.arange(count)))
        places = np.append(below, below + (part > 0)).astype(int)
        entries = np.append(1 - part, part), (np.tile(rows, 2), places)
        self.design = csr_array(entries, shape=(len(self.dates), count))
        self.shares: Floats = self.row_shares @ self.design
        self.days, places = np.unique(_days(self.dates[rows]), return_inverse=True)
        entries = np.ones(len(rows)), (rows, places)
        self.by_day = csr_array(entries, shape=(len(self.dates), len(self.days)))
        self.by_knot_and_day = hstack([self.design, self.by_day], format="csr")

    @classmethod
    def of(cls, column: int, dates: Floats, shares: Floats) -> Self:
        known = ~np.isnan(dates)
        shares = known * shares / (known @ shares)
        # From the quartiles, which a placeholder such as 1900-01-01 does not move.
        middle = np.ptp(_quantiles(dates[known], shares[known], np.array([0.25, 0.75])))
        span = float(2 * middle or np.ptp(dates[known]) or _YEAR)
        if is_rounded := bool(np.spacing(np.float32(np.nanmax(abs(dates)))) * _PIECES**2 < span):
            dates = dates.astype(np.float32).astype(np.float64)
        knots = distinct = np.unique(dates[known])
        if len(distinct) > _PIECES + 1:
            # They close up towards the end, from which all later dates are predicted.
            levels = 1 - np.linspace(0, 1, _PIECES + 1) ** 2
            knots = np.union1d(knots[[0, -1]], _quantiles(dates[known], shares[known], levels))
            # A path can leave its course for any one of the last days.
            edges = np.flatnonzero(np.diff(_days(distinct)))[-_RECENT_DAYS:]
            knots = np.union1d(knots, distinct[[edges, edges + 1]])
        # A long gap, as before a mistyped year, is as unknown as the future.
        for gap in np.argsort(np.diff(distinct), kind="stable")[-2:]:
            start, stop = distinct[gap : gap + 2]
            if stop - start > span / 4:
                inside = start + np.ceil(span * 4.0 ** np.arange(-3, 3))
                knots = np.union1d(knots, [start, *inside[inside < stop], stop])
        return cls(column, dates, shares, knots, span, is_rounded)

    def finer_at(self, breaks: list[int]) -> Self:
        """With more knots about these, so that a jump can be as sudden as it was."""
        near = np.zeros(len(self.dates), bool)
        for knot in breaks:
            first, last = self.knots.take([knot - 2, knot + 1], mode="clip")
            near |= (first <= self.dates) & (self.dates <= last)
        more = _quantiles(self.dates[near], self.row_shares[near], np.linspace(0, 1, _PIECES // 2))
        return replace(self, knots=np.union1d(self.knots, more))

    def curvature(self, of_rows: Floats) -> Floats:
        """From (K, n) to (K, knots, knots)."""
        at = np.arange(len(self.knots))
        matrices = np.zeros((len(of_rows), len(at), len(at)))
        matrices[:, at, at] = of_rows @ self.design**2
        beside = of_rows @ (self.design[:, 1:] * self.design[:, :-1])
        matrices[:, at[1:], at[:-1]] = matrices[:, at[:-1], at[1:]] = beside
        return matrices

    def steps(self) -> Floats:
        """Columns that rise by 1 at each knot for good, and then on each recent day alone.

        The rows are the past, each knot and the future. The mean is left to the common curve.
        """
        lasting = np.pad(np.tri(len(self.knots)), [(1, 1), (0, 0)], mode="edge")
        passing = _days(self.knots)[:, None] == self.days[-_RECENT_DAYS:]
        steps = np.hstack([lasting, np.pad(passing, [(1, 1), (0, 0)])])
        return steps - self.shares @ steps[1:-1]

    def sizes(self) -> tuple[Floats, Floats]:
        """The root mean squares that a movement may have, and their prior probabilities."""
        # Small ones are likelier, and a short history leaves less time to move.
        sizes = np.geomspace(_SMALLEST * np.sqrt(min(1, self.span / _YEAR)), _LARGEST, _N_SIZES)
        return np.append(0, sizes), np.append(1, 1 / sizes / np.sum(1 / sizes)) / 2

    def gained(self, days: Floats, memory: float) -> Floats:
        """The variance that a movement of size 1 gains in so many days."""
        if np.isinf(memory):
            return 6 * days / self.span  # A walk's mean square is a sixth of its last variance.
        return -np.expm1(-2 * days / (memory * self.span))

    def kept(self, days: Floats, memory: float) -> Floats:
        return np.exp(-days / (memory * self.span))

    def root(self, memory: float) -> Floats:
        """From independent standard normals to a movement of size 1 at the knots."""
        gains = np.append(1, self.gained(np.diff(self.knots), memory))
        root = np.tril(self.kept(np.abs(self.knots[:, None] - self.knots), memory)) * np.sqrt(gains)
        return root - self.shares @ root

    def horizons(self) -> Floats:
        """Days beyond either end, which double up to about a century."""
        first, last = np.log2([min(1, self.span / _PIECES), max(100 * _YEAR, self.span)])
        is_daily = np.all(self.knots == np.rint(self.knots))
        return 2 ** np.arange(0 if is_daily else np.floor(first), last + 1)

    def effects(self, paths: Floats) -> Paths:
        """``paths`` has shape (draws, horizons + knots + horizons, size of a vector)."""
        horizons = self.horizons()
        knots = np.r_[self.knots[0] - horizons[::-1], self.knots, self.knots[-1] + horizons]
        knots, distinct = np.unique(knots, return_index=True)  # Rounding may join two.
        centre = 1 - np.cumsum(np.pad(self.shares, len(horizons)))[distinct[1:] - 1]
        term = Smooth(self.column, knots, centre, np.eye(len(centre)))
        rises = np.diff(paths[:, distinct], axis=1)
        mean, deviation = rises.mean(axis=0), rises.std(axis=0)
        noise = (rises - mean) / np.where(deviation > 0, deviation, 1)
        return Paths(
            Rounded(term) if self.is_rounded else term, mean, deviation, noise.astype(np.float32)
        )

    def daily_effects(self, mean: Floats, variance: Floats) -> Effects:
        return Effects(Rounded(Days(self.column, self.days)), mean, np.sqrt(variance))


def _days(dates: Floats) -> Floats:
    """An export in float32 puts a time near midnight on the same day."""
    return np.floor(dates.astype(np.float32)).astype(np.float64)


def _quantiles(dates: Floats, shares: Floats, levels: Floats) -> Floats:
    return np.quantile(dates, levels, weights=shares, method="inverted_cdf")


class _Cases:
    """Under one memory: every size of movement, with every jump or none."""

    def __init__(
        self,
        timeline: Timeline,
        memory: float,
        curvature: Floats,
        pull: Floats,
        free_share: float,
        odd_share: float,
    ) -> None:
        self.memory, self.steps = memory, timeline.steps()[1:-1]
        # On these axes the prior and the likelihood are both diagonal.
        root = timeline.root(memory)
        curvatures, self.rotation = np.linalg.eigh(root.T @ curvature @ root)
        self.axes = root @ self.rotation
        self.pulls = pull[:, None] @ self.axes  # (K, 1, axes)
        self.overlaps = self.axes.mT @ curvature @ self.steps  # (K, axes, knots)
        sizes, size_chances = timeline.sizes()
        self.variances = sizes**2
        ratios = self.variances[:, None] * curvatures[:, None].clip(0)
        self.spreads = self.variances[:, None] / (1 + ratios)  # (K, sizes, axes)
        evidence = np.sum(self.spreads * self.pulls**2 - free_share * np.log1p(ratios), axis=(0, 2))

        # What the movement leaves for a jump to explain: (K, sizes, jumps).
        self.places, variances, chances = _jumps(len(root), self.steps.shape[1], odd_share)
        left = (pull @ self.steps)[:, None] - (self.spreads * self.pulls) @ self.overlaps
        whole = np.sum(self.steps * (curvature @ self.steps), axis=1, keepdims=True)
        ratios = variances * (whole - self.spreads @ self.overlaps**2).clip(0)[..., self.places]
        self.jump_spreads = variances / (1 + ratios)
        self.jumps = self.jump_spreads * left[..., self.places]
        gains = self.jumps * left[..., self.places] - free_share * np.log1p(ratios)
        prior = _MEMORIES[memory] * np.outer(size_chances, chances)
        self.log_weights = np.log(prior) + (evidence[:, None] + gains.sum(axis=0)) / 2

    def total(self, weights: Floats) -> Floats:
        """The weighted sum of the cases' means: (knots, K)."""
        jumps = (self.jumps * weights) @ np.eye(self.steps.shape[1])[self.places]
        pulls = self.pulls * weights.sum(axis=1)[:, None] - jumps @ self.overlaps.mT
        moved = np.einsum("kfa,ka->fk", self.axes, np.sum(self.spreads * pulls, axis=1))
        return moved + self.steps @ jumps.sum(axis=1).T

    def pair(self, size: int, jump: int, rng: np.random.RandomState) -> tuple[Floats, Floats]:
        """Two antithetic draws of one case: the movement (2, knots, K) and the jump (2, K)."""
        spreads = self.spreads[:, size]
        noise = np.sqrt(self.jump_spreads[:, size, jump]) * rng.normal(size=len(spreads))
        height = self.jumps[:, size, jump] + _both_ways(noise)
        pulls = self.pulls[:, 0] - self.overlaps[..., self.places[jump]] * height[..., None]
        # Rounding decides the axes' signs, and this keeps it from deciding the draw.
        noise = np.einsum("kfa,kf->ka", self.rotation, rng.normal(size=spreads.shape))
        weights = spreads * pulls + _both_ways(np.sqrt(spreads) * noise)
        return np.einsum("kfa,dka->dfk", self.axes, weights), height


def _both_ways(noise: Floats) -> Floats:
    return np.array([noise, -noise])


def _jumps(n_knots: int, n_steps: int, odd_share: float) -> tuple[Ints, Floats, Floats]:
    """The steps, variances and prior odds of no jump, and then of each one."""
    places = np.repeat(np.arange(1, n_steps), len(_JUMP_SIZES))
    # A jump is as likely to pass as to last, until the history shows odd days.
    odds = _JUMP_CHANCE / (1 - _JUMP_CHANCE) / max(1, n_knots - 1) + odd_share * (places >= n_knots)
    variances = np.tile(_JUMP_SIZES**2, n_steps - 1)
    return np.append(0, places), np.append(0, variances), np.append(1, odds / len(_JUMP_SIZES))


class Drift:
    """``curvature`` (K, knots, knots) and ``pull`` (K, knots) give the likelihood about 0.

    A case has one jump, besides the steps ``breaks``, whose heights are integrated out.
    ``daily_variance`` is that of the days' own departures, which the likelihood allows for.
    """

    def __init__(
        self,
        timeline: Timeline,
        breaks: list[int],
        curvature: Floats,
        pull: Floats,
        free_share: float,
        daily_variance: float,
    ) -> None:
        self.timeline, self.steps, self.sure = timeline, timeline.steps(), breaks
        self.lasts = np.arange(self.steps.shape[1]) < len(timeline.knots)
        self.breaks = self.steps[1:-1, breaks]
        overlaps = self.breaks.T @ curvature
        covariance = np.linalg.inv(overlaps @ self.breaks + np.eye(len(breaks)) / _LARGEST**2)
        self.heights = np.einsum("kab,kb->ka", covariance, pull @ self.breaks)
        self.regression, self.root = covariance @ overlaps, np.linalg.cholesky(covariance)
        curvature = curvature - overlaps.mT @ self.regression
        pull = pull - np.einsum("kaf,ka->kf", overlaps, self.heights)
        # The days' variance may all come from a few odd ones.
        odd_share = daily_variance / np.mean(_JUMP_SIZES**2)
        odd_share += np.sum(~self.lasts[breaks]) / len(timeline.days)
        self.cases = [
            _Cases(timeline, one, curvature, pull, free_share, odd_share) for one in _MEMORIES
        ]
        self.weights = softmax([cases.log_weights for cases in self.cases])

    def sure_jump(self) -> int | None:
        """The likeliest step of a jump that is beyond doubt, as is whether it lasts."""
        chances = np.bincount(self.cases[0].places, self.weights.sum(axis=(0, 1)))
        step = int(chances[1:].argmax()) + 1
        alike = self.lasts == self.lasts[step]
        return step if chances[1:] @ alike[1:] > 1 - _DOUBT else None

    def mean(self) -> Floats:
        pairs = zip(self.cases, self.weights, strict=True)
        rest = np.sum([cases.total(weights) for cases, weights in pairs], axis=0)
        return rest + self.breaks @ self._heights_beside(rest)

    def paths(self, rng: np.random.RandomState) -> Floats:
        """Of shape (draws, horizons + knots + horizons, K)."""
        # Steps of the golden ratio spread any first few of the pairs evenly over the cases.
        levels = (rng.uniform() + np.arange(INTERVAL_DRAWS // 2) * (np.sqrt(5) - 1) / 2) % 1
        by_size = self.weights.transpose(1, 2, 0)
        chosen = np.unravel_index(np.searchsorted(by_size.cumsum(), levels), by_size.shape)
        picks = zip(*chosen, strict=True)
        return np.concatenate([self._pair(self.cases[i], size, at, rng) for size, at, i in picks])

    def _heights_beside(self, rest: Floats) -> Floats:
        return self.heights.T - np.einsum("kaf,...fk->...ak", self.regression, rest)

    def _pair(self, cases: _Cases, size: int, jump: int, rng: np.random.RandomState) -> Floats:
        moved, height = cases.pair(size, jump, rng)
        jumped = self.steps[:, (step := cases.places[jump]), None] * height[:, None]
        noise = np.einsum("kab,kb->ak", self.root, rng.normal(size=self.heights.shape))
        heights = self._heights_beside(moved + jumped[:, 1:-1]) + _both_ways(noise)
        jumped = jumped + self.steps[:, self.sure] @ heights

        # What has moved for more than a day may move as far again, and stay there.
        line, days = self.timeline, self.timeline.horizons()
        lasting = self.lasts[step] * height**2 + self.lasts[self.sure] @ heights**2
        squares = cases.variances[size] + np.mean(lasting)
        rate = (squares + _LEAST_DRIFT**2) / max(line.span, _YEAR)
        gained = cases.variances[size] * line.gained(days, cases.memory) + rate * days
        gained = -(_LARGEST**2) * np.expm1(-gained / _LARGEST**2)
        deviations = np.sqrt(np.diff(gained, prepend=0).clip(0))[:, None]
        kept = line.kept(days, cases.memory)[:, None]

        def beyond(end: int) -> Floats:
            walk = np.cumsum(deviations * rng.normal(size=(len(days), height.shape[1])), axis=0)
            return moved[:, [end]] * kept + jumped[:, [end]] + _both_ways(walk)

        return np.concatenate([beyond(0)[:, ::-1], moved + jumped[:, 1:-1], beyond(-1)], axis=1)
