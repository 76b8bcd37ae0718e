"""Checking the calibrators that ``AutoCalibrator`` is given to compare."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from calib_bnn.scaling import IdentityCalibrator, TemperatureScaling


def name_candidates(candidates: Any) -> dict[str, Any]:
    """Name each by its key or by its class, numbered where a class comes more than once."""
    if not isinstance(candidates, Mapping | Sequence) or not candidates:
        raise ValueError(f"candidates must be a list or dict of calibrators; got {candidates!r}.")
    for candidate in candidates.values() if isinstance(candidates, Mapping) else candidates:
        if isinstance(candidate, type) or not hasattr(candidate, "predict_proba"):
            raise ValueError(
                f"candidates holds {candidate!r}; pass instances, such as TemperatureScaling()."
            )
    if isinstance(candidates, Mapping):
        return {str(name): candidate for name, candidate in candidates.items()}
    kinds = [type(candidate).__name__ for candidate in candidates]
    totals = Counter(kinds)
    return {
        f"{kind} {kinds[: index + 1].count(kind)}" if totals[kind] > 1 else kind: candidates[index]
        for index, kind in enumerate(kinds)
    }


def keep_the_order(candidate: Any) -> None:
    """Make our own clone of a candidate keep each row's predicted class."""
    if "preserve_accuracy" in candidate.get_params():
        candidate.set_params(preserve_accuracy=True)
    elif not isinstance(candidate, IdentityCalibrator | TemperatureScaling):
        raise ValueError(
            f"{type(candidate).__name__} can change the predicted class. Remove it from "
            "candidates, or set preserve_accuracy=False."
        )
