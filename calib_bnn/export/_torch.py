"""A map as a PyTorch module."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import array_api_compat.torch
import numpy as np
import torch

from calib_bnn._core.maps import Map
from calib_bnn._core.numerics import Patched
from calib_bnn._records.record import put_back, take_out
from calib_bnn.export._portable import Layout, on_rows
from calib_bnn.export._precision import refuse_float32


def _round(x: torch.Tensor) -> torch.Tensor:
    """Maps round only to make ties exact, which should not stop a gradient."""
    return x + (x.round() - x).detach()


def _bound(side: str, a: Any, b: Any) -> torch.Tensor:
    values, bound = (a, b) if isinstance(a, torch.Tensor) else (b, a)
    return torch.clamp(values, **{side: bound})


# torch.clamp takes a number as its bound, and unlike the portable clip it can be traced.
_WIDE = Patched(
    array_api_compat.torch,
    round=_round,
    clip=torch.clamp,
    maximum=partial(_bound, "min"),
    minimum=partial(_bound, "max"),
    searchsorted=lambda edges, x, side="left": torch.searchsorted(edges, x.contiguous(), side=side),
    take=lambda x, indices, axis=0: torch.index_select(x, axis, indices),
    # The portable one broadcasts, which ties torch.export to the example's number of rows.
    take_along_axis=lambda x, indices, axis=-1: torch.gather(x, axis, indices),
)
_NAMESPACES = {torch.float64: _WIDE, torch.float32: Patched(_WIDE, float64=torch.float32)}


class CalibratorModule(torch.nn.Module):
    """From scores to calibrated probabilities, along the class axis."""

    precision: torch.Tensor  # Its dtype follows the module's, as after .float().
    scalar_bits: torch.Tensor  # The plain numbers, for state_dict. No cast touches integers.

    def __init__(self, portable: Map, layout: Layout) -> None:
        super().__init__()
        self._layout = layout
        self._skeleton, self._parts = take_out(portable, np.ndarray | float, lambda part: part)
        scalars = np.array([part for part in self._parts if isinstance(part, float)], dtype=float)
        self.register_buffer("precision", torch.zeros((), dtype=torch.float64))
        self.register_buffer("scalar_bits", torch.tensor(scalars.view(np.int64)))
        for index, part in enumerate(self._parts):
            if isinstance(part, np.ndarray):
                self._parts[index] = f"array_{index}"
                self.register_buffer(f"array_{index}", torch.tensor(part.copy()))
        self.register_load_state_dict_post_hook(_read_scalars)

    def forward(self, scores: torch.Tensor) -> torch.Tensor:
        parts = [getattr(self, part) if isinstance(part, str) else part for part in self._parts]
        xp, device = _NAMESPACES[self.precision.dtype], scores.device.type
        if not scores.dtype == self.precision.dtype == torch.float64:
            remedy = "Pass a float64 tensor, and do not call .float() on the module."
            refuse_float32(self._layout.need_float64, remedy)
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
        is_cast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        with torch.autocast(device, enabled=False) if is_cast else nullcontext():
            apply = partial(put_back(self._skeleton, parts).apply, xp)
            return on_rows(xp, apply, scores, self._layout).to(scores.dtype)

    def _apply(
        self, change: Callable[[torch.Tensor], torch.Tensor], *args: Any, **kwargs: Any
    ) -> Any:
        """Half precision is too coarse for a calibrator, so such a cast only moves it."""

        def spare(buffer: torch.Tensor) -> torch.Tensor:
            changed = change(buffer)
            return buffer.to(changed.device) if changed.element_size() < 4 else changed

        return super()._apply(spare, *args, **kwargs)


def _read_scalars(module: CalibratorModule, _: Any) -> None:
    scalars = iter(module.scalar_bits.cpu().view(torch.float64).tolist())
    module._parts = [next(scalars) if isinstance(part, float) else part for part in module._parts]
