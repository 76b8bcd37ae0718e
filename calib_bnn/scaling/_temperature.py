"""Temperature scaling."""

from calib_bnn._core import CalibrationSet, Traits, with_parameters
from calib_bnn._core.draws import INTERVAL_DRAWS, PosteriorCalibrator, ScalePosterior
from calib_bnn._core.maps import Map, MeanOfDraws, Scale, Softmax, chain
from calib_bnn._core.temperature import fit_temperature
from calib_bnn._inputs.params import check_count
from calib_bnn._records.record import transform
from calib_bnn.scaling._laplace import has_laplace_posterior, posterior_seed


@with_parameters
class TemperatureScaling(PosteriorCalibrator):
    """Divide the logits by one positive number: ``softmax(z / T)`` (Guo et al. 2017).

    It needs few rows, and never changes the predicted class.

    Parameters
    ----------
    posterior : {None, "laplace"}, default=None
        ``"laplace"`` fits a Gaussian posterior on ``1 / T``, cut off at 0. ``predict_proba`` then
        averages over it, and ``sample_proba``, ``predict_interval`` and ``predict_uncertainty``
        become available.
    max_iter : int, default=100
        The most Newton steps.
    smoothing : bool, default=True
        Keep the temperature positive when every row is right, and mix the output with the uniform
        distribution by ``1 / (n + 1)``. ``False`` gives the plain maximum-likelihood fit.
    {reading}
    random_state : int, RandomState or None, default=None
        Fixes the posterior draws. The fit itself is not random.

    Attributes
    ----------
    temperature_ : float
        Above 1 where the scores were overconfident.
    n_iter_ : int
        The Newton steps taken.

    Examples
    --------
    A margin of 3 that is right 80 times in 100 needs ``3 / T = log(80 / 20)``:

    >>> from calib_bnn import TemperatureScaling
    >>> model = TemperatureScaling(smoothing=False)
    >>> model = model.fit([3.0, 3.0], [1, 0], sample_weight=[80, 20])
    >>> round(model.temperature_, 3)
    2.164
    """

    _has_posterior = has_laplace_posterior

    posterior: str | None = None
    max_iter: int = 100

    def _traits(self) -> Traits:
        return Traits(rises=True, is_centred=True)

    def _fit(self, data: CalibrationSet) -> Map:
        seed, max_iter = posterior_seed(self), check_count("max_iter", self.max_iter)
        best = fit_temperature(data, smoothing=self.smoothing, max_iter=max_iter)
        scale = best.inverse_temperature
        self.temperature_, self.n_iter_ = float(1 / scale), max(best.n_iter, 1)
        if seed is None:
            return chain(Scale(scale), Softmax())
        return MeanOfDraws(chain(ScalePosterior.of(best, seed), Softmax()), INTERVAL_DRAWS)

    def _current_map(self, *, on_host: bool = False) -> Map:
        scale = 1 / self.temperature_  # Users may set it.
        fitted = transform(self._fitted_map, ScalePosterior, lambda old: old.replace(mode=scale))
        return self._smoothed(transform(fitted, Scale, lambda _: Scale(scale)))
