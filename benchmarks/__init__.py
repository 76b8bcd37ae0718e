"""Benchmarks. Run each from the top of the checkout with ``python -m benchmarks.NAME``."""
