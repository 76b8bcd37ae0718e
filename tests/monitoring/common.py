"""Streams and samples whose truth is known."""

import numpy as np
from scipy.special import softmax


def stream(n_rows, n_classes=2, *, shift=0.0, temperature=1.0, moved=slice(None), seed=0):
    """Labels and probabilities. In the ``moved`` rows class 1's true log-odds are shifted."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 1.2, (n_rows, n_classes))
    truth = logits.copy()
    truth[moved] = logits[moved] / temperature + shift * (np.arange(n_classes) == 1)
    return (truth + rng.gumbel(size=truth.shape)).argmax(axis=1), softmax(logits, axis=1)


def sample(rng, n_rows, rates, *, gap=2.0, noise=1.0, temperature=1.0):
    """Labels and probabilities of Gaussian classes, which are calibrated under equal rates."""
    y = rng.choice(len(rates), n_rows, p=np.divide(rates, np.sum(rates)))
    inputs = rng.normal(gap * (y[:, None] == np.arange(len(rates))), noise)
    return y, softmax(gap * inputs / temperature, axis=1)
