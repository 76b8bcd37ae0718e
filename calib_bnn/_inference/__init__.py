"""Solvers. They take a loss and arrays, and know no estimator.

A loss is a function from parameters to a ``newton.Point``. With a ``newton.Prior``,
``laplace.Laplace(loss(theta), prior)`` is the posterior after one Newton step, and
``laplace.find_posterior`` is that at the mode. ``laplace.EmpiricalBayes`` learns the prior's
variances. ``logistic`` is the shortest example.
"""
