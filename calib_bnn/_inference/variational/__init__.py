"""Variational inference with a factorised Gaussian posterior, for any model."""
