"""Warnings and refusals about input. An inner fit does not repeat what the outer one has judged."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from calib_bnn.exceptions import AmbiguousScoresWarning

# Unlike a warnings filter, this is safe among threads.
_JUDGED: ContextVar[tuple[type[Warning], ...]] = ContextVar("judged", default=())


def is_wanted(category: type[Warning]) -> bool:
    return not issubclass(category, _JUDGED.get())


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
def already_judged(*categories: type[Warning]) -> Iterator[None]:
    """For work on a part of the rows. Without categories, it covers all advice."""
    token = _JUDGED.set(_JUDGED.get() + (categories or (Warning,)))
    try:
        yield
    finally:
        _JUDGED.reset(token)
