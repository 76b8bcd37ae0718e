"""Solvers. They take a loss and arrays, and know no estimator."""
