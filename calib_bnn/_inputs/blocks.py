"""Work on large arrays a block of rows at a time."""

from collections.abc import Iterator
from typing import Any

# Half a megabyte of float64, so that a block and its temporaries stay in cache.
CACHE_ELEMENTS = 1 << 16


def row_blocks(n_rows: int, row_size: int, elements: int = CACHE_ELEMENTS) -> Iterator[slice]:
    """Cut ``n_rows`` into slices that hold about ``elements`` numbers each."""
    step = max(1, elements // max(1, row_size))
    for start in range(0, n_rows, step):
        yield slice(start, min(start + step, n_rows))


def is_dask_array(data: Any) -> bool:
    return type(data).__module__.startswith("dask.array")
