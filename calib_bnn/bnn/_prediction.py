"""Probabilities under weight draws: in NumPy on the host, or in JAX on a device."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from calib_bnn._core.draws import draw_stream
from calib_bnn._core.record import storable
from calib_bnn._inputs.blocks import row_blocks
from calib_bnn._inputs.types import Floats
from calib_bnn._variational.devices import find_devices, predicts_with_numpy
from calib_bnn._variational.weights import GaussianPosterior, WeightDraw, unflatten
from calib_bnn.bnn._features import MATRIX_CLASSES, GapFeatures
from calib_bnn.bnn._networks import Network, StructuredNetwork

# Sizes in numbers. Weights beyond the first are drawn again for each block of rows, not kept.
_KEPT_WEIGHTS = 1 << 25
_GROUP_WEIGHTS = 1 << 20
_CACHED_NOISE = 1 << 20
_ACTIVATIONS = 1 << 17
# With fewer rows than this, a matrix product spends its time loading the weights.
_PRODUCT_ROWS = 128
_SHORT_ROW = 32


@storable
class FittedNetwork(NamedTuple):
    """All that prediction needs. The plain network has no ``features``: it reads the logits."""

    network: Network
    features: GapFeatures | None
    posterior: GaussianPosterior
    seed: int


def draw_weights(posterior: GaussianPosterior, seed: int, draws: range) -> Floats:
    """Flat float64 weights for these draws. Draws 2i and 2i + 1 mirror each other."""
    size = len(posterior.mean)
    noise = (_cached_noise if size * len(draws) <= _CACHED_NOISE else _noise)(seed, draws, size)
    weights = noise * posterior.deviation.astype(np.float64)
    weights += posterior.mean.astype(np.float64)
    return weights


def _noise(seed: int, draws: range, size: int) -> Floats:
    noise = np.empty((len(draws), size))
    for row, index in enumerate(draws):
        if index % 2 and row:
            noise[row] = -noise[row - 1]
        else:
            noise[row] = (-1) ** index * draw_stream(seed, index // 2).standard_normal(size)
    return noise


# Drawing the noise would otherwise be most of the cost of predicting one row.
_cached_noise = lru_cache(maxsize=16)(_noise)


class NetworkSampler:
    """Applies the first ``n_draws`` weight draws to blocks of logits, in bounded memory."""

    def __init__(self, fitted: FittedNetwork, n_draws: int, device: str) -> None:
        self.fitted, self.n_draws = fitted, n_draws
        self.devices = None if predicts_with_numpy(device) else find_devices(device)
        size = len(fitted.posterior.mean)
        self.dtype = _precision(fitted.network)
        self.groups = list(row_blocks(n_draws, size, _GROUP_WEIGHTS))
        self.kept = list(self._draw_groups()) if n_draws * size <= _KEPT_WEIGHTS else None

    def draws(self, logits: Floats) -> Floats:
        """Each draw's probabilities, of shape (draws, n, K)."""
        result = np.empty((self.n_draws, *logits.shape))
        for draws, rows, proba in self._pieces(logits):
            result[draws, rows] = proba
        result /= result.sum(axis=-1, keepdims=True)
        return result

    def mean(self, logits: Floats) -> Floats:
        total = np.zeros(logits.shape)
        for _, rows, proba in self._pieces(logits):
            total[rows] += proba.sum(axis=0)
        return total / total.sum(axis=-1, keepdims=True)

    def _draw_groups(self) -> Iterator[Callable[[Floats], Floats]]:
        network, _, posterior, seed = self.fitted
        for group in self.groups:
            weights = draw_weights(posterior, seed, range(group.start, group.stop))
            if self.devices is None:
                draw = WeightDraw(
                    unflatten(np, network.blocks(), weights.astype(self.dtype, copy=False))
                )
                yield partial(_numpy_proba, network, draw)
            else:
                yield _on_devices(network, weights, self.devices)

    def _pieces(self, logits: Floats) -> Iterator[tuple[slice, slice, Floats]]:
        features = (
            logits if self.fitted.features is None else self.fitted.features.transform(logits)
        )
        width = max(block.shape[1] for block in self.fitted.network.blocks())
        for group, apply in zip(self.groups, self.kept or self._draw_groups(), strict=True):
            row_size = (group.stop - group.start) * width
            # A device wants large pieces, and the host wants pieces that stay in cache.
            elements = max(_ACTIVATIONS, _PRODUCT_ROWS * row_size) * (32 if self.devices else 1)
            for rows in row_blocks(len(logits), row_size, elements):
                yield group, rows, apply(features[rows].astype(self.dtype, copy=False))


def _precision(network: Network) -> type:
    """float32 is faster on many classes, but could tie two whose order must be kept."""
    keeps_order = isinstance(network, StructuredNetwork) and network.class_widths is None
    return np.float32 if network.n_classes > MATRIX_CLASSES and not keeps_order else np.float64


def _numpy_proba(network: Network, draw: WeightDraw, features: Floats) -> Floats:
    logits = network.logits(np, draw, features)
    if logits.shape[-1] < _SHORT_ROW:  # NumPy reduces short rows slowly.
        logits = np.ascontiguousarray(logits.transpose(2, 0, 1)).transpose(1, 2, 0)
    logits -= logits.max(axis=-1, keepdims=True)
    proba = np.exp(logits, out=logits)
    proba *= 1 / proba.sum(axis=-1, keepdims=True)
    return proba


def _on_devices(network: Network, weights: Floats, devices: Sequence[Any]) -> Any:
    from calib_bnn.bnn._device_prediction import device_sampler

    return device_sampler(network, weights, devices)
