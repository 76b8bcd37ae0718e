"""A fitted posterior as plain arrays, for users to look at."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from calib_bnn._core.draws import ScalePosterior
from calib_bnn._core.maps import Map
from calib_bnn._inference.variational.weights import unflatten
from calib_bnn._inputs.arrays import Floats
from calib_bnn._records.record import holds, parts_of
from calib_bnn.bnn._architectures import LastLayerNetwork, LearnedNetwork
from calib_bnn.bnn._mixture import Mixture
from calib_bnn.bnn._posterior import NetworkPosterior

Blocks = dict[str, tuple[Floats, Floats]]


def describe_posterior(fitted: Map) -> dict[str, Blocks]:
    """Each block's means and deviations, with a first axis over the components that have it."""
    found: dict[str, list[Blocks]] = defaultdict(list)
    for member, component in _components(fitted):
        found[member].append(_blocks(component))
    return {
        member: {name: _stacked([one[name] for one in each if name in one]) for name in each[-1]}
        for member, each in found.items()
    }


def _components(fitted: Map) -> Iterator[tuple[str, Map]]:
    for part in parts_of(fitted, Mixture | NetworkPosterior):
        if isinstance(part, Mixture):
            for member, component in zip(part.members, part.components, strict=True):
                is_nested = holds(component, Mixture)
                yield from _components(component) if is_nested else [(member, component)]
        else:  # One network, which in format 2 may be a last layer alone.
            yield "last_layer" if isinstance(part.network, LastLayerNetwork) else "network", part


def _blocks(component: Map) -> Blocks:
    posterior = next(parts_of(component, ScalePosterior | NetworkPosterior), None)
    if posterior is None:
        return {}
    if isinstance(posterior, ScalePosterior):
        return {
            "inverse_temperature": (np.array([posterior.mode]), np.array([posterior.deviation]))
        }
    network, layer = posterior.network, posterior.last_layer
    means = posterior.named(posterior.weights.mean[None])
    deviations = unflatten(np, network.blocks(), posterior.weights.deviation)
    if isinstance(network, LearnedNetwork):
        variances = deviations.pop("last")[0] ** 2 @ layer.directions**2
        deviations |= unflatten(np, network.last_blocks(), np.sqrt(variances))
    return {name: (mean[0], deviations[name]) for name, mean in means.items()}


def _stacked(pairs: list[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
    both = np.array(pairs, dtype=np.float64)
    both.flags.writeable = False
    return both[:, 0], both[:, 1]
