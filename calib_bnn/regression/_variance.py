"""Variance scaling."""

import numpy as np

from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.params import check_choice
from calib_bnn._records.state import with_parameters
from calib_bnn.regression._base import RegressionCalibrator
from calib_bnn.regression._distribution import ScaledNormal
from calib_bnn.regression._moments import ResidualSet, inlier_range

# How much wider wild rows may make every prediction before they need a decision.
_TOLERATED_WIDENING = 1.1


@with_parameters
class VarianceScaling(RegressionCalibrator):
    """Multiply every deviation by one number, and keep the normal distribution and its mean.

    The number is the root mean square of the standardised residuals, which minimises the log
    loss. It needs few rows, but cannot correct skew or bias. See :doc:`/regression`.

    Parameters
    ----------
    wild_rows : {"error", "keep"}, default="error"
        A target far beyond all the others may be a mistake or a true heavy tail. Where such rows
        would widen every prediction by over a tenth, the fit is refused unless this is ``"keep"``.
    {weight_type}

    Attributes
    ----------
    scale_ : float
        Above 1 where the regressor was overconfident.

    Examples
    --------
    >>> from calib_bnn.regression import VarianceScaling
    >>> model = VarianceScaling().fit([[0, 1], [10, 2]], [3, 4])  # both are 3 deviations off
    >>> model.predict([[5, 0.5]], return_std=True)
    (array([5.]), array([1.5]))
    """

    wild_rows: str = "error"

    _counts_evidence = False

    def _fit(self, data: ResidualSet) -> ScaledNormal:
        check_choice("wild_rows", self.wild_rows, ("error", "keep"))
        if self.wild_rows == "error":
            _refuse_wild_rows(data)
        self.scale_ = data.root_mean_square()
        return ScaledNormal(self.scale_)

    def _shape(self, means: Floats, deviations: Floats) -> ScaledNormal:
        return ScaledNormal(self.scale_)  # Users may set it.


def _refuse_wild_rows(data: ResidualSet) -> None:
    low, high = inlier_range(data.residuals, data.weights)
    is_wild = (data.residuals < low) | (data.residuals > high)
    rest = np.sqrt(np.average(data.residuals[~is_wild] ** 2, weights=data.weights[~is_wild]))
    if (scale := data.root_mean_square()) > _TOLERATED_WIDENING * rest:
        raise ValueError(
            f"A target is {np.abs(data.residuals[is_wild]).max():.3g} deviations from its mean, "
            f"far beyond the other rows, and would make every prediction {scale / rest:.3g} times "
            "as wide. Correct it if it is a wrong unit or a code for a missing value. If it is "
            "real, use QuantileCalibrator, or set wild_rows='keep'."
        )
