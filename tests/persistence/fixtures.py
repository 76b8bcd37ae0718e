"""Write the saved file of each calibrator that has none: ``python -m tests.persistence.fixtures``.

The files stand for those that users hold. Once released, never write them again.
"""

from pathlib import Path

import numpy as np
from scipy.special import softmax

from calib_bnn import BNNCalibrator, TemperatureScaling
from calib_bnn._base import Calibrator
from calib_bnn.bnn._features import MATRIX_CLASSES
from calib_bnn.metrics import ece_scorer
from calib_bnn.persistence import save
from calib_bnn.persistence._catalogue import calibrator_classes

SAVED = Path(__file__).with_name("saved")
CLASSES = {cls.__name__: cls for cls in calibrator_classes()}
# Files stay small, and every kind of fitted state is in one of them.
SMALL_BNN = {"hidden_layer_sizes": (4,), "max_iter": 50}
VARIANTS = {
    "AutoCalibrator": {
        "": {
            "candidates": [TemperatureScaling(), BNNCalibrator(**SMALL_BNN)],
            "scoring": ece_scorer,
            "cv": 2,
        }
    },
    "BNNCalibrator": {
        "": SMALL_BNN,
        "-mlp": SMALL_BNN | {"architecture": "mlp"},
        "-preserving": SMALL_BNN | {"preserve_accuracy": True},
        "-wide": SMALL_BNN | {"classes": list(range(MATRIX_CLASSES + 1))},
    },
    "BNNCalibratorCV": {
        "": {
            "calibrator": BNNCalibrator(max_iter=50),
            "betas": (0.5, 1),
            "hidden_layer_sizes": [(4,)],
            "cv": 2,
        }
    },
}


def cases():
    """Each file's name, with the unfitted calibrator that it holds."""
    found = {}
    for name, cls in CLASSES.items():
        defaults = cls().get_params()
        variants = dict(VARIANTS.get(name, {"": {}}))
        if "posterior" in defaults:
            variants["-laplace"] = {"posterior": "laplace"}
        seed = {"random_state": 0} if "random_state" in defaults else {}
        found |= {name + suffix: cls(**seed, **params) for suffix, params in variants.items()}
    return found


def fit_small(calibrator):
    """Fit on a few generated rows, and return five new ones."""
    rng = np.random.RandomState(0)
    if isinstance(calibrator, Calibrator):
        classes = calibrator.classes or ["ant", "bee", "cat"]
        X = 3 * rng.randn(65, len(classes))
        y = np.array([rng.choice(classes, p=p) for p in softmax(X / 2, axis=1)])
    else:
        X = np.column_stack([rng.randn(65), rng.uniform(0.5, 1.5, 65)])
        y = X[:, 0] + 2 * X[:, 1] * rng.randn(65)
    calibrator.fit(X[5:], y[5:])
    return X[:5]


def predictions(calibrator, X):
    if not isinstance(calibrator, Calibrator):
        return {"quantiles": calibrator.predict_quantiles(X, [0.1, 0.5, 0.9])}
    found = {"proba": calibrator.predict_proba(X)}
    if hasattr(calibrator, "sample_proba"):
        found["draws"] = calibrator.sample_proba(X, n_draws=4)
    return found


def main():
    SAVED.mkdir(exist_ok=True)
    for name, calibrator in cases().items():
        if not (path := SAVED / f"{name}.calib").exists():
            X = fit_small(calibrator)
            np.savez(path.with_suffix(".npz"), X=X, **predictions(calibrator, X))
            save(calibrator, path)
            print(f"wrote {path.name}, {path.stat().st_size} bytes")


if __name__ == "__main__":
    main()
