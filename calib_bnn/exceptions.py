"""The warnings and errors that are particular to this package."""

__all__ = [
    "AmbiguousScoresWarning",
    "AmbiguousWeightsWarning",
    "DivergenceError",
    "NoEffectWarning",
    "SmallWeightsWarning",
    "WeakEvidenceWarning",
]


class AmbiguousScoresWarning(UserWarning):
    """The scores are unusual for their kind, though the map fits them to the labels as they are."""


class SmallWeightsWarning(UserWarning):
    """The sample weights, which are counts, sum to far less than the number of rows."""


class AmbiguousWeightsWarning(UserWarning):
    """The sample weights are said to be counts, but look like sampling weights."""


class WeakEvidenceWarning(UserWarning):
    """The result rests on too few rows, events or classes to be trusted."""


class NoEffectWarning(UserWarning):
    """A parameter was set that has no effect beside the other parameters."""


class DivergenceError(FloatingPointError, ValueError, RuntimeError):
    """Training left the range of finite numbers, so there is no fitted model."""


class StorageError(ValueError, TypeError):
    """An object cannot be saved, or a file is no calibrator that this release can load."""
