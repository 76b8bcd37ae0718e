"""A weighted mixture of posteriors, as one posterior."""

from itertools import groupby
from typing import Any, Self

import numpy as np

from calib_bnn._core.maps import Map, MeanOfDraws, Posterior, Scale, chain, share_out_draws
from calib_bnn._inputs.arrays import Array, Floats, Ints, Namespace
from calib_bnn._records.record import parts_of, transform
from calib_bnn.bnn._posterior import NetworkPosterior, draw_networks


class Unchanged(Posterior, name="unchanged", version=1):
    """Every draw leaves the logits as they are."""

    def draws(self, n_draws: int) -> Map:
        return Scale(np.ones((n_draws, 1, 1)))


class Mixture(Posterior, name="mixture", version=1):
    """Each draw comes from one component. The components of a member stand together.

    A component may hold a mixture in turn: networks that share their features are one.
    """

    components: tuple[Map, ...]
    members: tuple[str, ...]  # the one that each component belongs to
    weights: Floats
    draw_shares: Floats  # of a prediction's M draws, which each component's mean takes
    # The multiples of the golden ratio cover the unit interval evenly, however many are taken.
    stride: float = (5**0.5 - 1) / 2

    def draws(self, n_draws: int) -> Map:
        points = (0.5 + self.stride * np.arange(n_draws)) % 1
        chosen = np.searchsorted(np.cumsum(self.weights)[:-1], points)
        counts = np.bincount(chosen, minlength=len(self.components)).tolist()
        joined = Allotted(self.components, counts).draws(n_draws)
        return chain(joined, _Reorder(np.argsort(np.argsort(chosen, kind="stable"))))

    def with_draws_by_weight(self) -> Self:
        """For further random effects, which even a component with no variance must average over."""
        return self.replace(draw_shares=np.maximum(self.draw_shares, self.weights))


class MeanOfMixture(MeanOfDraws, name="mean_of_mixture", version=1):
    """Weighs each component's own mean, so a small weight neither vanishes nor is rounded up."""

    def weighted_draws(self) -> tuple[Map, Floats]:
        source, weights = _allot(self.source, self.n_draws)
        return source.draws(len(weights)), weights


def _allot(source: Map, n_draws: int) -> tuple[Map, Floats]:
    """With about so many draws shared out among its components, and the weight of each draw."""
    mixture = next(parts_of(source, Mixture), None)
    if mixture is None:
        return source, np.full(n_draws, 1 / n_draws)
    counts = share_out_draws(mixture.draw_shares, n_draws).tolist()
    components, weights = zip(*map(_allot, mixture.components, counts), strict=True)
    allotted = Allotted(components, tuple(map(len, weights)))
    weighted = np.concatenate(list(map(np.multiply, mixture.weights, weights)))
    return transform(source, Mixture, lambda _: allotted), weighted


class Allotted(Posterior):
    """So many draws of each component in turn; ask for their sum. Like networks run as one."""

    components: tuple[Any, ...]
    counts: tuple[int, ...]

    def draws(self, n_draws: int) -> Map:
        pairs = (pair for pair in zip(self.components, self.counts, strict=True) if pair[1])
        drawn = []
        for network, alike in groupby(pairs, lambda pair: _network_of(pair[0])):
            if network is None:
                drawn += [component.draws(count) for component, count in alike]
            else:
                drawn.append(draw_networks(list(alike)))
        return drawn[0] if len(drawn) == 1 else _Joined(tuple(drawn))


def _network_of(component: Map) -> Any:
    return component.network if isinstance(component, NetworkPosterior) else None


class _Joined(Map):
    drawn: tuple[Map, ...]

    def apply(self, xp: Namespace, logits: Array) -> Array:
        parts = [part.apply(xp, logits) for part in self.drawn]
        return xp.concat([xp.astype(part, parts[-1].dtype, copy=False) for part in parts], axis=0)


class _Reorder(Map):
    order: Ints

    def apply(self, xp: Namespace, draws: Array) -> Array:
        return xp.take(draws, self.order, axis=0)
