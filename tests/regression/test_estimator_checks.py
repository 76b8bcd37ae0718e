"""scikit-learn's own checks. They feed features of any width, so calibrators go in the wrapper."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.utils import estimator_checks
from sklearn.utils.validation import check_is_fitted, validate_data

from calib_bnn.regression import CalibratedRegressor, GPBetaCalibrator
from tests.regression.common import CALIBRATORS, for_each_calibrator


class RoundedRidge(RegressorMixin, BaseEstimator):
    """Rounding makes the predictions of a weighted fit and of a repeated one exactly equal."""

    def fit(self, X, y, sample_weight=None):
        self.ridge_ = Ridge().fit(*validate_data(self, X, y, dtype=float), sample_weight)
        return self

    def predict(self, X, return_std=False):
        check_is_fitted(self)
        mean = self.ridge_.predict(validate_data(self, X, dtype=float, reset=False)).round(6)
        return (mean, np.ones_like(mean)) if return_std else mean


def wrap(calibrator):
    return CalibratedRegressor(RoundedRidge(), calibrator, cv=3)


@estimator_checks.parametrize_with_checks([wrap(calibrator) for calibrator in CALIBRATORS[:2]])
def test_in_the_wrapper(estimator, check):
    check(estimator)


# The other checks are of input and parameters, which are handled before a calibrator's own fit.
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dict_unchanged,
        estimator_checks.check_dont_overwrite_parameters,
        estimator_checks.check_fit_idempotent,
        estimator_checks.check_methods_sample_order_invariance,
        estimator_checks.check_methods_subset_invariance,
        estimator_checks.check_regressors_train,
        estimator_checks.check_sample_weight_equivalence_on_dense_data,
    ],
)
def test_gp_beta_in_the_wrapper(check):
    check("CalibratedRegressor", wrap(GPBetaCalibrator(n_inducing=4, max_iter=60, random_state=0)))


def test_wrapper_keeps_column_names():
    wrapper = CalibratedRegressor(BayesianRidge())
    estimator_checks.check_dataframe_column_names_consistency("CalibratedRegressor", wrapper)


@for_each_calibrator
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_estimator_cloneable,
        estimator_checks.check_estimator_repr,
        estimator_checks.check_estimators_unfitted,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_mixin_order,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_set_params,
        estimator_checks.check_valid_tag_types,
    ],
)
def test_bare(template, check):
    check(type(template).__name__, clone(template))
