"""Scores of a miscalibrated classifier of Gaussian classes."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.optimize import brentq
from scipy.special import ndtr, roots_hermitenorm, softmax

from calib_bnn._core.reading import learn_reader
from calib_bnn._inputs.arrays import Floats, Ints, Seed, as_numbers, row_blocks
from calib_bnn._inputs.params import check_choice, check_count, check_number, draw_seed
from calib_bnn._inputs.scores import check_values
from calib_bnn.datasets._distortions import BY_NAME

DISTORTIONS = tuple(BY_NAME)


def make_scores(
    n_samples: int = 1000,
    *,
    n_classes: int = 2,
    distortion: str = "overconfident",
    accuracy: float = 0.8,
    dtype: DTypeLike = np.float64,
    random_state: Seed = None,
) -> tuple[Floats, Ints, Floats]:
    """Draw a miscalibrated model's logits, the labels, and the probabilities it should have given.

    The model starts as the Bayes classifier of equally likely Gaussian classes, and is then
    distorted. Each label is drawn from its row of ``true_proba``, so no calibrator can do better.
    The problem does not depend on ``random_state``: two seeds give a calibration and a test set.

    Parameters
    ----------
    n_samples : int, default=1000
    n_classes : int, default=2
    distortion : str, default="overconfident"
        One of ``DISTORTIONS``:

        - ``"none"``: the model is calibrated.
        - ``"overconfident"``, ``"underconfident"``: its logits are 2.5 times too large, or small.
        - ``"shifted"``: they carry a bias, from -1 for the first class to 1 for the last.
        - ``"mixed"``: that bias, and a gap ``g`` below the top logit is reported as
          ``1.5 g + 0.05 g²``, so that over-confidence grows in the tail.
        - ``"non_monotone"``: a class whose reported log-odds are ``m`` has a true probability in
          proportion to ``sigmoid(m (1 - 4 exp(-m²)))``, which falls as ``m`` passes 0.
    accuracy : float, default=0.8
        The accuracy of the model before it is distorted, between ``1 / n_classes`` and 1.
    dtype : {numpy.float64, numpy.float32}, default=numpy.float64
        The type of ``scores`` and ``true_proba``.
    random_state : int, RandomState or None, default=None

    Returns
    -------
    scores : ndarray of shape (n_samples, n_classes)
        The model's logits. Their softmax holds the same information.
    y : ndarray of shape (n_samples,)
        Labels from 0 to ``n_classes - 1``.
    true_proba : ndarray of shape (n_samples, n_classes)
        ``P(y | scores)``.

    Examples
    --------
    >>> from calib_bnn.datasets import make_scores
    >>> scores, y, true_proba = make_scores(500, n_classes=3, distortion="shifted", random_state=0)
    >>> scores.shape, y.shape, true_proba.shape
    ((500, 3), (500,), (500, 3))
    """
    shape = check_count("n_samples", n_samples), check_count("n_classes", n_classes, minimum=2)
    check_choice("distortion", distortion, DISTORTIONS)
    check_choice("dtype", np.dtype(dtype).name, ("float64", "float32"))
    check_number("accuracy", accuracy, 1 / n_classes, 1, strict=True)
    separation = _separation(n_classes, accuracy)
    rng = np.random.RandomState(draw_seed(random_state))
    sources, quantiles = rng.randint(n_classes, size=n_samples), rng.random_sample(n_samples)

    scores, true_proba = np.empty(shape, dtype), np.empty(shape, dtype)
    y = np.empty(n_samples, dtype=np.int64)
    for rows in row_blocks(*shape):
        features = rng.standard_normal(scores[rows].shape)
        features[np.arange(len(features)), sources[rows]] += separation
        scores[rows] = BY_NAME[distortion].scores(separation * features)
        true_proba[rows] = proba = _truth(scores[rows], distortion)
        y[rows] = (proba[:, :-1].cumsum(axis=1) <= quantiles[rows, None]).sum(axis=1)
    return scores, y, true_proba


def true_probabilities(scores: ArrayLike, *, distortion: str = "overconfident") -> Floats:
    """The ideal calibration map of a :func:`make_scores` problem, at any logits.

    Parameters
    ----------
    scores : array-like of shape (n, K), or (n,) for two classes
        Logits, or the margin of class 1.
    distortion : str, default="overconfident"

    Returns
    -------
    ndarray of shape (n, K)

    Examples
    --------
    >>> from calib_bnn.datasets import true_probabilities
    >>> true_probabilities([2.0], distortion="shifted")
    array([[0.5, 0.5]])
    """
    check_choice("distortion", distortion, DISTORTIONS)
    given = as_numbers(scores, "scores")
    given = given.reshape(len(given), -1)
    check_values(given)
    return _truth(learn_reader(given, "logits").logits(given), distortion)


def _truth(scores: Floats, distortion: str) -> Floats:
    return softmax(BY_NAME[distortion].true_logits(scores.astype(np.float64)), axis=1)


@lru_cache
def _separation(n_classes: int, accuracy: float) -> float:
    """How far along its own axis each unit Gaussian must lie for this Bayes accuracy."""
    noise, weights = roots_hermitenorm(100)

    def excess(separation: float) -> float:
        return np.average(ndtr(noise + separation) ** (n_classes - 1), weights=weights) - accuracy

    return brentq(excess, -1.0, 40.0)
