"""The experiments of "Offline deep models calibration with Bayesian neural networks"."""
