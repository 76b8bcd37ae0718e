"""One model, or a dict of several by their entry in the legend."""

from collections.abc import Mapping
from typing import Any


def named_models(models: Any, name: str | None) -> list[tuple[str | None, Any]]:
    """The entries of a dict of models, or else the one model with ``name``."""
    if not isinstance(models, Mapping):
        return [(None if name is None else str(name), models)]
    if name is not None or not models:
        raise ValueError("A dict of models needs an entry, and its keys are the names: omit name.")
    return [(str(key), model) for key, model in models.items()]


def named_estimators(estimators: Any, name: str | None) -> dict[str, Any]:
    """An estimator without a name goes by its class's."""
    return {key or type(each).__name__: each for key, each in named_models(estimators, name)}
