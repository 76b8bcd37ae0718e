"""The ``posterior`` option that the parametric maps share."""

from collections.abc import Callable

import numpy as np
from sklearn.exceptions import NotFittedError

from calib_bnn._core.draws import DRAW_ELEMENTS, PosteriorCalibrator
from calib_bnn._inputs.blocks import row_blocks
from calib_bnn._inputs.params import check_choice, draw_seed
from calib_bnn._inputs.types import Floats, Seed

POSTERIORS = (None, "laplace")


class LaplaceOption(PosteriorCalibrator):
    """A calibrator that stores ``posterior`` and ``random_state``.

    With a posterior it predicts the mean of its draws, and without one it applies the best map.
    """

    posterior: str | None
    random_state: Seed

    def _start_posterior(self) -> bool:
        """Check ``posterior``, fix the draws, and say whether this fit needs a posterior."""
        check_choice("posterior", self.posterior, POSTERIORS)
        self._is_bayesian = self.posterior is not None
        self._seed = draw_seed(self.random_state) if self._is_bayesian else 0
        return self._is_bayesian

    def _has_posterior(self) -> bool:
        if self.posterior is None:
            raise AttributeError("Draws need a posterior: set posterior='laplace'.")
        if not getattr(self, "_is_bayesian", True):
            raise NotFittedError("posterior was set after fit. Call fit again.")
        return True

    def _block_calibrator(self) -> Callable[[Floats], Floats]:
        if not self._is_bayesian:
            return self._calibrate
        n_draws = self._default_draws()
        sampler = self._sampler(n_draws)

        def mean_of_draws(logits: Floats) -> Floats:
            blocks = row_blocks(len(logits), n_draws * logits.shape[1], DRAW_ELEMENTS)
            return np.concatenate([sampler(logits[rows]).mean(axis=0) for rows in blocks])

        return mean_of_draws
