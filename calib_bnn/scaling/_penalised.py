"""The parameters that the penalised maps share, and the penalty that they and the data lead to."""

import warnings
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from calib_bnn._core import PosteriorCalibrator, with_parameters
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.params import check_choice, check_count, check_number, is_auto
from calib_bnn.exceptions import NoEffectWarning
from calib_bnn.scaling._laplace import has_laplace_posterior, posterior_seed
from calib_bnn.scaling._newton import Newton, Penalty

# The rule of thumb for a group's variance counts as this many observed parameters.
_RULE_WEIGHT = 1.0
# The search starts below the rule, or a strong effect that needs large parameters could be missed.
_START_SHARE = 0.1
_MAX_ROUNDS = 20
_UPDATES_A_ROUND = 5
# The evidence is flat near its peak, so a precision within this factor is as good as any.
_SETTLED = np.log(1.2)
Strength: TypeAlias = str | float | Mapping[str, float]

PENALTIES = (None, "none", "l2", "l1", "elasticnet", "l0", "odir")
EXACT_TOLERANCE = 1e-11
# With smoothing, this precision keeps what neither data nor penalty determine at its start.
_VAGUE = 1e-4
# A mean loss this low means that the rows are separated.
_SEPARATED = 1e-7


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


class Group(NamedTuple):
    """How a map penalises one kind of parameter."""

    weight: float  # what alpha is multiplied by, on the mean log loss
    precision: float  # a rule of thumb for its Gaussian prior


@with_parameters
class PenalisedCalibrator(PosteriorCalibrator):
    """A map that is linear in its parameters, and is shrunk towards temperature scaling."""

    _has_posterior = has_laplace_posterior

    penalty: str | None = "l2"
    alpha: Strength = "auto"
    l1_ratio: float = 0.5
    posterior: str | None = None
    max_iter: int = 100
    tol: float | str = "auto"


class PenalisedFit:
    """One fit under a calibrator's parameters: it checks them, sets the penalty and minimises."""

    def __init__(self, given: PenalisedCalibrator, choices: tuple[str | None, ...] = ()) -> None:
        check_choice("penalty", given.penalty, (*PENALTIES, *choices))
        check_number("l1_ratio", given.l1_ratio, 0, 1)
        check_count("max_iter", given.max_iter)
        if not is_auto(given.tol):
            check_number("tol", given.tol, strict=True)
        if isinstance(given.alpha, Mapping):
            for name, value in given.alpha.items():
                check_number(f"alpha[{name!r}]", value)
        elif not is_auto(given.alpha):
            check_number("alpha, unless it is 'auto' or a dict,", given.alpha)
        self.is_penalised = given.penalty not in (None, "none", "platt")
        if not self.is_penalised and given.alpha and not is_auto(given.alpha):
            warnings.warn(
                f"alpha={given.alpha!r} has no effect with penalty={given.penalty!r}. "
                "Choose a penalty such as 'l2', or leave alpha at 'auto'.",
                NoEffectWarning,
                stacklevel=4,
            )
        self.given, self.n_rows, self.seed = given, given.total_weight_, posterior_seed(given)
        # The share of each target that goes to the nearest wrong class, as for a temperature.
        self.doubt = 0.5 / (self.n_rows + 1) if given.smoothing else 0.0

    def tolerance(self, automatic: float = EXACT_TOLERANCE) -> float:
        return automatic if is_auto(self.given.tol) else float(self.given.tol)

    def _lasso_share(self) -> float:
        shares = {"l1": 1.0, "elasticnet": float(self.given.l1_ratio)}
        return shares.get(str(self.given.penalty), 0.0)

    def choose_penalty(
        self, newton: Newton, groups: dict[str, Group]
    ) -> tuple[Penalty, dict[str, float]]:
        """The penalty on the summed loss, centred where ``newton`` starts, and its strengths."""
        centre = newton.point.theta
        ridge = np.full(len(centre), _VAGUE if self.given.smoothing else 0.0)
        base = Penalty(centre, ridge, np.zeros(len(centre)), np.ones(len(centre), dtype=bool))
        if not (self.is_penalised and groups):
            return base, {}
        if is_auto(self.given.alpha):
            alphas = self._automatic_strengths(newton, base, groups)
        else:
            alphas = self._given_strengths(list(groups))
        prices = np.zeros(len(centre))
        for name, alpha in alphas.items():
            at = newton.loss.design.groups[name]
            prices[at] = alpha * groups[name].weight * self.n_rows
        if self.given.penalty == "l0":
            return select_support(newton, base, prices, self.given.max_iter), alphas
        share = self._lasso_share()
        return base._replace(ridge=ridge + 2 * (1 - share) * prices, lasso=share * prices), alphas

    def _given_strengths(self, names: list[str]) -> dict[str, float]:
        alpha = self.given.alpha
        if not isinstance(alpha, Mapping):
            return dict.fromkeys(names, float(alpha))
        if set(alpha) != set(names):
            raise ValueError(
                f"alpha has the keys {list(alpha)}, but with penalty={self.given.penalty!r} this "
                f"map penalises {names}. Give a strength for each, or one number for all."
            )
        return {name: float(alpha[name]) for name in names}

    def _automatic_strengths(
        self, newton: Newton, base: Penalty, groups: dict[str, Group]
    ) -> dict[str, float]:
        if self.given.penalty == "l0":
            # The stricter of BIC and the risk inflation criterion.
            price = max(np.log1p(self.n_rows) / 2, np.log(len(base.centre)))
            prices = dict.fromkeys(groups, price)
        else:
            rule = {name: group.precision for name, group in groups.items()}
            share, prices = self._lasso_share(), {}
            for name, precision in maximise_evidence(newton, base, rule).items():
                # One deviation costs 1/2 under a Gaussian prior, and √2 under a Laplace prior.
                cost = share * np.sqrt(2) + (1 - share) / 2
                prices[name] = cost / (share * precision**-0.5 + (1 - share) / precision)
        return {
            name: float(price / (groups[name].weight * self.n_rows))
            for name, price in prices.items()
        }

    def minimise(self, newton: Newton, penalty: Penalty) -> None:
        reason, max_iter = None, self.given.max_iter
        if not newton.minimise(penalty, max_iter):
            reason = f"it reached max_iter={max_iter}. Raise max_iter or tol, or the penalty"
        elif not self.given.smoothing and newton.point.value < _SEPARATED * self.n_rows:
            reason = "the rows are separated, so no finite map is best. Keep smoothing=True"
        if reason:
            message = f"{type(self.given).__name__} did not converge: {reason}."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
