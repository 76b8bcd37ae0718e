"""Small two-class problems with ties and weights, for comparing with slow oracles."""

import numpy as np
from hypothesis import strategies as st

from calib_bnn._core.reductions import BinarySet
from calib_bnn._core.tally import tally_rows


def noisy_problem(n_rows, seed, *, decimals=2, weighted=True):
    """Probabilities, with ties and perhaps exact 0 and 1; their labels; and weights."""
    rng = np.random.default_rng(seed)
    proba = rng.random(n_rows).round(decimals)
    y = (rng.random(n_rows) < 0.1 + 0.8 * proba**2).astype(int)
    return proba, y, rng.uniform(0.2, 3, n_rows) if weighted else np.ones(n_rows)


def tally_of(scores, y, weights):
    return tally_rows(BinarySet(*np.array([scores, y, weights], dtype=float)))


def positive(calibrator, scores):
    return calibrator.predict_proba(scores)[:, 1]


_row = st.tuples(st.integers(-6, 6), st.integers(0, 1), st.sampled_from([1, 1, 2, 7, 0.3]))
# Margins, labels and weights.
small_problems = st.lists(_row, min_size=1, max_size=25).map(lambda rows: np.array(rows, float).T)
