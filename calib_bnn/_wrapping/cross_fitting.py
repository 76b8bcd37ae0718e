"""Fitting a user's model on folds, with ``X`` and the metadata left as they were given."""

import sys
import warnings
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import get_config
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    process_routing,
)
from sklearn.utils.validation import has_fit_parameter

from calib_bnn._core.splits import Relations, Split, split_rows
from calib_bnn._inputs.arrays import Floats, Ints
from calib_bnn._inputs.labels import read_groups
from calib_bnn._inputs.weights import (
    are_counts,
    read_weights,
    with_mean_of_one,
)
from calib_bnn._records.state import Versioned
from calib_bnn._wrapping.copied_features import find_copies


def _weight_argument(estimator: Any) -> str | None:
    if isinstance(estimator, Pipeline):
        name, last_step = estimator.steps[-1]
        inner = _weight_argument(last_step)
        return inner and f"{name}__{inner}"
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    # A search hands the arguments of its fit to its estimator.
    is_search = hasattr(estimator, "refit") and hasattr(estimator, "estimator")
    return _weight_argument(estimator.estimator) if is_search else None


def count_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take(data: Any, rows: Ints) -> Any:
    """Some rows of a list, array, sparse matrix or table, in a container of the same kind."""
    if isinstance(data, list | tuple):
        return [data[row] for row in rows]
    if hasattr(data, "iloc") or hasattr(data, "num_rows"):  # pandas or Arrow
        return data.take(rows)
    return data[rows] if hasattr(data, "__getitem__") else np.asarray(data)[rows]


def kernel_columns(kernel: Any, train: Ints) -> Any:
    """The columns of a precomputed kernel that belong to the training rows."""
    return (kernel.tocsr() if hasattr(kernel, "tocsr") else np.asarray(kernel))[:, train]


def take_rows(estimator: Any, X: Any, rows: Ints, train: Ints) -> Any:
    """Some rows of ``X``, as an estimator that is fitted on the rows ``train`` expects them."""
    if not get_tags(estimator).input_tags.pairwise:
        return take(X, rows)
    if np.shape(X)[1:] != (count_rows(X),):
        raise ValueError(f"X has shape {np.shape(X)}, but a precomputed kernel must be square.")
    return kernel_columns(take(X, rows), train)


class Job(NamedTuple):
    """The checked arguments of ``fit``."""

    X: Any
    y: NDArray[Any]
    fit_params: dict[str, Any]
    split_params: dict[str, Any]
    calibrator_params: dict[str, Any]
    weights: Floats
    groups: Ints | None  # where some rows share one
    copies: Ints | None  # where some rows are copies: a code that those share

    def targets(self, rows: Ints | slice = slice(None)) -> Any:
        """For the estimator, which under the array API needs them where ``X`` is."""
        is_dispatched = get_config()["array_api_dispatch"] and self.y.dtype.kind in "biuf"
        if is_dispatched and hasattr(self.X, "new_tensor"):  # torch has no namespace of its own.
            return sys.modules["torch"].asarray(self.y[rows].copy(), device=self.X.device)
        if is_dispatched and hasattr(self.X, "__array_namespace__"):
            return self.X.__array_namespace__().asarray(self.y[rows], device=self.X.device)
        return self.y[rows]

    def trained_weights(self) -> Floats:
        """Those that reach the estimator, or its last step."""
        given = (value for name, value in self.fit_params.items() if name.endswith("sample_weight"))
        return read_weights(next(given, None), len(self.y))


def params_of_rows(params: dict[str, Any], rows: Ints, n_rows: int) -> dict[str, Any]:
    def part(value: Any) -> Any:
        is_array = isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0
        return take(value, rows) if is_array and count_rows(value) == n_rows else value

    return {name: part(value) for name, value in params.items()}


def fit_on_rows(estimator: Any, job: Job, train: Ints) -> Any:
    params = params_of_rows(job.fit_params, train, len(job.y))
    return clone(estimator).fit(
        take_rows(estimator, job.X, train, train), job.targets(train), **params
    )


