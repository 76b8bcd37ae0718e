import numpy as np
from scipy.special import softmax


def draw_labels(logits, rng):
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def affine_problem(n_rows, n_classes, *, mixing=0.3, seed=0):
    """Scores, labels drawn from ``softmax(W z + b)``, and the true ``W`` and ``b``."""
    rng = np.random.default_rng(seed)
    scores = 2 * rng.normal(size=(n_rows, n_classes))
    coef = mixing / np.sqrt(n_classes) * rng.normal(size=(n_classes, n_classes))
    np.fill_diagonal(coef, rng.uniform(0.4, 1.0, n_classes))
    intercept = 0.4 * rng.normal(size=n_classes)
    intercept -= intercept.mean()
    return scores, draw_labels(scores @ coef.T + intercept, rng), coef, intercept


def beta_problem(n_rows, a, b, c, seed=0):
    """Probabilities, labels drawn from a beta map of them, and the true probabilities."""
    rng = np.random.default_rng(seed)
    proba = rng.uniform(0.01, 0.99, n_rows)
    logits = np.column_stack([b * np.log1p(-proba), a * np.log(proba) + c])
    return proba, draw_labels(logits, rng), softmax(logits, axis=1)
