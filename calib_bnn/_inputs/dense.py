"""Token and pixel scores of any rank, read as the rows of one table, a block at a time.

A position is a token or a pixel. They are numbered in C order, through one array after another.
"""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from calib_bnn._inputs.arrays import Ints, preview, row_blocks, unwrap
from calib_bnn._inputs.memory import check_memory

_BLOCK_SCORES = 1 << 20

Shape: TypeAlias = tuple[int, ...]


class Block(NamedTuple):
    """Consecutive positions, as a part of each of the arrays that they lie in."""

    start: int
    stop: int
    parts: list[tuple[int, tuple[slice, ...]]]


class DenseScores:
    """One array or a list of them. They stay where they are: on disk, or on a device."""

    def __init__(self, X: Any, class_axis: int) -> None:
        self.is_list = _is_list(X) and any(_as_sliceable(part, "X").ndim > 1 for part in X)
        self.arrays = [_as_sliceable(array, "X") for array in (X if self.is_list else [X])]
        if any(hasattr(array, "columns") for array in (X if self.is_list else [X])):
            raise ValueError(
                "X is a data frame, whose headers would go unread. Pass X.to_numpy(), with the "
                "columns in the order of the classes, or give the table to a plain calibrator."
            )
        first = tuple(self.arrays[0].shape)
        self.rank = len(first)
        if self.rank < 2 or not -self.rank <= class_axis < self.rank:
            raise ValueError(
                f"{self._name('X', 0)} has shape {first}; expected an axis of positions or more, "
                f"and the classes on axis {class_axis}."
            )
        self.axis, self.width = class_axis % self.rank, first[class_axis]
        self.check_layout(self.rank, self.width)
        self.shapes = [self._without_classes(tuple(array.shape)) for array in self.arrays]
        self.starts = np.cumsum([0, *map(math.prod, self.shapes)])
        if not self.starts[-1] or not self.width:
            raise ValueError(f"X has no scores (shape {first}). Pass at least one position.")

    @property
    def n_items(self) -> int:
        """The number of images or sentences."""
        return len(self.arrays) if self.is_list else self.shapes[0][0]

    def check_layout(self, rank: int, width: int, class_axis: int | None = None) -> None:
        class_axis = self.axis if class_axis is None else class_axis
        for index, array in enumerate(self.arrays):
            check_dense_shape(self._name("X", index), tuple(array.shape), rank, class_axis, width)

    def align(self, values: Any, name: str, *, may_be_by_item: bool = False) -> list[Any]:
        """A value for each position, such as the labels, as arrays beside those of the scores."""
        if self.is_list and (not hasattr(values, "__len__") or len(values) != self.n_items):
            seen = f"{len(values)} entries" if hasattr(values, "__len__") else "no length"
            raise ValueError(f"{name} has {seen}; expected one for each of X's {self.n_items}.")
        arrays = [_as_sliceable(array, name) for array in (values if self.is_list else [values])]
        for index, (array, shape) in enumerate(zip(arrays, self.shapes, strict=True)):
            seen_shape = tuple(array.shape)
            if may_be_by_item and seen_shape == (() if self.is_list else shape[:1]):
                arrays[index] = np.broadcast_to(unwrap(array, name), shape[::-1]).T
            elif seen_shape == self._with_classes(shape, 1):
                arrays[index] = array[(slice(None),) * self.axis + (0,)]
            elif seen_shape != shape:
                whole = self._with_classes(shape, self.width)
                raise ValueError(
                    f"{self._name(name, index)} has shape {seen_shape}; expected {shape}: that of "
                    f"{self._name('X', index)}, {whole}, without its axis {self.axis}. "
                    + (
                        "For a lone score at each position, give X a class axis of size 1; for "
                        "one-hot labels, pass their argmax."
                        if seen_shape == whole
                        else "Check class_axis, which counts the axes of each array in a list."
                    )
                )
        return arrays

    def blocks(self) -> Iterator[Block]:
        size = max(1, _BLOCK_SCORES // self.width)
        block = Block(0, 0, [])
        for index, shape in enumerate(self.shapes):
            for cut in _cuts(shape, size):
                block.parts.append((index, cut))
                block = block._replace(stop=block.stop + math.prod(_shape_of(cut)))
                if block.stop - block.start >= size:
                    yield block
                    block = Block(block.stop, block.stop, [])
        if block.parts:
            yield block

    def rows(self, block: Block) -> NDArray[Any]:
        parts = (self.arrays[i][self._with_classes(cut, slice(None))] for i, cut in block.parts)
        moved = (np.moveaxis(np.asarray(unwrap(part, "X")), self.axis, -1) for part in parts)
        return np.concatenate([part.reshape(-1, self.width) for part in moved])

    def take(self, positions: Ints) -> NDArray[Any]:
        """The rows at these rising positions. It is a view if they are all, and lie as a table."""
        if not self.is_list and len(positions) == self.starts[-1] and self.axis == self.rank - 1:
            return np.asarray(unwrap(self.arrays[0], "X")).reshape(-1, self.width)
        work = f"Reading {len(positions):,} positions of {self.width:,} scores"
        check_memory(work, 4.0 * len(positions) * self.width, "Lower max_rows.")
        taken = np.empty((0, self.width), np.float16)
        for block in self.blocks():
            low, high = np.searchsorted(positions, [block.start, block.stop])
            if low < high:
                rows = self.rows(block)[positions[low:high] - block.start]
                if not low:
                    taken = np.empty((len(positions), self.width), rows.dtype)
                taken = taken.astype(np.result_type(taken, rows), copy=False)
                taken[low:high] = rows
        return taken

    def map_rows(self, function: Callable[[NDArray[Any]], NDArray[Any]]) -> list[NDArray[Any]]:
        """Apply a function from (n, width) to (m, n, c). Each array gains a first axis of m."""
        results: list[NDArray[Any]] = []
        for block in self.blocks():
            with self.naming_positions(np.arange(block.start, block.stop)):
                answers = function(self.rows(block))
            m, _, c = answers.shape
            results = results or [
                np.empty((m, *self._with_classes(shape, c)), answers.dtype) for shape in self.shapes
            ]
            for index, cut in block.parts:
                part, answers = np.split(answers, [math.prod(_shape_of(cut))], axis=1)
                target = np.moveaxis(results[index], 1 + self.axis, -1)
                target[:, *cut] = part.reshape(m, *_shape_of(cut), c)
        return results

    def items_of(self, positions: Ints) -> Ints:
        if self.is_list:
            return np.searchsorted(self.starts, positions, side="right") - 1
        return positions // math.prod(self.shapes[0][1:])

    @contextmanager
    def naming_positions(self, positions: Ints) -> Iterator[None]:
        """Turn an error about one of these rows into one about its place in the user's array."""

        def place(row: re.Match[str]) -> str:
            position = positions[min(int(row[1]), len(positions) - 1)]
            index = int(np.searchsorted(self.starts, position, side="right")) - 1
            within = np.unravel_index(position - self.starts[index], self.shapes[index])
            return f"position {tuple(map(int, within))}" + f" of array {index}" * self.is_list

        try:
            yield
        except ValueError as error:
            if len(error.args) == 1:
                error.args = (re.sub(r"\brow (\d+)", place, str(error)),)
            raise

    def _name(self, name: str, index: int) -> str:
        return f"{name}[{index}]" if self.is_list else name

    def _without_classes(self, shape: Shape) -> Shape:
        return shape[: self.axis] + shape[self.axis + 1 :]

    def _with_classes(self, axes: tuple[Any, ...], entry: Any) -> tuple[Any, ...]:
        return (*axes[: self.axis], entry, *axes[self.axis :])


def values_in(arrays: list[Any], block: Block, name: str) -> NDArray[Any]:
    """A block of what ``align`` gave."""
    parts = (unwrap(arrays[index][cut], name) for index, cut in block.parts)
    return np.concatenate([np.ravel(part) for part in parts])


def check_dense_shape(name: str, shape: Shape, rank: int, class_axis: int, width: int) -> None:
    if len(shape) != rank or shape[class_axis] != width:
        expected = ["any"] * rank
        expected[class_axis] = str(width)
        raise ValueError(
            f"{name} has shape {shape}; expected ({', '.join(expected)}), with the classes on "
            f"axis {class_axis}."
        )


def _is_list(X: Any) -> bool:
    is_objects = getattr(X, "dtype", None) == np.dtype(object) and X.ndim == 1
    return isinstance(X, list | tuple) or is_objects


def _as_sliceable(array: Any, name: str) -> Any:
    if np.ma.is_masked(array) or issparse(array):
        raise ValueError(
            f"{name} is a {type(array).__name__}. Pass a plain array, with ignore_label in y at "
            "the positions that do not count."
        )
    # Tensors and stored arrays, such as HDF5's, are converted only a block at a time.
    if hasattr(array, "detach") or len(getattr(array, "shape", ())) > 2:
        return array
    try:
        return np.asarray(unwrap(array, name))
    except ValueError:
        lengths = preview([len(part) if hasattr(part, "__len__") else 1 for part in array])
        raise ValueError(
            f"{name} has parts of the unequal lengths {lengths}. Pad the labels with ignore_label "
            "to the shape of the scores; or pass both as lists, with a class axis in each array of "
            "scores."
        ) from None


def _cuts(shape: Shape, size: int) -> Iterator[tuple[slice, ...]]:
    """Boxes of up to ``size`` consecutive positions."""
    inner = math.prod(shape[1:])
    for rows in row_blocks(shape[0] if inner else 0, inner, size):
        whole = [tuple(slice(0, length) for length in shape[1:])]
        for rest in whole if inner <= size else _cuts(shape[1:], size):
            yield (rows, *rest)


def _shape_of(cut: tuple[slice, ...]) -> Shape:
    return tuple(span.stop - span.start for span in cut)
