"""The bootstrap of any figure of weighted rows, and the confidence intervals that it gives."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calib_bnn._core.draws import central_interval
from calib_bnn._evaluation.grouped import Inflation, degrees_of_freedom
from calib_bnn._evaluation.rates import normal_quantile
from calib_bnn._inputs.arrays import Floats, Ints, Seed
from calib_bnn._inputs.params import check_count, draw_seed
from calib_bnn._inputs.weights import are_counts


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


class Bootstrap(NamedTuple):
    """Resamples of some observations. With an integer seed, every ``run`` sees the same ones.

    ``interval`` and ``difference`` take what ``run`` returns. Their ``unseen`` is how far outcomes
    that no row had could move the figure, which no resample can show.
    """

    labels: NDArray[Any]  # each row's class index, or a label matrix
    weights: Floats
    groups: Ints | None
    level: float
    n_resamples: int
    random_state: Seed

    def run(self, statistic: Callable[[Floats], Any]) -> Floats:
        """A function of the rows' weights: first as they are, and then in each resample."""
        resamples = _bootstrap_weights(
            self.weights, self.groups, self.n_resamples, self.random_state
        )
        return np.array([statistic(self.weights), *map(statistic, resamples)])

    def interval(
        self, values: Floats, *, unseen: float = 0.0, noise_floor: float | None = None
    ) -> Interval:
        """Of one figure. ``noise_floor`` is the most that a calibrated model would show."""
        bias = _noise_bias(values[1:], values[0])
        (estimate, low, high), _ = self._interval(values, bias, unseen)
        if noise_floor is not None:
            # A bin of one row, or of no event, has noise that resampling does not see.
            low = min(low, estimate - noise_floor)
        return Interval(estimate, max(low, 0.0) if values.min() >= 0 else low, high)

    def difference(
        self, first: Floats, second: Floats, *, unseen: float = 0.0
    ) -> tuple[Interval, float]:
        """Of ``first - second`` on the same resamples, with the two-sided p-value for 0."""
        # Noise raises a small calibration error by more than a large one.
        bias = _noise_bias(first[1:], first[0]) - _noise_bias(second[1:], second[0])
        return self._interval(first - second, bias, unseen)

    def _interval(self, values: Floats, bias: float, unseen: float) -> tuple[Interval, float]:
        estimate = float(values[0])
        degrees = _bootstrap_degrees(self.labels, self.weights, self.groups)
        draws = _recentre(values[1:], estimate, degrees, self.level)
        lower = draws + min(unseen, 0.0) - max(bias, 0.0)
        upper = draws + max(unseen, 0.0) - min(bias, 0.0)
        low, high = central_interval(lower, self.level)[0], central_interval(upper, self.level)[1]
        n_beyond = min(np.count_nonzero(lower <= 0), np.count_nonzero(upper >= 0))
        pvalue = min(2 * (int(n_beyond) + 1) / (len(draws) + 1), 1.0)
        return Interval(estimate, float(low), float(high)), pvalue


def start_resampling(n_resamples: int, random_state: Seed) -> np.random.Generator:
    check_count("n_resamples", n_resamples, minimum=2)
    return np.random.default_rng(draw_seed(random_state))


def has_repeats(weights: Floats) -> bool:
    """Whether some row stands for several observations."""
    return weights.max() > 1 and are_counts(weights)


def _bootstrap_weights(
    weights: Floats, groups: Ints | None, n_resamples: int, random_state: Seed
) -> Iterator[Floats]:
    """The weights of the rows in each resample of the observations, drawn with replacement."""
    generator = start_resampling(n_resamples, random_state)
    is_counted = has_repeats(weights) and groups is None
    units = np.arange(len(weights)) if groups is None else groups
    present = np.unique(units[weights > 0])
    for _ in range(n_resamples):
        if is_counted:
            counts = np.zeros(len(weights))
            total = weights.sum()
            counts[present] = generator.multinomial(int(total), weights[present] / total)
            yield counts
        else:
            drawn = present[generator.integers(len(present), size=len(present))]
            yield weights * np.bincount(drawn, minlength=units.max() + 1)[units]


def _noise_bias(draws: Floats, estimate: float) -> float:
    """How far noise has raised an error such as the ECE. For a mean over the rows it is 0.

    A resample has the noise twice over, so a gap that is all noise grows by a factor of √2.
    """
    growth = draws.mean() - estimate - 3 * draws.std() / np.sqrt(len(draws))
    return max(float(growth), 0.0) / (2**0.5 - 1)


def _recentre(draws: Floats, estimate: float, degrees: float, level: float) -> Floats:
    """The draws around the estimate, stretched as Student's t is for these degrees of freedom."""
    z = normal_quantile(level)
    return (draws - np.median(draws)) * Inflation(1 + 1 / degrees, degrees).widen(z) / z + estimate


def _bootstrap_degrees(labels: NDArray[Any], weights: Floats, groups: Ints | None) -> float:
    """A few groups or heavy rows understate their own spread, as do the few that have events."""
    if labels.ndim == 1:
        is_rare = labels != np.bincount(labels, weights).argmax()
    else:  # Any label has its rarer outcome.
        is_rare = np.any(labels == (weights @ (labels == 1) <= weights @ (labels == 0)), axis=1)
    parts = [each for each in (weights, weights * is_rare) if each.any()]
    if groups is None and are_counts(weights):
        return max(float(parts[-1].sum()) - 1, 1.0)
    return min(degrees_of_freedom(each, groups) for each in parts)
