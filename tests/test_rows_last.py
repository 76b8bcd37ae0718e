"""Storing the rows last changes no result: NumPy is the oracle."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calib_bnn._core.jax_maps import WIDE
from calib_bnn._core.rows_last import RowsLast, WithRowsLast, in_usual_order
from tests.bnn.common import unoptimised

# Of the library, rows (n, 3), weights (3, 3) and draws of weights (2, 3, 3).
STEPS = [
    lambda xp, x, w, d: w[0] - x / (1 + xp.abs(w[:1])) ** 2,
    lambda xp, x, w, d: xp.where((x > 0) & ~(x[:, :1] >= w[1]), -x, 1.0),
    lambda xp, x, w, d: xp.clip(x, -0.5, w[0, 0] ** 2) - xp.max(x, axis=1, keepdims=True),
    lambda xp, x, w, d: xp.stack([xp.sum(x, axis=-1), x[:, 0], xp.min(x[:, 1:], axis=1)], axis=1),
    lambda xp, x, w, d: xp.concat([x[:, 2:], xp.take(w, xp.argmax(x, axis=1), axis=0)[:, 1:]], 1),
    lambda xp, x, w, d: xp.take(x, xp.argsort(w[0]), axis=1) @ w,
    lambda xp, x, w, d: xp.mean(xp.concat([xp.matmul(x, d), x * d[:, :1]], axis=0), axis=0),
    lambda xp, x, w, d: xp.matmul(w[:1], x[:, None, :] - w[:, :1])[:, 0, :],
    lambda xp, x, w, d: xp.sum(x[:, :, None] * x[..., None, :], axis=1),
    lambda xp, x, w, d: xp.reshape(xp.concat([x, x * x, -x], axis=1), (-1, 3, 3)) @ w[0],
    lambda xp, x, w, d: x + xp.reshape(xp.tanh(xp.reshape(xp.sort(x, axis=1), (-1,))), (-1, 3)),
    lambda xp, x, w, d: xp.stack([x, 2 * x], axis=-1)[..., 1] + xp.stack([x, -x])[1],
]


@pytest.mark.parametrize("n_rows", [1, 3])  # Three rows would hide a wrong axis from the shapes.
@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=3))
def test_any_steps_give_what_numpy_gives(n_rows, steps):
    rng = np.random.default_rng(0)
    shapes = (n_rows, 3), (3, 3), (2, 3, 3)
    expected, *weights = (rng.standard_normal(shape, np.float32) for shape in shapes)
    found, placed = RowsLast(jax.device_put(expected.T)), jax.device_put(weights)
    with unoptimised():
        for step in steps:
            expected, found = step(np, expected, *weights), step(WithRowsLast(WIDE), found, *placed)
        assert found.shape == expected.shape
        np.testing.assert_allclose(in_usual_order(found), expected, rtol=1e-4, atol=1e-5)
