"""Platt scaling."""

import numpy as np
from numpy.typing import ArrayLike

from calib_bnn._core.estimator import CalibrationSet
from calib_bnn._inputs.params import check_choice
from calib_bnn._inputs.types import Floats, Seed
from calib_bnn.scaling._binary import BinaryScaling
from calib_bnn.scaling._parameter_docs import with_shared_parameters
from calib_bnn.scaling._penalised import Strength


@with_shared_parameters
class PlattScaling(BinaryScaling):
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
        and 0. The other penalties shrink ``b``; see :doc:`/parametric`.
    {shared}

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

    def __init__(
        self,
        *,
        feature: str = "logit",
        multiclass: str = "ovr",
        penalty: str | None = "platt",
        alpha: Strength = "auto",
        l1_ratio: float = 0.5,
        posterior: str | None = None,
        max_iter: int = 100,
        tol: float | str = "auto",
        smoothing: bool = True,
        input_type: str = "auto",
        classes: ArrayLike | None = None,
        random_state: Seed = None,
    ) -> None:
        super().__init__(
            penalty=penalty,
            alpha=alpha,
            l1_ratio=l1_ratio,
            posterior=posterior,
            max_iter=max_iter,
            tol=tol,
            smoothing=smoothing,
            input_type=input_type,
            classes=classes,
            random_state=random_state,
        )
        self.feature = feature
        self.multiclass = multiclass

    def _fit(self, data: CalibrationSet) -> None:
        check_choice("feature", self.feature, ("logit", "raw"))
        is_margin = data.n_classes == 2 and self.input_type_ == "logits"
        self._is_raw = self.feature == "raw" and not is_margin
        super()._fit(data)
        self.coef_, _, self.intercept_ = np.column_stack([fitted.weights for fitted in self.maps_])
        self.temperature_ = 1.0 if self._is_raw else 1 / self._logit_scale

    def _feature_names(self) -> tuple[str, ...]:
        return "slope", "intercept"

    def _starting_slope(self) -> float:
        return 0.0 if self._is_raw else super()._starting_slope()

    def _event_scores(self, logits: Floats) -> Floats:
        if not self._is_raw:
            return super()._event_scores(logits)
        if self.input_type_ == "logits":
            scores = self._units.floor(logits, axis=1)
        else:
            # Undo the reader's floor on zeros, which only a logarithm needs.
            proba = np.exp(logits)
            scores = np.minimum(proba, 2 * proba - self._reader.least_probability)
        if self.reduction_ == "top_label":
            return scores.max(axis=1)[None]
        return np.ascontiguousarray(scores.T if self.reduction_ == "ovr" else scores.T[1:])
