"""Warnings and refusals about input. An inner fit does not repeat what the outer one has judged."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, TypeAlias

from calib_bnn.exceptions import AmbiguousScoresWarning

# What an outer call can take upon itself: the advice and the refusals of one category of warning,
# the check of a covariate's categories, or the digest of the rows. ``Warning`` covers them all.
Topic: TypeAlias = type[Warning] | Literal["categories", "digest"]

# Unlike a warnings filter, this is safe among threads.
_JUDGED: ContextVar[tuple[Topic, ...]] = ContextVar("judged", default=())


def is_wanted(topic: Topic) -> bool:
    return {topic, Warning}.isdisjoint(_JUDGED.get())


def advise(message: str, category: type[Warning]) -> None:
    """Warn at the line that called the package."""
    if not is_wanted(category):
        return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith("calib_bnn."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def refuse(message: str, category: type[Warning] = AmbiguousScoresWarning) -> None:
    """For input that has two readings or contradicts its labels, unless that has been judged."""
    if is_wanted(category):
        raise ValueError(message)


@contextmanager
def already_judged(*topics: Topic) -> Iterator[None]:
    """For work on a part of the rows. Without topics, it covers them all."""
    token = _JUDGED.set(_JUDGED.get() + (topics or (Warning,)))
    try:
        yield
    finally:
        _JUDGED.reset(token)
