"""Prediction as the mean over posterior draws."""

from collections.abc import Callable

import numpy as np

from calib_bnn._core.draws import PosteriorCalibrator, Sampler
from calib_bnn._inputs.blocks import row_blocks
from calib_bnn._inputs.types import Floats

PREDICTION_DRAWS = 32


def mean_of_draws(sample: Sampler, logits: Floats) -> Floats:
    blocks = row_blocks(len(logits), PREDICTION_DRAWS * logits.shape[1])
    return np.concatenate([sample(logits[rows]).mean(axis=0) for rows in blocks])


class DrawAveragingCalibrator(PosteriorCalibrator):
    """``predict_proba`` is the mean of the draws that ``sample_proba`` gives by default."""

    def _default_draws(self) -> int:
        return PREDICTION_DRAWS

    def _block_calibrator(self) -> Callable[[Floats], Floats]:
        sample = self._sampler(PREDICTION_DRAWS)
        return lambda logits: mean_of_draws(sample, logits)

    def _calibrate(self, logits: Floats) -> Floats:
        return self._block_calibrator()(logits)
