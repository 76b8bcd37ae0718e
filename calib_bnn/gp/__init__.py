"""Gaussian-process calibrators."""

__all__: list[str] = []
