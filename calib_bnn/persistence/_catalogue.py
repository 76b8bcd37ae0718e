"""The closed lists of what a file may name. Nothing else is ever built from one."""

import inspect
from collections.abc import Iterator
from functools import cache
from typing import Any

from sklearn import metrics, model_selection
from sklearn.base import BaseEstimator

from calib_bnn import bnn, gp, meta, nonparametric, online, regression, scaling
from calib_bnn._records.state import ESTIMATORS, is_ours
from calib_bnn.monitoring import CalibrationMonitor

_SPLITTER_NAMES = """GroupKFold KFold LeaveOneOut RepeatedKFold RepeatedStratifiedKFold ShuffleSplit
StratifiedKFold StratifiedShuffleSplit TimeSeriesSplit"""
SPLITTERS = {name: getattr(model_selection, name) for name in _SPLITTER_NAMES.split()}


def calibrator_classes() -> Iterator[type[BaseEstimator]]:
    """Every public estimator but those that wrap a user's model."""
    for module in (scaling, nonparametric, bnn, gp, online, meta, regression):
        for name in module.__all__:
            exported = getattr(module, name)
            is_estimator = isinstance(exported, type) and issubclass(exported, BaseEstimator)
            if is_estimator and "estimator" not in parameter_names(exported):
                yield exported


def savable_classes() -> dict[str, type]:
    others = {name: cls for name, cls in ESTIMATORS.items() if not is_ours(cls)}
    return others | {cls.__name__: cls for cls in (*calibrator_classes(), CalibrationMonitor)}


@cache
def parameter_names(cls: type) -> tuple[str, ...]:
    return tuple(inspect.signature(cls).parameters)


def splitter_parameters(splitter: Any) -> dict[str, Any]:
    # Repeated splitters keep the arguments of the inner one apart.
    stored = getattr(splitter, "cvargs", {}) | vars(splitter)
    kind: type = type(splitter)
    return {name: stored[name] for name in parameter_names(kind)}


def sklearn_scorers() -> dict[str, Any]:
    return {name: metrics.get_scorer(name) for name in metrics.get_scorer_names()}


def sklearn_scorer_name(scorer: Any) -> str | None:
    """The name that gives a scorer of the same type and settings, if there is one."""
    for name, known in sklearn_scorers().items():
        if type(known) is type(scorer) and _settings(known) == _settings(scorer):
            return name
    return None


def _settings(scorer: Any) -> dict[str, str]:
    return {name: repr(value) for name, value in vars(scorer).items()}
