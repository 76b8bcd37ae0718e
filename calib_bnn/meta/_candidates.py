"""The short list that ``AutoCalibrator`` compares."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from calib_bnn.bnn import BNNCalibrator
from calib_bnn.nonparametric import IsotonicCalibrator, SplineCalibrator
from calib_bnn.scaling import IdentityCalibrator, StructuredScaling, TemperatureScaling

# A free-form curve for each class needs about this many rows of that class.
_ROWS_FOR_A_CURVE = 100
# Beyond this many classes the full matrix costs much more than it gains.
_CLASSES_FOR_A_MATRIX = 128


def default_candidates(n_rows: float, n_classes: int, preserve_accuracy: bool) -> list[Any]:
    candidates: list[Any] = [IdentityCalibrator(), TemperatureScaling(), BNNCalibrator()]
    if not preserve_accuracy:
        if n_classes <= _CLASSES_FOR_A_MATRIX:
            candidates.append(StructuredScaling())
        if n_rows >= _ROWS_FOR_A_CURVE * n_classes:
            candidates += [SplineCalibrator(), IsotonicCalibrator()]
    return candidates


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
