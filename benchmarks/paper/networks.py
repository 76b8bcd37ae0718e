"""The published network: its own recipe, and a fair choice of its settings."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import PredefinedSplit

from benchmarks.figures import measure
from benchmarks.score_sets import Rows, ScoreSet
from calib_bnn import BNNCalibrator, BNNCalibratorCV

# The paper's three values of β, and smaller ones down to about 1/n, which is the true ELBO.
BETAS = (1.0, 0.1, 0.01, 1e-3, 1e-4)
# The paper gives no batch size.
BATCH_SIZE = 100


class Sizes(NamedTuple):
    widths_for_10: tuple[int, ...]
    widths_for_100: tuple[int, ...]
    epochs: tuple[int, ...]


CPU_SIZES = Sizes((16, 64), (64, 256), (10, 50, 200))
FULL_SIZES = Sizes((16, 64, 512), (256, 1024, 2000), (10, 100, 500, 2000))


def published(**params: Any) -> BNNCalibrator:
    settings = {"architecture": "mlp", "kl_scale": "none", "beta": 0.1, "smoothing": False}
    return BNNCalibrator(**settings | params)


def by_epochs(n_rows: int, epochs: int, draws: int) -> dict[str, Any]:
    return {
        "sampling": "weights",
        "mc_samples_train": draws,
        "batch_size": BATCH_SIZE,
        "max_iter": epochs * n_rows // BATCH_SIZE,
    }


def held_out(model: Any, train: Rows, test: Rows) -> dict[str, float]:
    return measure(test.labels, model.fit(*train).predict_proba(test.scores))


def own_recipe(scores: ScoreSet) -> dict[str, float]:
    """30 draws and 500 epochs on the base model's training logits; M from the validation rows."""
    recipe = by_epochs(len(scores.training.labels), 500, 30)
    model = published(hidden_layer_sizes=(64, 64), mc_samples="auto", random_state=0, **recipe)
    model.fit(*scores.training, X_val=scores.calibration.scores, y_val=scores.calibration.labels)
    figures = measure(scores.test.labels, model.predict_proba(scores.test.scores))
    return figures | {"mc_samples": model.mc_samples_}


def choose_settings(rows: Rows, is_validation: np.ndarray, sizes: Sizes) -> dict[str, Any]:
    """β, width and M by log loss on the validation rows, with local sampling."""
    widths = sizes.widths_for_10 if rows.scores.shape[1] <= 10 else sizes.widths_for_100
    search = BNNCalibratorCV(
        published(),
        betas=BETAS,
        hidden_layer_sizes=[(width, width) for width in widths],
        cv=PredefinedSplit(np.where(is_validation, 0, -1)),
        smoothing=False,
        random_state=0,
    )
    return search.fit(*rows).best_params_
