"""A weighted mixture of posteriors, as one posterior."""

from typing import Any, Self

import numpy as np

from calib_bnn._core.maps import Map, MeanOfDraws, Posterior, Scale, chain, share_out_draws
from calib_bnn._inputs.arrays import Array, Floats, Ints, Namespace
from calib_bnn._records.record import parts_of, transform


class Unchanged(Posterior, name="unchanged", version=1):
    """Every draw leaves the logits as they are."""

    def draws(self, n_draws: int) -> Map:
        return Scale(np.ones((n_draws, 1, 1)))


class Mixture(Posterior, name="mixture", version=1):
    """Each draw comes from one component. The components of a member stand together."""

    components: tuple[Map, ...]
    members: tuple[str, ...]  # the one that each component belongs to
    weights: Floats
    draw_shares: Floats  # of a prediction's M draws, which each component's mean takes
    # The multiples of the golden ratio cover the unit interval evenly, however many are taken.
    stride: float = (5**0.5 - 1) / 2

    def draws(self, n_draws: int) -> Map:
        points = (0.5 + self.stride * np.arange(n_draws)) % 1
        chosen = np.searchsorted(np.cumsum(self.weights)[:-1], points)
        joined = self.joined(np.bincount(chosen, minlength=len(self.components)))
        return chain(joined, _Reorder(np.argsort(np.argsort(chosen, kind="stable"))))

    def with_draws_by_weight(self) -> Self:
        """For further random effects, which even a component with no variance must average over."""
        return self.replace(draw_shares=np.maximum(self.draw_shares, self.weights))

    def joined(self, counts: Ints) -> Map:
        """So many draws of each component in turn."""
        pairs = zip(self.components, counts.tolist(), strict=True)
        return _Joined(tuple(component.draws(count) for component, count in pairs if count))


class MeanOfMixture(MeanOfDraws, name="mean_of_mixture", version=1):
    """Weighs each component's own mean, so a small weight neither vanishes nor is rounded up."""

    def weighted_draws(self) -> tuple[Map, Floats]:
        [mixture] = parts_of(self.source, Mixture)
        counts = share_out_draws(mixture.draw_shares, self.n_draws)
        source: Any = transform(self.source, Mixture, lambda _: mixture.joined(counts))
        return source.draws(int(counts.sum())), np.repeat(mixture.weights / counts, counts)


class _Joined(Map):
    drawn: tuple[Map, ...]

    def apply(self, xp: Namespace, logits: Array) -> Array:
        parts = [part.apply(xp, logits) for part in self.drawn]
        return xp.concat([xp.astype(part, logits.dtype, copy=False) for part in parts], axis=0)


class _Reorder(Map):
    order: Ints

    def apply(self, xp: Namespace, draws: Array) -> Array:
        return xp.take(draws, self.order, axis=0)
