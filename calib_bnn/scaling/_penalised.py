"""The parameters that the penalised maps share, and the penalty that they and the data lead to."""

import warnings
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from calib_bnn._core import PosteriorCalibrator, with_parameters
from calib_bnn._inference.laplace import EmpiricalBayes, Group, group_variances
from calib_bnn._inference.newton import Loss, Newton, variance_of
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.params import check_choice, check_count, check_number, is_auto
from calib_bnn.exceptions import NoEffectWarning
from calib_bnn.scaling._laplace import has_laplace_posterior, posterior_seed
from calib_bnn.scaling._sparsity import ElasticNet, select_support

# The search starts at this share of a rule's precision, or it could miss a strong effect.
_START_SHARE = 0.1
Strength: TypeAlias = str | float | Mapping[str, float]

PENALTIES = (None, "none", "l2", "l1", "elasticnet", "l0", "odir")
EXACT_TOLERANCE = 1e-11
# With smoothing, this precision keeps what neither data nor penalty determine at its start.
_VAGUE = 1e-4
# A mean loss this low means that the rows are separated.
_SEPARATED = 1e-7


class Penalised(NamedTuple):
    """How a map penalises one kind of parameter."""

    at: Ints
    weight: float  # what alpha is multiplied by, on the mean log loss
    variance: float  # a rule of thumb for its Gaussian prior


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
        self.smoothing_share = 0.5 / (self.n_rows + 1) if given.smoothing else 0.0

    def solver(self, loss: Loss, start: Floats, automatic_tol: float = EXACT_TOLERANCE) -> Newton:
        tol = automatic_tol if is_auto(self.given.tol) else float(self.given.tol)
        return Newton(loss, start, atol=tol * self.n_rows)

    def _lasso_share(self) -> float:
        shares = {"l1": 1.0, "elasticnet": float(self.given.l1_ratio)}
        return shares.get(str(self.given.penalty), 0.0)

    def choose_penalty(
        self, newton: Newton, groups: dict[str, Penalised]
    ) -> tuple[ElasticNet, dict[str, float]]:
        """The penalty on the summed loss, centred where ``newton`` starts, and its strengths."""
        centre = newton.point.theta
        ridge = np.full(len(centre), _VAGUE if self.given.smoothing else 0.0)
        base = ElasticNet(
            centre, variance_of(ridge), np.ones(len(centre), dtype=bool), np.zeros(len(centre))
        )
        if not (self.is_penalised and groups):
            return base, {}
        if is_auto(self.given.alpha):
            alphas = self._automatic_strengths(newton, base, groups)
        else:
            alphas = self._given_strengths(list(groups))
        prices = np.zeros(len(centre))
        for name, alpha in alphas.items():
            prices[groups[name].at] = alpha * groups[name].weight * self.n_rows
        if self.given.penalty == "l0":
            return select_support(newton, base, prices, self.given.max_iter), alphas
        share = self._lasso_share()
        ridge += 2 * (1 - share) * prices
        return base.replace(variance=variance_of(ridge), lasso=share * prices), alphas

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
        self, newton: Newton, base: ElasticNet, groups: dict[str, Penalised]
    ) -> dict[str, float]:
        if self.given.penalty == "l0":
            # The stricter of BIC and the risk inflation criterion.
            price = max(np.log1p(self.n_rows) / 2, np.log(len(base.centre)))
            prices = dict.fromkeys(groups, price)
        else:
            share, prices = self._lasso_share(), {}
            for name, precision in _best_precisions(newton, base, groups).items():
                # One deviation costs 1/2 under a Gaussian prior, and √2 under a Laplace prior.
                cost = share * np.sqrt(2) + (1 - share) / 2
                prices[name] = cost / (share * precision**-0.5 + (1 - share) / precision)
        return {
            name: float(price / (groups[name].weight * self.n_rows))
            for name, price in prices.items()
        }

    def minimise(self, newton: Newton, penalty: ElasticNet) -> None:
        reason, max_iter = None, self.given.max_iter
        if not newton.minimise(penalty, max_iter):
            reason = f"it reached max_iter={max_iter}. Raise max_iter or tol, or the penalty"
        elif not self.given.smoothing and newton.point.value < _SEPARATED * self.n_rows:
            reason = "the rows are separated, so no finite map is best. Keep smoothing=True"
        if reason:
            message = f"{type(self.given).__name__} did not converge: {reason}."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)


def _best_precisions(
    newton: Newton, base: ElasticNet, kinds: dict[str, Penalised]
) -> dict[str, float]:
    """Of a Gaussian prior on each kind of parameter, by the evidence."""
    groups = [Group(len(kind.at), kind.variance) for kind in kinds.values()]
    at, start = np.concatenate([kind.at for kind in kinds.values()]), base.variance.copy()
    start[at] = group_variances(groups) / _START_SHARE
    best = EmpiricalBayes(groups, at).maximise_evidence(newton, base.replace(variance=start))
    return {name: float(1 / best.variance[kind.at[0]]) for name, kind in kinds.items()}
