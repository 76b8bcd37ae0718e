"""Each day's own departure from a drifting block, which says nothing about the next day.

The departures are independent Gaussians. They are integrated out of the likelihood that the drift
sees, so that a busy day does not count for more than one day can show.
"""

import numpy as np
from scipy.special import softmax

from calib_bnn._covariates.drift import Drift, Timeline
from calib_bnn._inputs.arrays import Floats


class DatedPosterior:
    """``residuals`` and ``curvatures`` (K, n) are the rows' under the weights ``present``.

    Those, like ``mean``, have a row for each knot and then for each day.
    """

    def __init__(
        self,
        line: Timeline,
        breaks: list[int],
        present: Floats,
        residuals: Floats,
        curvatures: Floats,
        free_share: float,
    ) -> None:
        pulls = residuals + curvatures * (line.by_knot_and_day @ present).T

        def left_by(path: Floats) -> Floats:
            return (pulls - curvatures * (line.design @ path).T) @ line.by_day

        of_days, left = curvatures @ line.by_day, left_by(present[: len(line.knots)])
        self.variance = _deviation(line, of_days, left, free_share) ** 2
        self.spreads = self.variance / (1 + self.variance * of_days)  # (K, days)

        curvature = line.curvature(curvatures)
        for matrix, of_rows, spreads in zip(curvature, curvatures, self.spreads, strict=True):
            overlaps = line.by_day.T @ (line.design * of_rows[:, None]).tocsr()
            matrix -= (overlaps.T @ (overlaps * spreads[:, None])).toarray()
        alone = line.by_day @ (self.spreads * (pulls @ line.by_day)).T
        pull = (pulls - curvatures * alone.T) @ line.design
        self.drift = Drift(line, breaks, curvature, pull, free_share, self.variance)
        path = self.drift.mean()
        self.days = self.spreads * left_by(path)
        self.mean = np.vstack([path, self.days.T])

    def departures(self) -> Floats:
        """The means and the variances (days + 2, K), with a missing date and a new day last."""
        means = np.pad(self.days.T, [(0, 2), (0, 0)])
        variances = np.pad(self.spreads.T, [(0, 2), (0, 0)], constant_values=self.variance)
        return np.array([means, variances])


def _deviation(line: Timeline, curvatures: Floats, pulls: Floats, free_share: float) -> float:
    """The posterior mean of the departures' deviation.

    It is read from the changes between neighbours, where a drift that is yet to be found cancels.
    """
    before, after = curvatures[:, :-1], curvatures[:, 1:]
    total = before + after + 1e-12
    curvature, pull = (
        before * after / total,
        (pulls[:, 1:] * before - pulls[:, :-1] * after) / total,
    )
    sizes, chances = line.sizes()
    variances = 2 * sizes[:, None, None] ** 2
    ratios = variances * curvature
    evidence = (
        np.sum(variances * pull**2 / (1 + ratios) - free_share * np.log1p(ratios), (1, 2)) / 2
    )
    return float(sizes @ softmax(np.log(chances) + evidence / 2))  # A day is in two changes.
