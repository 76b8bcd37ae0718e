"""What the data choose: the prior precision of each group, and the parameters that L0 keeps."""

import numpy as np

from calib_bnn._inputs.arrays import Floats
from calib_bnn.scaling._newton import Newton, Penalty

# The rule of thumb for a group's variance counts as this many observed parameters.
_RULE_WEIGHT = 1.0
# The search starts below the rule, or a strong effect that needs large parameters could be missed.
_START_SHARE = 0.1
_MAX_ROUNDS = 20
_UPDATES_A_ROUND = 5
# The evidence is flat near its peak, so a precision within this factor is as good as any.
_SETTLED = np.log(1.2)


def maximise_evidence(newton: Newton, base: Penalty, rule: dict[str, float]) -> dict[str, float]:
    """The precision of a Gaussian prior on each group, by MacKay's fixed point.

    A group's variance is its sum of squares over the number of its parameters that the data
    determine. The updates use Newton's quadratic model, so they need no pass over the rows.
    """
    groups = [newton.loss.design.groups[name] for name in rule]
    expected = np.array(list(rule.values()))
    precisions = _START_SHARE * expected

    def with_precisions(values: Floats) -> Penalty:
        ridge = base.ridge.copy()
        for at, value in zip(groups, values, strict=True):
            ridge[at] = value
        return base._replace(ridge=ridge)

    for n_rounds in range(_MAX_ROUNDS):
        before = precisions
        for _ in range(_UPDATES_A_ROUND):
            penalty = with_precisions(precisions)
            inverse = newton.curvature.inverse(penalty.ridge, penalty.free)
            step = -inverse.solve(penalty.smooth_gradient(newton.point))
            departure = newton.point.theta + step - base.centre
            determined = np.maximum(1 - penalty.ridge * inverse.variances(), 0)
            counts = np.array([determined[at].sum() for at in groups]) + _RULE_WEIGHT
            squares = np.array([departure[at] @ departure[at] for at in groups])
            previous, precisions = precisions, counts / (squares + _RULE_WEIGHT / expected)
            if np.abs(np.log(precisions / previous)).max() < _SETTLED / 10:
                break
        if n_rounds and np.abs(np.log(precisions / before)).max() < _SETTLED:
            break
        newton.step(with_precisions(precisions))
    return dict(zip(rule, precisions.tolist(), strict=True))


def select_support(newton: Newton, base: Penalty, prices: Floats, max_iter: int) -> Penalty:
    """Lower the loss plus the price of each nonzero parameter, by thresholding and refitting.

    Each round switches the parameters that the quadratic model favours most. Their number doubles
    after a success and halves after a failure. The result is a local minimum.
    """
    penalty = base._replace(free=base.free & (prices == 0))
    newton.minimise(penalty, max_iter)
    n_switches = 1
    while n_switches:
        point, best = newton.point, newton.objective(penalty) + prices @ penalty.free
        curvature = newton.curvature.profiled(penalty.ridge, penalty.free)
        gains = np.where(
            penalty.free,
            prices - (point.theta - base.centre) ** 2 * curvature / 2,
            point.gradient**2 / curvature / 2 - prices,
        )
        candidates = np.flatnonzero((gains > 0) & (prices > 0) & base.free)
        switched = candidates[np.argsort(-gains[candidates])[:n_switches]]
        if not len(switched):
            break
        trial = penalty._replace(free=penalty.free.copy())
        trial.free[switched] ^= True
        newton.move_to(newton.loss.at(np.where(trial.free, point.theta, base.centre)))
        newton.minimise(trial, max_iter)
        if newton.objective(trial) + prices @ trial.free < best:
            penalty, n_switches = trial, 2 * len(switched)
        else:
            newton.move_to(point)
            n_switches = len(switched) // 2
    return penalty
