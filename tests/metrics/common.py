import numpy as np


def draw(n_rows=200, n_classes=3, seed=0, sharpen=1.5):
    """Labels, and probabilities whose logits are ``sharpen`` times the true ones."""
    rng = np.random.default_rng(seed)
    truth = rng.dirichlet(np.ones(n_classes), n_rows)
    y = (rng.random((n_rows, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    return y, truth**sharpen / (truth**sharpen).sum(axis=1, keepdims=True)
