import numpy as np
from scipy.special import expit


def draw(n_rows=200, n_classes=3, seed=0, sharpen=1.5):
    """Labels, and probabilities whose logits are ``sharpen`` times the true ones."""
    rng = np.random.default_rng(seed)
    truth = rng.dirichlet(np.ones(n_classes), n_rows)
    y = (rng.random((n_rows, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    return y, truth**sharpen / (truth**sharpen).sum(axis=1, keepdims=True)


def draw_risks(n_rows, centre, slope=1.0, shift=0.0, seed=0):
    """Outcomes, their predicted risks, and their true risks."""
    rng = np.random.default_rng(seed)
    spread = rng.normal(0, 1.2, n_rows)
    truth = expit(centre + shift + slope * spread)
    return (rng.random(n_rows) < truth).astype(int), expit(centre + spread), truth


def sample_by_label(y, risk):
    """Every event and a tenth of the other rows, with the weights that undo that."""
    kept = (y == 1) | (np.arange(len(y)) % 10 == 0)
    return y[kept], risk[kept], np.where(y[kept], 1.0, 10.0)
