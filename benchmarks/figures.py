"""The held-out figures that every benchmark reports."""

from pathlib import Path
from typing import Any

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


def draw_diagrams(
    labels: np.ndarray, probas: dict[str, np.ndarray], path: Path, **style: Any
) -> None:
    """A reliability diagram for each title, side by side."""
    from matplotlib.figure import Figure

    from calib_bnn.plots import ReliabilityDisplay

    figure = Figure(figsize=(4 * len(probas), 4.6), layout="constrained")
    for (title, proba), ax in zip(probas.items(), figure.subplots(1, len(probas)), strict=True):
        style = {"n_bins": 10, "name": "Held-out rows"} | style
        ReliabilityDisplay.from_predictions(labels, proba, ax=ax, **style)
        ax.set_title(title)
    figure.savefig(path, dpi=110)
