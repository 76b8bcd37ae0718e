"""The wrapper that trains a regressor and its calibrator together."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from calib_bnn._typing import Floats, Ints
from calib_bnn._validation import read_weights
from calib_bnn.meta._folds import (
    Routed,
    Split,
    count_rows,
    fit_on_rows,
    fold_router,
    route,
    take_rows,
)
from calib_bnn.regression._base import DistributionRegressor, forget_fit
from calib_bnn.regression._distribution import PredictiveDistribution
from calib_bnn.regression._inputs import predict_moments, read_targets
from calib_bnn.regression._quantile import QuantileCalibrator


class CalibratedRegressor(MetaEstimatorMixin, DistributionRegressor):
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
        The inner folds. A number does not shuffle the rows. The splits need not be a partition.
    n_jobs : int, optional
        Folds to fit at once.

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

    # These reach the splitter by its own request.
    __metadata_request__fit = {"groups": UNUSED}  # noqa: RUF012

    def __init__(
        self, estimator: Any, calibrator: Any = None, *, cv: Any = 5, n_jobs: int | None = None
    ) -> None:
        self.estimator = estimator
        self.calibrator = calibrator
        self.cv = cv
        self.n_jobs = n_jobs

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Setting ``calibrator__name`` brings the default calibrator into being."""
        is_nested = any(name.startswith("calibrator__") for name in params)
        if is_nested and params.get("calibrator", self.calibrator) is None:
            params["calibrator"] = QuantileCalibrator()
        return super().set_params(**params)

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the regressor and the calibrator.

        ``sample_weight`` goes to both, ``groups`` to the splitter, and the rest to the regressor.
        """
        forget_fit(self)
        template = QuantileCalibrator() if self.calibrator is None else self.calibrator
        if not hasattr(template, "predict_distribution") or isinstance(template, type):
            raise ValueError(
                f"calibrator is {template!r}; pass an instance from calib_bnn.regression, such as "
                "VarianceScaling()."
            )
        (X,) = indexable(X)
        targets = read_targets(y, count_rows(X))
        weights = None if sample_weight is None else read_weights(sample_weight, len(targets))
        rows: Ints
        if isinstance(self.estimator, FrozenEstimator):
            if fit_params:
                raise ValueError(
                    f"A FrozenEstimator is not refitted, so remove {sorted(fit_params)}."
                )
            regressor = self.estimator
            rows, moments = np.arange(len(targets)), predict_moments(regressor, X)
        else:
            routed = route(self, weights, groups, fit_params)
            rows, moments = self._predict_held_out(X, targets, routed)
            regressor = fit_on_rows(self.estimator, X, targets, None, routed.fit)
        held_out_weights = None if weights is None else weights[rows]
        self.calibrator_ = clone(template).fit(moments, targets[rows], held_out_weights)
        self.estimator_ = regressor
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(regressor, name):
                setattr(self, name, getattr(regressor, name))
        return self

    def predict_distribution(self, X: Any) -> PredictiveDistribution:
        """The calibrated distribution of each row of features, which the metrics take."""
        check_is_fitted(self)
        return self.calibrator_.predict_distribution(predict_moments(self.estimator_, X))

    def get_metadata_routing(self) -> MetadataRouter:
        """Weights and other metadata go to the regressor, and ``groups`` to the splitter."""
        return fold_router(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def _predict_held_out(self, X: Any, targets: Floats, routed: Routed) -> tuple[Ints, Floats]:
        """The tested rows of all splits, and their means and deviations."""
        rows = np.arange(len(targets))
        splits = [
            (rows[train], rows[test])
            for train, test in check_cv(self.cv).split(X, targets, **routed.split)
        ]
        if not splits:
            raise ValueError("cv gave no splits. If it is a spent generator, pass a list instead.")
        moments = Parallel(n_jobs=self.n_jobs)(
            delayed(_predict_fold)(self.estimator, X, targets, split, routed.fit)
            for split in splits
        )
        return np.concatenate([test for _, test in splits]), np.concatenate(moments)


def _predict_fold(
    estimator: Any, X: Any, targets: Floats, split: Split, params: dict[str, Any]
) -> Floats:
    train, test = split
    regressor = fit_on_rows(estimator, X, targets, train, params)
    return predict_moments(regressor, take_rows(estimator, X, test, train))
