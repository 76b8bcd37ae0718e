"""What the wrappers share: handing held-out outputs, weights and groups to a calibrator."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from calib_bnn._core.folds import adopt, group_arguments
from calib_bnn._inputs.arrays import Floats, Ints, Seed
from calib_bnn._inputs.params import check_choice
from calib_bnn._inputs.weights import (
    WEIGHT_TYPES,
    read_weights,
    warn_if_weights_are_small,
    weights_already_judged,
)
from calib_bnn._records.state import with_default_calibrator
from calib_bnn._wrapping.copied_features import row_codes
from calib_bnn._wrapping.cross_fitting import CrossFitter, Job, params_of_rows


class CalibratorWrapper(CrossFitter):
    """Also holds a ``calibrator``, where None stands for a default whose parameters can be set."""

    _default_calibrator: ClassVar[type]
    calibrator: Any
    weight_type: str
    random_state: Seed

    # With routing on, weights need no request to reach the calibrator.
    __metadata_request__fit = {"sample_weight": True}  # noqa: RUF012

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Setting ``calibrator__name`` brings the default calibrator into being."""
        return super().set_params(**with_default_calibrator(self, params, self._default_calibrator))

    def _weight_type(self) -> str:
        return weight_type_of(self)

    def _routes(self) -> dict[str, tuple[Any, str]]:
        own = get_routing_for_object(self.calibrator)
        stated = own.fit.requests if isinstance(own, MetadataRequest) else {}
        if BaseEstimator.get_metadata_routing(self).fit.requests["groups"] is False:
            stated = stated | {"groups": False}
        defaults = {"sample_weight": True, "groups": True}
        request: Any = MetadataRequest(owner="calibrator")
        for name, alias in (defaults | {k: v for k, v in stated.items() if v is not None}).items():
            if alias:
                request.fit.add_request(param=name, alias=alias)
        return super()._routes() | {"calibrator": (request, "fit")}

    def _template(self, needed_method: str) -> Any:
        """Our own clone of the calibrator, with the wrapper's seed and type of weight."""
        template = self._default_calibrator() if self.calibrator is None else self.calibrator
        example = self._default_calibrator.__name__
        return own_clone(self, template, needed_method, example)


def own_clone(owner: Any, template: Any, method: str, example: str = "BNNCalibrator") -> Any:
    """A user's calibrator, checked and cloned, with its owner's seed and type of weight."""
    if not hasattr(template, method) or isinstance(template, type):
        raise ValueError(
            f"calibrator is {template!r}; pass an instance with {method}, such as {example}()."
        )
    if isinstance(template, FrozenEstimator):
        raise ValueError(
            "calibrator is frozen, but it must be fitted to this estimator's outputs. Pass it "
            "without FrozenEstimator."
        )
    return adopt(template, owner.random_state, weight_type=weight_type_of(owner))


def offers(method: str) -> Callable[[Any], bool]:
    """For ``available_if``, on an owner whose default calibrator has a posterior."""
    return lambda owner: owner.calibrator is None or hasattr(owner.calibrator, method)


def weight_type_of(owner: Any) -> str:
    """An owner's, unless it leaves that to its calibrator. Either may call the rows a sample."""
    inner = getattr(owner.calibrator, "weight_type", "auto")
    check_choice("weight_type", own := getattr(owner, "weight_type", "auto"), WEIGHT_TYPES)
    return inner if own == "auto" or inner == "sampling" else own


def fit_calibrator(calibrator: Any, job: Job, rows: Ints, outputs: Any) -> Any:
    """Fit our own clone of a calibrator on the estimator's outputs for these rows.

    A row that several splits test is still one row of evidence, so its outputs share its count.
    A weight that may be no count cannot be shared, so there its first output stands alone.
    """
    given = job.calibrator_params.get("sample_weight")
    weight_type = getattr(calibrator, "weight_type", None)
    if job.copies is not None and weight_type is not None:
        return _fit_to_copies(calibrator, job, job.copies, rows, outputs)
    if weight_type == "sampling" or (weight_type == "auto" and given is not None):
        rows, first = np.unique(rows, return_index=True)
        outputs = outputs[first]
    params = params_of_rows(job.calibrator_params, rows, len(job.y))
    params |= group_arguments(calibrator, params.pop("groups", None))
    if len(np.unique(rows)) == len(rows) or not has_fit_parameter(calibrator, "sample_weight"):
        return calibrator.fit(outputs, job.y[rows], **params)
    warn_if_weights_are_small(read_weights(given, len(job.y)))
    params["sample_weight"] = _shared_weights(job, rows)
    with weights_already_judged():
        return adopt(calibrator, weight_type="counts").fit(outputs, job.y[rows], **params)


def _shared_weights(job: Job, rows: Ints) -> Floats:
    weights = read_weights(job.calibrator_params.get("sample_weight"), len(job.y))
    return weights[rows] / np.bincount(rows)[rows]


def _fit_to_copies(calibrator: Any, job: Job, copies: Ints, rows: Ints, outputs: Any) -> Any:
    """A forest's votes would not show which rows are copies, so they are merged beforehand.

    Those that were scored by different folds are a group.
    """
    keys = copies[rows] * len(rows) + row_codes(outputs)
    _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
    params = params_of_rows(job.calibrator_params, rows[first], len(job.y))
    params = {"groups": copies[rows[first]]} | params
    params |= group_arguments(calibrator, params.pop("groups"))
    params["sample_weight"] = np.bincount(codes, _shared_weights(job, rows))
    calibrator = adopt(calibrator, weight_type="sampling")
    return calibrator.fit(outputs[first], job.y[rows[first]], **params)
