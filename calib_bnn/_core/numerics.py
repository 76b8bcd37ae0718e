"""What maps need beyond the array API standard, and the few places where NumPy gets help.

``where`` guards the arguments of a function and not only its result, so gradients stay finite.
"""

from collections.abc import Callable

import numpy as np

from calib_bnn._inputs.arrays import Array, Namespace, row_blocks

_SHORT_ROW = 48


def softmax(
    xp: Namespace, logits: Array, *, overwrite: bool = False, least: float | None = None
) -> Array:
    """With ``overwrite``, no class trails the top one by more than ``least``."""
    if overwrite and xp is np:  # On long rows, fresh memory costs as much as the arithmetic.
        logits -= logits.max(axis=-1, keepdims=True)
        if least is not None:
            logits.clip(least, 0.0, out=logits)
        np.exp(logits, out=logits)
        logits /= logits.sum(axis=-1, keepdims=True)
        return logits
    terms = xp.exp(logits - xp.max(logits, axis=-1, keepdims=True))
    return terms / xp.sum(terms, axis=-1, keepdims=True)


def expit(xp: Namespace, x: Array) -> Array:
    lesser_odds = xp.exp(xp.where(x < 0, x, -x))
    return xp.where(x < 0, lesser_odds, 1.0) / (1 + lesser_odds)


def log_expit(xp: Namespace, x: Array) -> Array:
    return xp.where(x < 0, x, 0.0) - xp.log1p(xp.exp(xp.where(x < 0, x, -x)))


def gaps_below_top(xp: Namespace, logits: Array, compress_above: float) -> Array:
    """How far each logit trails its row's largest. Wide gaps grow only logarithmically."""
    gaps = xp.max(logits, axis=-1, keepdims=True) - logits
    excess = xp.maximum(gaps - compress_above, 0.0)
    return xp.minimum(gaps, compress_above) + xp.log1p(excess)


def is_top(xp: Namespace, logits: Array) -> Array:
    """True at the first largest entry of each row."""
    columns = xp.arange(logits.shape[1], device=getattr(logits, "device", None))
    return columns == xp.argmax(logits, axis=1)[:, None]


def possibly(xp: Namespace, condition: Array) -> bool:
    """False where a step for rare values can be skipped. A traced program cannot look."""
    return xp is not np or bool(condition.any())


def by_column(xp: Namespace, values: Array) -> Array:
    """The same values. NumPy reduces short rows slowly, unless the last axis is stored first."""
    if xp is not np or values.shape[-1] >= _SHORT_ROW:
        return values
    first = np.ascontiguousarray(values.transpose(-1, *range(values.ndim - 1)))
    return first.transpose(*range(1, values.ndim), 0)


def in_memory(xp: Namespace, values: Array) -> Array:
    """The same values. JAX's compiler would work them out again for every draw that reads them."""
    return xp.in_memory(values) if hasattr(xp, "in_memory") else values


def in_row_blocks(
    xp: Namespace, function: Callable[[Array], Array], x: Array, row_size: int, elements: int
) -> Array:
    """``function(x)``, which NumPy takes in blocks. Rows are the result's last axis but one."""
    if xp is not np or len(x) * row_size <= elements:
        return function(x)
    parts = [function(x[rows]) for rows in row_blocks(len(x), row_size, elements)]
    return np.concatenate(parts, axis=-2)


class Patched:
    """An array library, with some of its names replaced."""

    def __init__(self, library: Namespace, **replacements: object) -> None:
        vars(self).update(replacements, _library=library)

    def __getattr__(self, name: str) -> Array:
        return getattr(self._library, name)
