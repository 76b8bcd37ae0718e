"""Platt scaling."""

from typing import Self

from calib_bnn._core import CalibrationSet, Traits, with_parameters
from calib_bnn._core.maps import Map, chain
from calib_bnn._core.reductions import choose_reduction
from calib_bnn._inputs.arrays import Array, Namespace
from calib_bnn._inputs.params import check_choice
from calib_bnn.scaling._linear import learn_units
from calib_bnn.scaling._logistic import LogisticCalibrator, LogisticFit


class RawScores(Map, name="raw_scores", version=1):
    """Each event's score as it was given. Only probabilities have a ``least_probability``."""

    kind: str
    least_probability: float | None

    def apply(self, xp: Namespace, logits: Array) -> Array:
        scores = logits
        if self.least_probability is not None:
            # Undo the reader's floor on zeros, which only a logarithm needs.
            proba = xp.exp(logits)
            scores = xp.minimum(proba, 2 * proba - self.least_probability)
        if self.kind == "top_label":
            return xp.max(scores, axis=1, keepdims=True)
        return scores if self.kind == "ovr" else scores[:, 1:]


@with_parameters
class PlattScaling(LogisticCalibrator):
    """Logistic regression on one score: ``sigmoid(w s + b)`` (Platt 1999).

    ``PlattScaling(feature="raw", smoothing=False)`` is scikit-learn's sigmoid calibration.

    Parameters
    ----------
    feature : {"logit", "raw"}, default="logit"
        What ``s`` is. ``"logit"`` takes the log-odds of the class, so that the identity is one of
        the maps. ``"raw"`` takes the class's score as given, be it a probability or a margin. For
        two-class margins they are the same.
    {multiclass}
    penalty : {"platt", "l2", "l1", "elasticnet", "l0", "odir", None}, default="platt"
        ``"platt"`` fits the targets ``(n₊ + 1) / (n₊ + 2)`` and ``1 / (n₋ + 2)`` in place of 1
        and 0. The other penalties shrink ``b``; see :doc:`/classical`.
    {penalised}

    Attributes
    ----------
    coef_, intercept_ : ndarray of shape (maps,)
        ``w`` and ``b`` of each two-class map.
    {binary_fitted}

    Examples
    --------
    >>> from calib_bnn import PlattScaling
    >>> model = PlattScaling(smoothing=False).fit([-2.0, -2.0, 5.0], ["no", "no", "yes"])
    >>> model.predict_proba([-2.0, 5.0]).round(2)
    array([[0.75, 0.25],
           [0.33, 0.67]])
    """

    feature: str = "logit"
    multiclass: str = "ovr"
    penalty: str | None = "platt"

    def _traits(self) -> Traits:
        # Only a penalty gives the intercept a centre.
        is_centred = self._reads_margins() and self.penalty not in (None, "none", "platt")
        return super()._traits()._replace(is_centred=is_centred)

    def _finish_fit(self, fitted: Map, data: CalibrationSet) -> Self:
        slope, offsets = self.score_line_
        self.intercept_ = self.intercept_ + self.coef_ * (offsets[1] - offsets[0])
        self.coef_ = self.coef_ * slope
        return super()._finish_fit(fitted, data)

    def _fit(self, data: CalibrationSet) -> Map:
        check_choice("feature", self.feature, ("logit", "raw"))
        fit, units, is_logit = (
            LogisticFit(self),
            learn_units(data),
            self._reader.input_type == "logits",
        )
        needs_scale = self.smoothing and is_logit
        reduction = choose_reduction(data, self.multiclass, needs_scale)
        kind = self.reduction_ = reduction.kind
        scores: Map = chain(units.floor, reduction.scores)
        slope = 1.0 if needs_scale and kind != "binary" else units.scale
        self.temperature_ = 1 / reduction.scale
        if self.feature == "raw" and not (is_logit and kind == "binary"):
            slope, self.temperature_ = 0.0, 1.0
            if is_logit:
                scores = chain(units.floor, RawScores(kind, None))
            else:
                scores = RawScores(kind, self._reader.least_probability)
        fitted, weights = fit.run(
            data, reduction.replace(scores=scores), ("slope", "intercept"), slope
        )
        self.coef_, _, self.intercept_ = weights
        self.alpha_, self.n_iter_ = fit.alpha, fit.n_iter
        return fitted
