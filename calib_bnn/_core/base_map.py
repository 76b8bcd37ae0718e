"""A scale and a bias for each class: the rough map that finer work starts from.

L-BFGS needs no Hessian. On 1,000 classes the shared Newton solver takes five times as long.
"""

import warnings

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from calib_bnn._core.rows import CalibrationSet
from calib_bnn._core.temperature import MASK_GAP, TemperatureFit, fit_temperature, row_maxima
from calib_bnn._inputs.arrays import Floats, row_blocks

# It is enough to come within a fraction of a standard error.
_GRADIENT_TOLERANCE = 0.05


def fit_base_map(
    data: CalibrationSet, *, with_bias: bool, temperature: TemperatureFit | None = None
) -> tuple[float, Floats]:
    """Fit ``softmax(scale * logits + bias)``, with the prior N(0, 1/K) on each bias."""
    temperature = temperature or fit_temperature(data)
    scale, n_classes = temperature.inverse_temperature, data.n_classes
    if not with_bias:
        return scale, np.zeros(n_classes)

    own = data.logits[np.arange(len(data.labels)), data.labels].astype(np.float64)
    label_gaps = scale * (row_maxima(data.logits) - own)
    # A row whose label is masked would drag the scale to 0.
    data = data._replace(weights=data.weights * (label_gaps < MASK_GAP))
    blocks = []
    for rows in row_blocks(*data.logits.shape):
        logits = data.logits[rows].astype(np.float64)
        logits -= logits.max(axis=1, keepdims=True)
        blocks.append(((logits.T * scale).astype(np.float32, order="C"), data.weights[rows]))
    # As in the temperature fit, a pseudo-count keeps rows without errors from looking certain.
    target = -float(data.weights @ label_gaps) - scale * temperature.typical_margin / 2
    counts = np.bincount(data.labels, data.weights, n_classes)
    # Rough standard errors, as units, make the problem nearly round.
    units = np.append(temperature.curvature * scale**2 + 1, counts / 4 + n_classes) ** -0.5

    def objective(steps: Floats) -> tuple[float, Floats]:
        log_ratio, bias = steps[0] * units[0], steps[1:] * units[1:]
        ratio = float(np.exp(log_ratio))
        loss = (log_ratio**2 + n_classes * bias @ bias) / 2 - ratio * target - counts @ bias
        gradient = np.append(log_ratio - ratio * target, n_classes * bias - counts)
        odds = np.exp(bias - bias.max()).clip(min=1e-30)
        for gaps, weights in blocks:
            terms = np.exp(np.maximum(gaps * ratio, -60)).astype(np.float64)
            totals = odds @ terms
            loss += weights @ (np.log(totals) + bias.max())
            gradient[1:] += odds * (terms @ (weights / totals))
            terms *= gaps
            gradient[0] += ratio * (odds @ terms @ (weights / totals))
        return loss, gradient * units

    result = minimize(
        objective,
        np.zeros(n_classes + 1),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-20 / unit, 20 / unit) for unit in units],
        options={"gtol": _GRADIENT_TOLERANCE, "ftol": 1e-8, "maxiter": 500},
    )
    if result.status == 1:
        message = "The base map did not converge; the fit goes on from its last iterate."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    solution = result.x * units
    return scale * float(np.exp(solution[0])), solution[1:]
