"""Simple random samples of rows, for steps that need only a rough answer.

The seeds are fixed, so the same rows always give the same result. A stride would be simpler, but
could fall in step with the labels.
"""

import numpy as np

from calib_bnn._inputs.arrays import Ints


def with_replacement(n_rows: int, size: int) -> Ints | slice:
    """``size`` rows, or all if there are no more. Its cost does not grow with ``n_rows``."""
    return slice(None) if n_rows <= size else np.random.default_rng(0).integers(n_rows, size=size)


def without_replacement(n_rows: int, size: int) -> Ints:
    """At most ``size`` distinct rows, in their order."""
    return np.sort(np.random.RandomState(0).permutation(n_rows)[:size])
