"""Arrays: their types, reading any container as one, and going through their rows."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Flags: TypeAlias = NDArray[np.bool_]
Seed: TypeAlias = int | np.random.RandomState | None

# A module that follows the Python array API standard, and one of its arrays.
Namespace: TypeAlias = Any
Array: TypeAlias = Any
# Half a megabyte of float64, so that a block and its temporaries stay in cache.
CACHE_ELEMENTS = 1 << 16


@cache
def _keep_scratch_memory() -> None:
    """Until glibc has freed one large array, it returns each block's temporaries to the system.

    The next block's page faults then make a fit up to 1.3 times slower. No page here is touched.
    """
    np.empty(16 * CACHE_ELEMENTS)


def row_blocks(n_rows: int, row_size: int, elements: int = CACHE_ELEMENTS) -> Iterator[slice]:
    """Cut ``n_rows`` into slices that hold about ``elements`` numbers each."""
    _keep_scratch_memory()
    step = max(1, elements // max(1, row_size))
    for start in range(0, n_rows, step):
        yield slice(start, min(start + step, n_rows))


def is_dask_array(data: Any) -> bool:
    return type(data).__module__.startswith("dask.array")


def first_row(bad: ArrayLike) -> int:
    """The first row in which ``bad`` holds anywhere."""
    return int(np.unravel_index(np.argmax(bad), np.shape(bad))[0])


def renumber_rows(message: str, first_index: int) -> str:
    """An error about a block of rows, as one about the whole array."""
    return re.sub(r"(?<=\brow )\d+", lambda row: str(int(row[0]) + first_index), message)


def row_keys(scores: NDArray[Any]) -> NDArray[np.uint64]:
    """A hash of each row's values."""
    # Integer arithmetic wraps exactly, so equal rows get equal keys wherever they stand.
    multipliers = np.random.RandomState(0).randint(2**63, size=scores.shape[1], dtype=np.uint64)
    keys = np.empty(len(scores), np.uint64)
    for rows in row_blocks(*scores.shape):
        bits = scores[rows].astype(np.float64).view(np.uint64)
        keys[rows] = (bits ^ (bits >> np.uint64(31))) @ (multipliers | np.uint64(1))
    return keys


def preview(values: ArrayLike, limit: int = 8) -> str:
    """The start of a list of values, for an error message."""
    items = np.asarray(values).tolist()
    return f"[{', '.join(map(repr, items[:limit]))}{', ...' if len(items) > limit else ''}]"


def unwrap(data: Any, name: str) -> Any:
    if hasattr(data, "detach"):  # A torch tensor, which may track gradients or be bfloat16.
        data = data.detach().cpu()
        return (data.float() if "bfloat16" in str(data.dtype) else data).numpy()
    if hasattr(data, "__cuda_array_interface__") or type(data).__module__.startswith("cupy"):
        # cuDF and CuPy refuse to leave the GPU unless they are asked to.
        for method in ("to_pandas", "get"):
            if hasattr(data, method):
                return getattr(data, method)()
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        raise ValueError(
            f"{name} has a masked value in row {first_row(np.ma.getmaskarray(data))}. "
            "Drop or fill the masked rows."
        )
    return data


def as_numbers(data: Any, name: str) -> NDArray[Any]:
    """Read any container as a numeric array with at least one row, copying only if it must.

    The values are not looked at, and the dtype is kept, so a memory map stays on disk.
    """
    data = unwrap(data, name)
    if not (isinstance(data, np.ndarray) and data.dtype.kind in "fiu"):
        data = check_array(
            data,
            dtype=[np.float64, np.float32],
            ensure_2d=False,
            allow_nd=True,
            ensure_all_finite=False,
            ensure_min_samples=0,
            input_name=name,
        )
    array = np.asarray(data)
    if array.ndim not in (1, 2):
        raise ValueError(
            f"{name} has shape {array.shape}; expected (rows,) or (rows, columns). "
            "Reshape your data so that each row is one example."
        )
    if len(array) == 0:
        raise ValueError(f"{name} has no rows (shape {array.shape}). Pass at least one example.")
    if array.size == 0:
        raise ValueError(
            f"{name} has 0 feature(s) (shape={array.shape}) while a minimum of 1 is required."
        )
    return array


def check_length(name: str, length: int, n_rows: int) -> None:
    if length != n_rows:
        raise ValueError(
            f"{name} has {length} rows but there are {n_rows} rows of scores: inconsistent numbers "
            "of samples. Pass one entry for each row, in the same order."
        )