class CrossFitter(MetaEstimatorMixin, Versioned, ABC):
    """Fits ``estimator`` on the splits of ``cv`` and on all rows, unless it is frozen."""

    # An integer cv needs them, and can make no request of its own.
    __metadata_request__fit = {"groups": True}  # noqa: RUF012

    estimator: Any
    cv: Any
    n_jobs: int | None

    def get_metadata_routing(self) -> MetadataRouter:
        """Weights and other metadata go to the estimator, and ``groups`` to the splitter."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        for name, (target, method) in self._routes().items():
            mapping = MethodMapping().add(caller="fit", callee=method)
            mapping.add(caller="fit_transform", callee=method)
            router.add(**{name: target}, method_mapping=mapping)
        return router

    @property
    def _is_frozen(self) -> bool:
        return isinstance(self.estimator, FrozenEstimator)

    @abstractmethod
    def _read_y(self, y: Any, n_rows: int) -> NDArray[Any]: ...

    def _weight_type(self) -> str:
        return "auto"

    def _routes(self) -> dict[str, tuple[Any, str]]:
        if self._is_frozen:
            return {}
        return {"estimator": (self.estimator, "fit"), "splitter": (self.cv, "split")}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        tags.target_tags.required = True
        return tags

    def _start_fit(
        self,
        X: Any,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        params: dict[str, Any],
        *,
        has_folds: bool = True,
    ) -> Job:
        self._forget_fit()
        (X,) = indexable(X)
        targets, weight_type = self._read_y(y, count_rows(X)), self._weight_type()
        weights = read_weights(sample_weight, len(targets), weight_type)
        codes = None if groups is None else read_groups(groups, len(targets))
        if codes is not None and codes.max() == len(codes) - 1:
            codes = None
        fit_params, split_params, calibrator_params = self._route(
            None if sample_weight is None else weights, groups, params
        )
        if weight_type == "auto" and not are_counts(weights):
            scaled = with_mean_of_one(weights)  # Their scale would change a penalty's strength.
            fit_params = {name: scaled if v is weights else v for name, v in fit_params.items()}
        copies = None
        if has_folds and weight_type != "counts" and not self._is_frozen:
            counts = weights if are_counts(weights) else 1.0 * (weights > 0)
            copies = find_copies(X, targets, counts)
        return Job(X, targets, fit_params, split_params, calibrator_params, weights, codes, copies)

    def _route(
        self, sample_weight: Floats | None, groups: ArrayLike | None, params: dict[str, Any]
    ) -> tuple[dict[str, Any], ...]:
        """The arguments of the estimator's ``fit``, of ``split`` and of the calibrator's fit."""
        split = {} if groups is None else {"groups": groups}
        shared = split | ({} if sample_weight is None else {"sample_weight": sample_weight})
        if get_config()["enable_metadata_routing"] and (routes := self._routes()):
            routed = process_routing(self, "fit", **shared, **params)
            return tuple(
                dict(routed[name][routes[name][1]]) if name in routes else {}
                for name in ("estimator", "splitter", "calibrator")
            )
        if self._is_frozen:
            if params:
                raise ValueError(f"A FrozenEstimator is not refitted, so remove {sorted(params)}.")
            return {}, {}, shared
        if sample_weight is not None:
            if name := _weight_argument(self.estimator):
                params = {name: sample_weight} | params
            else:
                warnings.warn(
                    f"{type(self.estimator).__name__}.fit takes no sample_weight, so it is trained "
                    "without the weights.",
                    UserWarning,
                    stacklevel=4,
                )
        return params, split, shared

    def _splits(self, job: Job) -> list[Split] | None:
        """None for a frozen estimator, which needs no folds."""
        if self._is_frozen:
            return None
        if isinstance(self.cv, str):
            raise ValueError(
                f"cv is {self.cv!r}; pass a number of folds or a splitter. To calibrate a model "
                "that is already fitted, pass it as sklearn.frozen.FrozenEstimator(model)."
            )
        has_classes = hasattr(self, "classes_") and job.y.ndim == 1
        related = Relations(job.groups, job.copies, job.weights > 0)
        return split_rows(self.cv, job.X, job.y, related, job.split_params, has_classes=has_classes)

    def _fit_all_rows(self, job: Job) -> Any:
        if self._is_frozen:
            return self.estimator
        return clone(self.estimator).fit(job.X, job.targets(), **job.fit_params)

    def _copy_input_attributes(self, fitted: Any, X: Any) -> None:
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(fitted, name):
                setattr(self, name, getattr(fitted, name))
        if get_tags(self.estimator).input_tags.pairwise:
            self.n_features_in_ = np.shape(X)[1]
