"""What the wrappers share: handing held-out outputs, weights and groups to a calibrator."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GroupKFold
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from calib_bnn._core.folds import adopt, splits_by_group
from calib_bnn._core.search import SearchCalibrator
from calib_bnn._core.state import with_default_calibrator
from calib_bnn._inputs.arrays import Ints, Seed
from calib_bnn._inputs.params import check_choice
from calib_bnn._inputs.weights import (
    WEIGHT_TYPES,
    read_weights,
    warn_if_weights_are_small,
    weights_already_judged,
)
from calib_bnn.bnn import BNNCalibrator
from calib_bnn.meta._cross_fitting import CrossFitter, Job, params_of_rows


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
        return "sampling" if is_sampled(self.calibrator) else self.weight_type

    def _routes(self) -> dict[str, tuple[Any, str]]:
        own = get_routing_for_object(self.calibrator)
        stated = own.fit.requests if isinstance(own, MetadataRequest) else {}
        # Beside a frozen estimator no splitter would take the groups.
        is_frozen = isinstance(self.estimator, FrozenEstimator)
        defaults = {"sample_weight": True, "groups": is_frozen or takes_groups(self.calibrator)}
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
    weight_type = getattr(owner, "weight_type", "counts")
    check_choice("weight_type", weight_type, WEIGHT_TYPES)
    if not hasattr(template, method) or isinstance(template, type):
        raise ValueError(
            f"calibrator is {template!r}; pass an instance with {method}, such as {example}()."
        )
    if isinstance(template, FrozenEstimator):
        raise ValueError(
            "calibrator is frozen, but it must be fitted to this estimator's outputs. Pass it "
            "without FrozenEstimator."
        )
    settings = {} if weight_type == "counts" else {"weight_type": weight_type}
    return adopt(template, owner.random_state, **settings)


def offers(method: str) -> Callable[[Any], bool]:
    """For ``available_if``, on an owner whose default calibrator has a posterior."""
    return lambda owner: owner.calibrator is None or hasattr(owner.calibrator, method)


def takes_groups(calibrator: Any) -> bool:
    """Whether it cross-validates, and can keep groups together as it does."""
    if getattr(calibrator, "_passes_groups", False):
        return takes_groups(calibrator.calibrator)
    if isinstance(calibrator, BNNCalibrator):
        return True
    cv = getattr(calibrator, "cv", None)
    return splits_by_group(cv) or (
        isinstance(calibrator, SearchCalibrator) and isinstance(cv, Integral)
    )


def keep_together(calibrator: Any, groups: Any) -> dict[str, Any]:
    """Make our own clone's folds respect the groups. Returns what its ``fit`` then needs."""
    if groups is None or not takes_groups(calibrator):
        return {}
    is_integer = isinstance(getattr(calibrator, "cv", None), Integral)
    n_groups = len(np.unique(groups))
    if n_groups < 2 and (is_integer or isinstance(calibrator, BNNCalibrator)):
        return {}
    if is_integer:
        calibrator.set_params(cv=GroupKFold(min(int(calibrator.cv), n_groups)))
    return {"groups": groups}


def is_sampled(calibrator: Any) -> bool:
    return getattr(calibrator, "weight_type", None) == "sampling"


def fit_calibrator(calibrator: Any, job: Job, rows: Ints, outputs: Any) -> Any:
    """Fit our own clone of a calibrator on the estimator's outputs for these rows.

    A row that several splits test is still one row of evidence, so its copies share its weight.
    Sampling weights cannot be shared, so there its first copy stands alone.
    """
    if is_sampled(calibrator):
        rows, first = np.unique(rows, return_index=True)
        outputs = outputs[first]
    params = params_of_rows(job.calibrator_params, rows, len(job.y))
    params |= keep_together(calibrator, params.pop("groups", None))
    copies = np.bincount(rows)[rows]
    if copies.max() == 1 or not has_fit_parameter(calibrator, "sample_weight"):
        return calibrator.fit(outputs, job.y[rows], **params)
    whole = read_weights(job.calibrator_params.get("sample_weight"), len(job.y))
    warn_if_weights_are_small(whole)
    with weights_already_judged():
        return calibrator.fit(
            outputs, job.y[rows], **params | {"sample_weight": whole[rows] / copies}
        )
