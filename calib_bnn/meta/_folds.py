"""Fitting a user's estimator on folds, with ``X`` and the metadata left as they were given."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import has_fit_parameter

from calib_bnn._inputs.arrays import Ints

Split = tuple[Ints, Ints]


class Routed(NamedTuple):
    """The keyword arguments for the estimator's ``fit`` and for the splitter's ``split``."""

    fit: dict[str, Any]
    split: dict[str, Any]


def fold_router(owner: Any) -> MetadataRouter:
    """Route the metadata of an owner's ``fit`` to its ``estimator`` and its ``cv``."""

    def to(callee: str) -> MethodMapping:
        mapping = MethodMapping().add(caller="fit", callee=callee)
        return mapping.add(caller="fit_transform", callee=callee)

    return (
        MetadataRouter(owner=type(owner).__name__)
        .add_self_request(owner)
        .add(estimator=owner.estimator, method_mapping=to("fit"))
        .add(splitter=owner.cv, method_mapping=to("split"))
    )


def route(
    owner: Any, sample_weight: ArrayLike | None, groups: ArrayLike | None, params: dict[str, Any]
) -> Routed:
    """Share out the arguments of the owner's ``fit``, with metadata routing on or off."""
    split = {} if groups is None else {"groups": groups}
    if get_config()["enable_metadata_routing"]:
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        routed = process_routing(owner, "fit", **weights, **split, **params)
        return Routed(dict(routed["estimator"]["fit"]), dict(routed["splitter"]["split"]))
    if sample_weight is not None:
        if name := _weight_argument(owner.estimator):
            params = {name: sample_weight} | params
        else:
            warnings.warn(
                f"{type(owner.estimator).__name__}.fit takes no sample_weight, so it is trained "
                "without the weights.",
                UserWarning,
                stacklevel=4,
            )
    return Routed(params, split)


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


def fit_on_rows(
    estimator: Any, X: Any, y: NDArray[Any], train: Ints | None, params: dict[str, Any]
) -> Any:
    """Fit a clone on the training rows, or on all rows."""
    if train is None:
        return clone(estimator).fit(X, y, **params)
    params = {
        name: take(value, train) if _has_rows(value, len(y)) else value
        for name, value in params.items()
    }
    return clone(estimator).fit(take_rows(estimator, X, train, train), y[train], **params)


def _has_rows(value: Any, n_rows: int) -> bool:
    is_array = isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0
    return is_array and count_rows(value) == n_rows
