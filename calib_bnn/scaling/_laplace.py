"""The ``posterior`` option that the parametric calibrators share."""

from typing import Any

from sklearn.exceptions import NotFittedError

from calib_bnn._inputs.params import check_choice, draw_seed


def posterior_seed(calibrator: Any) -> int | None:
    """The seed that fixes the draws, or None where this fit needs no posterior."""
    check_choice("posterior", calibrator.posterior, (None, "laplace"))
    return None if calibrator.posterior is None else draw_seed(calibrator.random_state)


def has_laplace_posterior(calibrator: Any) -> bool:
    if calibrator.posterior is None:
        raise AttributeError("Draws need a posterior: set posterior='laplace'.")
    if hasattr(calibrator, "_fitted_map") and not calibrator._fitted_map.averaged_draws():
        raise NotFittedError("posterior was set after fit. Call fit again.")
    return True
