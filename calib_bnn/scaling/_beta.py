"""Beta calibration."""

from operator import itemgetter

import numpy as np

from calib_bnn._core import CalibrationSet, Traits, with_parameters
from calib_bnn._core.maps import Map, chain
from calib_bnn._core.reductions import EventLogOdds, choose_reduction
from calib_bnn._inference.logistic import LogisticLoss
from calib_bnn._inference.newton import variance_of
from calib_bnn._inputs.params import check_choice
from calib_bnn.scaling._linear import learn_units
from calib_bnn.scaling._logistic import BinaryFit, LogisticCalibrator, LogisticFit
from calib_bnn.scaling._sparsity import ElasticNet

# The solver works on the slope (a + b) / 2, which is free, and the asymmetry (a - b) / 2.
_VARIANTS = {
    "abm": ("slope", "asymmetry", "intercept"),
    "am": ("slope", "intercept"),
    "ab": ("slope", "asymmetry"),
}


@with_parameters
class BetaCalibrator(LogisticCalibrator):
    """``sigmoid(a ln p - b ln(1 - p) + c)`` with ``a, b >= 0`` (Kull et al. 2017).

    Unlike Platt scaling it can correct the two tails differently, and it is monotone.

    Parameters
    ----------
    variant : {"abm", "am", "ab"}, default="abm"
        ``"am"`` sets ``a = b``, and ``"ab"`` keeps ``p = 1/2`` where it is.
    {multiclass}
    penalty : {"l2", "l1", "elasticnet", "l0", "odir", "platt", None}, default="l2"
        How ``a - b`` and the log-odds at ``p = 1/2`` are shrunk to 0; see :doc:`/classical`.
    {penalised}

    Attributes
    ----------
    coef_ : ndarray of shape (maps, 2)
        ``a`` and ``b`` of each two-class map.
    intercept_ : ndarray of shape (maps,)
        ``c``.
    {binary_fitted}

    Examples
    --------
    >>> from calib_bnn import BetaCalibrator
    >>> proba, y = [0.1, 0.1, 0.5, 0.5, 0.9, 0.9], [0, 1, 0, 1, 0, 1]
    >>> model = BetaCalibrator(penalty=None, smoothing=False)
    >>> model.fit(proba, y, sample_weight=[9, 1, 7, 3, 4, 6]).predict_proba([0.5])
    array([[0.7, 0.3]])
    """

    variant: str = "abm"
    multiclass: str = "ovr"

    def _traits(self) -> Traits:
        if self.variant == "ab":
            return Traits(rises=True, is_centred=True, is_classwise=super()._traits().is_classwise)
        # The family is one of probabilities, so those are left as they are.
        return super()._traits()._replace(rises=True, is_centred=self._reads_margins())

    def _fit(self, data: CalibrationSet) -> Map:
        check_choice("variant", self.variant, _VARIANTS)
        fit, units = _MonotoneFit(self), learn_units(data)
        needs_scale = self.smoothing and self._reader.input_type == "logits"
        reduction = choose_reduction(data, self.multiclass, needs_scale)
        self.reduction_ = reduction.kind
        # The map is one of probabilities, so a margin needs its scale too.
        scale = units.scale if needs_scale and reduction.kind == "binary" else reduction.scale
        reduction = reduction.replace(
            scores=chain(units.floor, EventLogOdds(reduction.kind, scale))
        )
        fitted, (slope, asymmetry, at_half) = fit.run(
            data, reduction, _VARIANTS[self.variant], 1.0 if needs_scale else units.scale
        )
        self.coef_ = np.column_stack([slope + asymmetry, slope - asymmetry])
        self.intercept_ = at_half + np.log(4) * asymmetry
        self.temperature_, self.alpha_, self.n_iter_ = 1 / scale, fit.alpha, fit.n_iter
        return fitted


class _MonotoneFit(LogisticFit):
    def _constrain(self, loss: LogisticLoss, fit: BinaryFit) -> BinaryFit:
        """The loss is convex, so if its minimum breaks a bound, the best map lies on a bound."""
        if _is_monotone(fit):
            return fit
        # The (slope, asymmetry) directions of a = b = 0, of a = 0 and of b = 0.
        edges = [(0, 0), (1, -1), (1, 1)] if "asymmetry" in self.names else [(0, 0)]
        candidates = [self._fit_along(loss, fit, edge) for edge in edges]
        return min((pair for pair in candidates if _is_monotone(pair[1])), key=itemgetter(0))[1]

    def _fit_along(
        self, loss: LogisticLoss, fit: BinaryFit, edge: tuple[int, int]
    ) -> tuple[float, BinaryFit]:
        """The best map on one bound, after its penalised loss."""
        names = self.names
        along = dict(zip(("slope", "asymmetry"), edge, strict=True))
        directions = np.array([[along.get(name, 0), name == "intercept"] for name in names], float)
        uses = np.abs(directions)
        ridge = fit.prior.precision @ uses
        pull = (fit.prior.precision * fit.prior.centre) @ directions
        prior = ElasticNet(
            centre=np.divide(pull, ridge, out=np.zeros(2), where=ridge > 0),
            variance=variance_of(ridge),
            lasso=fit.prior.lasso @ uses,
            free=uses.any(axis=0) & (~fit.prior.free @ uses == 0),
        )
        newton = self.solver(loss.replace(design=loss.design @ directions), np.zeros(2))
        self.minimise(newton, prior)
        value = newton.point.value + fit.prior.penalty(directions @ newton.point.theta)
        return value, BinaryFit(newton.point, prior, fit.basis @ directions)


def _is_monotone(fit: BinaryFit) -> bool:
    slope, asymmetry, _ = fit.weights
    return bool(slope >= abs(asymmetry))
