"""Fits that several files share. Each new number of classes or shape of network compiles anew."""

import os
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import jax
import jax.experimental
import numpy as np

from calib_bnn import BNNCalibrator
from tests.common import overconfident


def bnn(**params):
    return BNNCalibrator(**{"random_state": 0} | params)


@cache
def fitted(n_classes=3, **params):
    """On 2,000 over-confident rows. Copy it before you change it."""
    return bnn(**params).fit(*overconfident(2000, n_classes)[:2])


def divergence(truth, proba):
    return np.sum(truth * np.log(truth / proba)) / len(truth)


def coverage(model, X, truth):
    """How often the 90% intervals hold the true probabilities above 2%."""
    lower, upper = model.predict_interval(X)
    return np.mean(((lower < truth) & (truth < upper))[truth > 0.02])


def x64():
    home = jax if hasattr(jax, "enable_x64") else jax.experimental  # It moved in JAX 0.8.
    return home.enable_x64(True)


@contextmanager
def unoptimised():
    """For programs that run only briefly: they compile five times faster, and run half as fast."""
    before = jax.config.read(option := "jax_disable_most_optimizations")
    jax.config.update(option, True)
    try:
        yield
    finally:
        jax.config.update(option, before)


@contextmanager
def compilations():
    """A list of JAX's steps, from tracing on, towards new programs within the block."""
    steps, is_open = [], True
    jax.monitoring.register_event_duration_secs_listener(
        lambda name, *_, **__: is_open and steps.append(name)
    )
    try:
        yield steps
    finally:
        is_open = False


def run_python(*arguments, **environment):
    """In a new process, from the repository's root, and unoptimised. Returns what it printed."""
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"} | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
