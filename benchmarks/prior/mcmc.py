"""The last layer's posterior beside a long run of NUTS, on a small two-class problem.

Both are over the same weights and prior.
"""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit

from calib_bnn import BNNCalibrator
from calib_bnn._core import CalibrationSet
from calib_bnn._inference.variational.weights import WeightDraw
from calib_bnn.bnn._last_layer import fit_last_layers, last_layer_posterior
from calib_bnn.bnn._training_rows import deal_rows, prepare_rows
from calib_bnn.datasets import make_scores

N_DRAWS = 20_000


def sample(design: np.ndarray, offset: np.ndarray, labels: np.ndarray) -> np.ndarray:
    def log_density(weights: jax.Array) -> jax.Array:
        signed = (2 * labels - 1) * (offset + design @ weights)
        return jax.nn.log_sigmoid(signed).sum() - weights @ weights / 2

    warm_key, run_key = jax.random.split(jax.random.key(0))
    adaptation = blackjax.window_adaptation(blackjax.nuts, log_density)
    (state, tuned), _ = adaptation.run(warm_key, jnp.zeros(design.shape[1]), 1000)
    kernel = blackjax.nuts(log_density, **tuned)

    def step(state: tuple, key: jax.Array) -> tuple:
        state = kernel.step(key, state)[0]
        return state, state.position

    return np.asarray(jax.lax.scan(step, state, jax.random.split(run_key, N_DRAWS))[1])


def main() -> None:
    scores, y, _ = make_scores(200, random_state=0)
    data = CalibrationSet(scores, y, np.ones(len(y)))
    plan, dealt, _ = deal_rows(data, BNNCalibrator().get_params(), seed=0)
    rows = prepare_rows(dealt, plan)
    prior = plan.prior
    for name, laplace in zip(("tight", "loose"), fit_last_layers(rows, plan), strict=True):
        fitted = last_layer_posterior(laplace, plan, seed=0)
        # The log-odds are linear in the last layer, so its zero and unit vectors give the design.
        draw = WeightDraw(fitted.named(np.eye(prior.size + 1, prior.size, k=-1)))
        log_odds = np.diff(fitted.network.logits(np, draw, rows.table))[..., 0]
        offset, design = log_odds[0], (log_odds[1:] - log_odds[0]).T
        exact = offset + sample(design, offset, rows.data.labels) @ design.T

        noise = np.random.default_rng(0).standard_normal((N_DRAWS, prior.size))
        ours = offset + (fitted.weights.mean + noise * fitted.weights.deviation) @ design.T
        gap = np.abs(expit(ours).mean(axis=0) - expit(exact).mean(axis=0))
        low, high = np.quantile(ours.std(axis=0) / exact.std(axis=0), [0, 1])
        print(
            f"{name} prior: means differ by {gap.max():.4f} at most, "
            f"and deviations are {low:.2f} to {high:.2f} of NUTS's"
        )


if __name__ == "__main__":
    main()
