"""Dirichlet calibration."""

import numpy as np
from scipy.special import log_softmax, softmax

from calib_bnn._core.estimator import CalibrationSet
from calib_bnn._inputs.types import Floats
from calib_bnn.scaling._designs import ClassDesign, MatrixDesign
from calib_bnn.scaling._multiclass import MulticlassScaling
from calib_bnn.scaling._parameter_docs import with_shared_parameters


@with_shared_parameters
class DirichletCalibrator(MulticlassScaling):
    """Matrix scaling of log-probabilities: ``softmax(W ln p + b)`` (Kull et al. 2019).

    Parameters
    ----------
    {penalty}
    {shared}

    Attributes
    ----------
    coef_ : ndarray of shape (K, K)
        ``W``, with one row for each output class.
    intercept_ : ndarray of shape (K,)
        ``b``.
    canonical_coef_ : ndarray of shape (K, K)
        ``A`` in the unique form ``softmax(A ln(K p) + ln c)``. No entry is negative, and each
        column holds a zero.
    canonical_center_ : ndarray of shape (K,)
        ``c``, the output for uniform ``p``.
    temperature_ : float
        Logits become ``p = softmax(z / temperature_)``, so that their scale does not matter. It is
        1 for probabilities, and with ``smoothing=False``.
    {fitted}

    Examples
    --------
    >>> from calib_bnn import DirichletCalibrator
    >>> proba = [[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8], [0.5, 0.4, 0.1]]
    >>> model = DirichletCalibrator(penalty="odir").fit(proba, [0, 1, 2, 1])
    >>> model.canonical_coef_.min(axis=0)
    array([0., 0., 0.])
    """

    def _design(self) -> ClassDesign:
        return MatrixDesign(len(self.classes_))

    def _fit(self, data: CalibrationSet) -> None:
        self._scales_first = self._needs_temperature()
        super()._fit(data)
        self.temperature_ = 1 / self._units.scale if self._scales_first else 1.0
        self.canonical_coef_ = self.coef_ - self.coef_.min(axis=0)
        at_uniform = self.intercept_ - np.log(data.n_classes) * self.coef_.sum(axis=1)
        self.canonical_center_ = softmax(at_uniform)

    def _features(self, logits: Floats) -> Floats:
        if self._scales_first:
            return log_softmax(super()._features(logits), axis=0)
        return log_softmax(self._units.floor(logits, axis=0), axis=0) * self._units.scale

    def _feature_scale(self) -> float:
        return 1.0 if self._scales_first else self._units.scale
