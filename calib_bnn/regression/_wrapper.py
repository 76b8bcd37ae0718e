"""The wrapper that trains a regressor and its calibrator together."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from calib_bnn._core.splits import Split
from calib_bnn._inputs.arrays import Floats, Ints, Seed
from calib_bnn._wrapping.cross_fitting import Job, fit_on_rows, take_rows
from calib_bnn._wrapping.wrapper import CalibratorWrapper, fit_calibrator
from calib_bnn.regression._base import DistributionRegressor
from calib_bnn.regression._distribution import PredictiveDistribution
from calib_bnn.regression._moments import predict_moments, read_targets
from calib_bnn.regression._quantile import QuantileCalibrator


@dataclass(eq=False, repr=False)
class CalibratedRegressor(DistributionRegressor, CalibratorWrapper):
    """Any regressor that has ``predict(X, return_std=True)``, with calibrated distributions.

    The calibrator learns from predictions for rows that the regressor was not trained on. The
    regressor is then refitted on all rows. ``X`` reaches it untouched.

    Parameters
    ----------
    estimator : regressor
        Such as ``BayesianRidge``, ``GaussianProcessRegressor`` or a pipeline that ends in one.
        Pass a fitted one as ``FrozenEstimator(model)``: all rows then go to the calibrator.
    calibrator : regression calibrator, optional
        ``QuantileCalibrator()`` by default.
    cv : int, splitter or iterable of splits, default=5
        The inner folds. A number keeps groups and copies whole, and otherwise does not shuffle the
        rows. The splits need not be a partition.
    n_jobs : int, optional
        Folds to fit at once.
    weight_type : {"auto", "counts", "sampling"}, default="auto"
        Handed on to the calibrator, unless it is ``"auto"``; see :doc:`/weights`.
    random_state : int, RandomState or None, default=None
        Seeds the calibrator, unless it has a seed of its own.

    Attributes
    ----------
    estimator_ : regressor
        Fitted on all rows.
    calibrator_ : regression calibrator
        Fitted on the held-out means and deviations.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import BayesianRidge
    >>> from calib_bnn.regression import CalibratedRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = CalibratedRegressor(BayesianRidge()).fit(X[:300], y[:300])
    >>> lower, upper = model.predict_interval(X[300:], level=0.9)
    >>> print(((lower <= y[300:]) & (y[300:] <= upper)).mean().round(1))
    0.9
    """

    _default_calibrator = QuantileCalibrator

    estimator: Any
    calibrator: Any = None
    _: KW_ONLY
    cv: Any = 5
    n_jobs: int | None = None
    weight_type: str = "auto"
    random_state: Seed = None

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the regressor and the calibrator.

        ``sample_weight`` goes to both, ``groups`` to the folds and the calibrator, and the rest to
        the regressor.
        """
        template = self._template("predict_distribution")
        job = self._start_fit(X, y, sample_weight, groups, fit_params)
        self.calibrator_ = fit_calibrator(template, job, *self._predict_held_out(job))
        self.estimator_ = self._fit_all_rows(job)
        self._copy_input_attributes(self.estimator_, job.X)
        return self

    def predict_distribution(self, X: Any) -> PredictiveDistribution:
        """The calibrated distribution of each row of features, which the metrics take."""
        check_is_fitted(self, "estimator_")
        return self.calibrator_.predict_distribution(predict_moments(self.estimator_, X))

    def _read_y(self, y: Any, n_rows: int) -> Floats:
        return read_targets(y, n_rows)

    def _predict_held_out(self, job: Job) -> tuple[Ints, Floats]:
        """The tested rows of all splits, and their means and deviations."""
        splits = self._splits(job)
        if splits is None:
            return np.arange(len(job.y)), predict_moments(self.estimator, job.X)
        moments = Parallel(n_jobs=self.n_jobs)(
            delayed(_predict_fold)(self.estimator, job, split) for split in splits
        )
        return np.concatenate([test for _, test in splits]), np.concatenate(moments)


def _predict_fold(estimator: Any, job: Job, split: Split) -> Floats:
    train, test = split
    regressor = fit_on_rows(estimator, job, train)
    return predict_moments(regressor, take_rows(estimator, job.X, test, train))
