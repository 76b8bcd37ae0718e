"""The warnings and errors that are particular to this package."""

__all__ = ["AmbiguousScoresWarning", "DivergenceError", "NoEffectWarning", "SmallWeightsWarning"]


class AmbiguousScoresWarning(UserWarning):
    """The scores could be logits or probabilities. Set ``input_type`` to settle it."""


class SmallWeightsWarning(UserWarning):
    """The sample weights, which are counts, sum to far less than the number of rows."""


class NoEffectWarning(UserWarning):
    """A parameter was set that has no effect beside the other parameters."""


class DivergenceError(FloatingPointError, ValueError, RuntimeError):
    """Training left the range of finite numbers, so there is no fitted model."""


class StorageError(ValueError, TypeError):
    """An object cannot be saved, or a file is no calibrator that this release can load."""
