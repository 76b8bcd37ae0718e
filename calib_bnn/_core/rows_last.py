"""An array library over JAX that stores the rows as the last axis, whatever a map calls it.

A CPU's vector units run along the last axis, where a few classes would leave them idle. Maps keep
their one definition: operations that are not listed here get the arrays in their usual order.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, partialmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from calib_bnn._inputs.arrays import Array, Namespace

_ELEMENTWISE = {
    *("abs", "asinh", "astype", "clip", "exp", "expm1", "log", "log1p", "maximum", "minimum"),
    *("ones_like", "round", "sqrt", "tanh", "where"),
}
_REDUCTIONS = {"any", "max", "mean", "min", "sum"}
_ARITHMETIC = ("add", "and", "floordiv", "mul", "or", "pow", "sub", "truediv")


@jax.tree_util.register_dataclass
@dataclass(eq=False)
class RowsLast:
    """The array ``moveaxis(stored, -1, axis)``."""

    stored: jax.Array
    axis: int = field(default=-2, metadata={"static": True})  # from the end, as broadcasts count

    @property
    def shape(self) -> tuple[int, ...]:
        *others, n_rows = self.stored.shape
        others.insert(self.ndim + self.axis, n_rows)
        return tuple(others)

    @property
    def ndim(self) -> int:
        return self.stored.ndim

    @property
    def dtype(self) -> Any:
        return self.stored.dtype

    def __getitem__(self, key: Any) -> Array:
        parts = list(key) if isinstance(key, tuple) else [key]
        rest = [slice(None)] * (self.ndim - sum(part not in (None, ...) for part in parts))
        at = parts.index(...) if ... in parts else len(parts)
        parts[at : at + 1] = rest
        at = [index for index, part in enumerate(parts) if part is not None][self.axis]
        if parts.pop(at) != slice(None):
            return in_usual_order(self)[key]
        n_later = sum(not isinstance(part, int) for part in parts[at:])
        return RowsLast(self.stored[(*parts, slice(None))], -1 - n_later)

    def __matmul__(self, other: Array) -> Array:
        return _matmul(self, other)

    def __rmatmul__(self, other: Array) -> Array:
        return _matmul(other, self)

    def _operate(self, function: Callable[..., Array], *others: Any) -> Array:
        return _elementwise(function, self, *others)

    def _reflect(self, function: Callable[..., Array], other: Any) -> Array:
        return _elementwise(function, other, self)

    def _stored_axis(self, axis: int) -> int:
        """Where another axis than that of the rows is stored, counted from the end."""
        axis = axis % self.ndim - self.ndim
        assert axis != self.axis, "A map treats each row by itself."
        return axis - (axis > self.axis)


def _multiply(left: Array, right: Array) -> Array:
    """In float64 it is rounded, as NumPy's is, and never fused with a sum.

    Fused in one place and not in another, a row's largest logit could differ from itself.
    """
    product = left * right
    return jnp.where(product == 0, 0, product) if product.dtype == np.float64 else product


for _name in (*_ARITHMETIC, "eq", "ge", "gt", "invert", "le", "lt", "ne", "neg"):
    _function = _multiply if _name == "mul" else getattr(operator, f"__{_name}__")
    setattr(RowsLast, f"__{_name}__", partialmethod(RowsLast._operate, _function))
    if _name in _ARITHMETIC:
        setattr(RowsLast, f"__r{_name}__", partialmethod(RowsLast._reflect, _function))


def in_usual_order(x: Any) -> Any:
    return jnp.moveaxis(x.stored, -1, x.axis) if isinstance(x, RowsLast) else x


def in_memory(x: jax.Array) -> jax.Array:
    """The same values, which XLA then works out once. On a CPU it ignores a barrier."""
    return jax.lax.dynamic_update_slice(x, x[(slice(1),) * x.ndim], (0,) * x.ndim)


class WithRowsLast:
    """``library``, for arrays of which some are ``RowsLast``."""

    def __init__(self, library: Namespace) -> None:
        self._library = library
        self.concat, self.matmul, self.reshape, self.stack = _concat, _matmul, _reshape, _stack
        self.in_memory = partial(_elementwise, in_memory)
        self.argmax = partial(_reduce, _argmax)
        self.take = partial(_take, library.take)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._library, name)
        if isinstance(found, type):
            return found
        rule = _elementwise if name in _ELEMENTWISE else _reduce if name in _REDUCTIONS else _plain
        return partial(rule, found)


def _plain(function: Callable[..., Array], *arguments: Any, **options: Any) -> Array:
    return function(*map(in_usual_order, arguments), **options)


def _aligned(operands: Sequence[Any]) -> tuple[list[Any], int | None]:
    """The operands as they would be stored, and their axis of rows, if they agree on one."""
    holders = [each for each in operands if isinstance(each, RowsLast)]
    if len({each.axis for each in holders}) != 1:
        return list(map(in_usual_order, operands)), None
    axis = holders[0].axis

    def stored(x: Any) -> Any:
        if isinstance(x, RowsLast):
            return x.stored
        if not (isinstance(x, jax.Array) and x.ndim):
            return x
        return jnp.moveaxis(x[(None,) * (-axis - x.ndim)], axis, -1)

    return list(map(stored, operands)), axis


def _elementwise(function: Callable[..., Array], *operands: Any, **options: Any) -> Array:
    stored, axis = _aligned(operands)
    result = function(*stored, **options)
    return result if axis is None else RowsLast(result, axis)


def _reduce(function: Callable[..., Array], x: Array, axis: int, keepdims: bool = False) -> Array:
    if not isinstance(x, RowsLast):
        return function(x, axis=axis, keepdims=keepdims)
    at = x._stored_axis(axis)
    is_lost = at >= x.axis and not keepdims
    return RowsLast(function(x.stored, axis=at, keepdims=keepdims), x.axis + is_lost)


def _argmax(x: jax.Array, axis: int, keepdims: bool) -> jax.Array:
    """Two plain reductions fill the vector units, and one of pairs does not."""
    places = jax.lax.broadcasted_iota(np.int32, x.shape, axis % x.ndim)
    is_largest = x == x.max(axis, keepdims=True)
    return jnp.where(is_largest, places, x.shape[axis]).min(axis, keepdims=keepdims)


def _concat(arrays: Sequence[Array], axis: int = 0) -> Array:
    stored, of_rows = _aligned(arrays)
    if of_rows is None:
        return jnp.concat(stored, axis=axis)
    at = RowsLast(stored[0], of_rows)._stored_axis(axis)
    return RowsLast(jnp.concat(stored, axis=at), of_rows)


def _stack(arrays: Sequence[Array], axis: int = 0) -> Array:
    before = (slice(None),) * (axis % (arrays[0].ndim + 1))
    return _concat([each[(*before, None)] for each in arrays], axis)


def _matmul(left: Array, right: Array) -> Array:
    """Quick where one side holds the rows and the other weights."""
    if isinstance(left, RowsLast) and not isinstance(right, RowsLast):
        if right.ndim == 1:
            return _reduce(jnp.sum, left * right, -1)
        if left.axis == -2:
            return RowsLast(jnp.matmul(right.mT, left.stored))
    is_stack = isinstance(right, RowsLast) and (right.ndim, right.axis) == (3, -3)
    if is_stack and not isinstance(left, RowsLast) and left.ndim == 2:
        return RowsLast(jnp.tensordot(left, right.stored, 1), -3)
    return _plain(jnp.matmul, left, right)


def _take(function: Callable[..., Array], x: Array, indices: Array, axis: int) -> Array:
    if isinstance(x, RowsLast) and not isinstance(indices, RowsLast):
        return RowsLast(function(x.stored, indices, axis=x._stored_axis(axis)), x.axis)
    return _plain(function, x, indices, axis=axis)


def _reshape(x: Array, shape: tuple[int, ...]) -> Array:
    keeps_rows = shape[0] == -1 and math.prod(shape[1:]) == math.prod(x.shape[1:])
    if isinstance(x, RowsLast) and x.axis == -x.ndim and keeps_rows:
        return RowsLast(x.stored.reshape(*shape[1:], -1), -len(shape))
    return _plain(jnp.reshape, x, shape)
