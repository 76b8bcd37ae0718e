"""Toy problems whose true probabilities are known."""

from calib_bnn.datasets._toy import DISTORTIONS, make_scores, true_probabilities

__all__ = ["DISTORTIONS", "make_scores", "true_probabilities"]
