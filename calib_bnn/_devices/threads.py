"""Blocks of rows on several cores. On their small products, BLAS's own threads only cost time."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from threading import Lock
from typing import TypeVar

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

Block = TypeVar("Block")
Result = TypeVar("Result")

# Beyond this many, the threads would mostly wait for the interpreter.
_MOST_THREADS = 4
_CORES = Lock()
_POOL: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _allowed_threads() -> int:
    if limits := [library["num_threads"] for library in _blas().info()]:
        return min(limits)
    # threadpoolctl cannot see every BLAS, such as Apple's, so we read the limit as a BLAS would.
    outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return (outermost.isdecimal() and int(outermost)) or cpu_count()


@contextmanager
def using_cores() -> Iterator[None]:
    """Take over the cores that BLAS may use, which is how users and joblib's workers limit them."""
    # The limit on BLAS holds for the whole process, so only one caller at a time may set it.
    if not _CORES.acquire(blocking=False):
        yield
        return
    try:
        n_threads = min(_allowed_threads(), _MOST_THREADS)
        with _blas().limit(limits=1), ThreadPoolExecutor(n_threads) as pool:
            token = _POOL.set(pool if n_threads > 1 else None)
            try:
                yield
            finally:
                _POOL.reset(token)
    finally:
        _CORES.release()


def map_blocks(work: Callable[[Block], Result], blocks: Iterable[Block]) -> Iterator[Result]:
    """``map``, which shares the work among the cores under :func:`using_cores`."""
    if (pool := _POOL.get()) is None:
        yield from map(work, blocks)
        return
    waiting: deque[Callable[[], Result]] = deque()
    for block in blocks:
        context = copy_context()  # It holds NumPy's error state.
        context.run(_POOL.set, None)
        task = partial(context.run, work, block)
        try:
            waiting.append(pool.submit(task).result)
        except RuntimeError:  # Pools take no work once the main thread has returned.
            waiting.append(task)
        if len(waiting) > 2 * _MOST_THREADS:
            yield waiting.popleft()()
    while waiting:
        yield waiting.popleft()()


def for_blocks(work: Callable[[Block], None], blocks: Iterable[Block]) -> None:
    deque(map_blocks(work, blocks), maxlen=0)
