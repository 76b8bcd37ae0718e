"""The held-out figures that every benchmark reports."""

import numpy as np


def log_loss(labels: np.ndarray, proba: np.ndarray) -> float:
    """Clipped at 1e-15, as in the peers' recorded figures."""
    return float(-np.log(np.maximum(proba[np.arange(len(labels)), labels], 1e-15)).mean())


def measure(labels: np.ndarray, proba: np.ndarray) -> dict[str, float]:
    """Log loss, Brier score summed over classes, and ECE and accuracy in percent."""
    from calib_bnn.metrics import expected_calibration_error

    return {
        "nll": log_loss(labels, proba),
        "brier": float(((proba - np.eye(proba.shape[1])[labels]) ** 2).sum(axis=1).mean()),
        "ece": 100 * expected_calibration_error(labels, proba),
        "accuracy": 100 * float(np.mean(proba.argmax(axis=1) == labels)),
    }
