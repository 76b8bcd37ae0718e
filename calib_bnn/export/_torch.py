"""A map as a PyTorch module."""

from functools import partial

import array_api_compat.torch
import numpy as np
import torch

from calib_bnn._core.maps import Map
from calib_bnn._core.numerics import Patched
from calib_bnn._core.record import put_back, take_out
from calib_bnn.export._portable import on_rows


def _round(x: torch.Tensor) -> torch.Tensor:
    """Maps round only to make ties exact, which should not stop a gradient."""
    return x + (x.round() - x).detach()


# torch.clamp takes a number as its bound, and unlike the portable clip it can be traced.
_WIDE = Patched(
    array_api_compat.torch,
    round=_round,
    clip=torch.clamp,
    maximum=lambda x, low: torch.clamp(x, min=low),
    minimum=lambda x, high: torch.clamp(x, max=high),
    searchsorted=lambda edges, scores: torch.searchsorted(edges, scores.contiguous()),
    take=lambda x, indices, axis: torch.index_select(x, axis, indices),
)
_NAMESPACES = {torch.float64: _WIDE, torch.float32: Patched(_WIDE, float64=torch.float32)}


class CalibratorModule(torch.nn.Module):
    """From scores to calibrated probabilities, along the last axis."""

    precision: torch.Tensor  # Its dtype follows the module's, as after .float().

    def __init__(self, portable: Map, width: int) -> None:
        super().__init__()
        self._skeleton, arrays = take_out(portable, np.ndarray, lambda a: torch.tensor(a.copy()))
        self._width, self._n_arrays = width, len(arrays)
        self.register_buffer("precision", torch.zeros((), dtype=torch.float64))
        for index, array in enumerate(arrays):
            self.register_buffer(f"array_{index}", array)

    def forward(self, scores: torch.Tensor) -> torch.Tensor:
        if (xp := _NAMESPACES.get(self.precision.dtype)) is None:
            raise TypeError(
                f"The calibrator was cast to {self.precision.dtype}, which is too coarse for it. "
                "Cast your model first, and attach a new to_torch(calibrator) afterwards."
            )
        arrays = [getattr(self, f"array_{index}") for index in range(self._n_arrays)]
        apply = partial(put_back(self._skeleton, arrays).apply, xp)
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
        return on_rows(xp, apply, scores, self._width).to(scores.dtype)
