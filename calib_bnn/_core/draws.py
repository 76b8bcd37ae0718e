"""What every calibrator with a posterior offers: draws, intervals and uncertainty."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import entr, ndtr, ndtri
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from calib_bnn._core.estimator import Calibrator
from calib_bnn._core.maps import Map, Posterior, Scale
from calib_bnn._core.temperature import TemperatureFit
from calib_bnn._inputs.arrays import Floats, Seed
from calib_bnn._inputs.params import check_count, check_number
from calib_bnn._records.state import with_parameters

# Enough to put ten draws beyond each end of a 90% interval.
INTERVAL_DRAWS = 200


class Uncertainty(NamedTuple):
    """Entropies in nats, one for each row: ``total = aleatoric + epistemic``."""

    total: Floats  #: The entropy of the mean prediction.
    #: The mean entropy of the draws: noise that more calibration rows would not remove.
    aleatoric: Floats
    #: The mutual information between the label and the map: what more rows would remove.
    epistemic: Floats


def draw_stream(seed: int, *indices: int) -> np.random.RandomState:
    """The noise of one draw. NumPy has frozen this generator, so saved models keep their draws."""
    return np.random.RandomState([seed, *indices])


def antithetic_noise(n_draws: int, shape: tuple[int, ...], seed: int) -> Floats:
    noise = draw_stream(seed).standard_normal(((n_draws + 1) // 2, 1, *shape))
    return np.concatenate([noise, -noise], axis=1).reshape(-1, *shape)[:n_draws]


class ScalePosterior(Posterior, name="scale_posterior", version=1):
    """A Gaussian on the inverse temperature, cut off at 0."""

    mode: float
    deviation: float
    seed: int

    @classmethod
    def of(cls, fit: TemperatureFit, seed: int) -> Self:
        # Tied scores say nothing about the scale, so it is then as uncertain as it is large.
        scale = fit.inverse_temperature
        return cls(scale, fit.curvature**-0.5 if fit.curvature > 0 else scale, seed)

    def draws(self, n_draws: int) -> Map:
        # One draw from each of n equally likely slices: far less noise than independent draws.
        rng = draw_stream(self.seed)
        levels = (rng.permutation(n_draws) + rng.uniform(size=n_draws)) / n_draws
        scales = self.mode - self.deviation * ndtri(levels * ndtr(self.mode / self.deviation))
        return Scale(scales[:, None, None])


def split_uncertainty(draws: Floats) -> Uncertainty:
    total = entr(draws.mean(axis=0)).sum(axis=-1)
    aleatoric = np.minimum(entr(draws).sum(axis=-1).mean(axis=0), total)
    return Uncertainty(total, aleatoric, total - aleatoric)


def central_interval(draws: Floats, level: float) -> Floats:
    """The lower and upper ends, stacked along the first axis."""
    tail = (1 - check_number("level", level, 0, 1, strict=True)) / 2
    return np.quantile(draws, [tail, 1 - tail], axis=0)


def _offers_draws(calibrator: "PosteriorCalibrator") -> bool:
    return calibrator._has_posterior()


@with_parameters
class PosteriorCalibrator(Calibrator):
    """A calibrator whose map gives ``draws``, from a seed that was fixed in ``fit``."""

    random_state: Seed = None

    def _has_posterior(self) -> bool:
        """Override this where a parameter turns the posterior on."""
        return True

    @available_if(_offers_draws)
    def sample_proba(self, X: ArrayLike, n_draws: int | None = None) -> Floats:
        """Probabilities under maps drawn from the posterior, of shape (draws, n, K).

        The draws are fixed by ``fit``: every call and every row sees the same maps.
        """
        scores, n_draws = self._start_sampling(X, n_draws)
        draws = np.empty((n_draws, len(scores), len(self.classes_)))
        for rows, block in self._draw_blocks(scores, n_draws):
            draws[:, rows] = block
        return draws

    @available_if(_offers_draws)
    def predict_interval(
        self, X: ArrayLike, level: float = 0.9, n_draws: int = INTERVAL_DRAWS
    ) -> tuple[Floats, Floats]:
        """A central credible interval for each probability: ``(lower, upper)``, each (n, K)."""
        scores, n_draws = self._start_sampling(X, n_draws)
        ends = np.empty((2, len(scores), len(self.classes_)))
        for rows, block in self._draw_blocks(scores, n_draws):
            ends[:, rows] = central_interval(block, level)
        return ends[0], ends[1]

    @available_if(_offers_draws)
    def predict_uncertainty(self, X: ArrayLike, n_draws: int | None = None) -> Uncertainty:
        """Each row's entropy in nats, with the fields ``total``, ``aleatoric``, ``epistemic``."""
        scores, n_draws = self._start_sampling(X, n_draws)
        parts = np.empty((3, len(scores)))
        for rows, block in self._draw_blocks(scores, n_draws):
            parts[:, rows] = split_uncertainty(block)
        return Uncertainty(*parts)

    def _start_sampling(self, X: ArrayLike, n_draws: int | None) -> tuple[NDArray[Any], int]:
        check_is_fitted(self)
        if n_draws is None:
            n_draws = self._current_map().averaged_draws() or INTERVAL_DRAWS
        return self._read_scores(X, reset=False), check_count("n_draws", n_draws)
