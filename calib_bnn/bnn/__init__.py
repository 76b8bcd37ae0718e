"""The Bayesian neural network calibrator."""

__all__: list[str] = []
