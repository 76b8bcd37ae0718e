"""Calibrators built from classifiers and other calibrators."""

__all__: list[str] = []
