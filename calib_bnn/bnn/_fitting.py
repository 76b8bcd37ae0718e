"""From calibration rows to a posterior: the members' mixture, or the one network asked for."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from calib_bnn._core import CalibrationSet
from calib_bnn._core.maps import Map, MeanOfDraws, ScoreLine, chain
from calib_bnn._devices.threads import using_cores
from calib_bnn._inference.stacking import stacking_weights
from calib_bnn._inputs.arrays import Floats
from calib_bnn._inputs.scores import LEAST_SCORED
from calib_bnn.bnn._last_layer import fit_tight_layer
from calib_bnn.bnn._members import Candidate, CrossFit
from calib_bnn.bnn._mixture import MeanOfMixture, Mixture
from calib_bnn.bnn._parameters import Settings, names_one_network
from calib_bnn.bnn._posterior import NetworkPosterior
from calib_bnn.bnn._training import Job, default_settings, train_networks
from calib_bnn.bnn._training_rows import deal_rows, prepare_rows

# A member's share of a prediction's draws is its weight times this, since some need few.
_MEMBERS = {"identity": 0.0, "temperature": 0.25, "last_layer": 1.0, "network": 1.0}
# Networks of less weight would only slow each prediction down.
_LEAST_NETWORK_WEIGHT = 0.01


class Fit(NamedTuple):
    mean: MeanOfDraws  # the caller sets its number of draws
    elbo_curve: Floats
    settings: Settings
    member_weights: dict[str, float]
    held_out_log_loss: dict[str, float]


class _Component(NamedTuple):
    source: Map
    member: str
    weight: float


@using_cores()
def fit_posterior(
    data: CalibrationSet,
    to_given: ScoreLine | None,
    params: dict[str, Any],
    given: dict[str, Any],
    uniform_share: float,
    seed: int,
) -> Fit:
    """``params`` are those of a ``BNNCalibrator``, and ``given`` the settings among them."""
    if given or names_one_network(params):
        return fit_each_beta(data, params, [given], seed)[0]
    cross_fit = CrossFit(*deal_rows(data, params, seed), to_given, params, seed)
    if not cross_fit.dealt.folds.any():  # One row or one group leaves nothing to judge on.
        return _report([cross_fit.temperature_alone()], np.ones(1), {})
    whole = prepare_rows(cross_fit.dealt, cross_fit.design)
    bar = tqdm(cross_fit.candidates(whole), "Judging", disable=not params["verbose"], unit="member")
    candidates, weights = list(bar), cross_fit.dealt.data.weights
    likelihoods = np.array([candidate.likelihoods for candidate in candidates])
    likelihoods = (likelihoods * (1 - uniform_share) + uniform_share / data.n_classes).clip(
        LEAST_SCORED
    )
    members = np.array([candidate.member for candidate in candidates])
    shares, losses = _weigh(candidates, likelihoods, weights), {}
    for member in dict.fromkeys(members.tolist()):
        mixed = np.average(
            likelihoods[members == member], axis=0, weights=shares[members == member]
        )
        losses[member] = -float(np.average(np.log(mixed), weights=weights))
    shares[(members == "network") & (shares < _LEAST_NETWORK_WEIGHT)] = 0
    on_features = partial(whole.source, design=cross_fit.design)
    return _report(candidates, shares / shares.sum(), losses, on_features)


def fit_each_beta(
    data: CalibrationSet,
    params: dict[str, Any],
    givens: Sequence[dict[str, Any]],
    seed: int,
) -> list[Fit]:
    """One network on all the rows for each of ``givens``: settings that differ in β alone."""
    design, dealt, _ = deal_rows(data, params, seed)
    rows = prepare_rows(dealt, design)
    start = fit_tight_layer(rows, design) if design.prior else None
    defaults = default_settings(rows, design)
    jobs = [Job(rows, start, defaults._replace(**given), seed) for given in givens]
    weights = {name: float(name == "network") for name in _MEMBERS}
    return [
        Fit(MeanOfDraws(rows.source(network, design), 2), curve, job.settings, weights, {})
        for job, (network, curve) in zip(jobs, train_networks(jobs, design, params), strict=True)
    ]


def _weigh(candidates: Sequence[Candidate], likelihoods: Floats, weights: Floats) -> Floats:
    counts = np.array([candidate.pseudo_count for candidate in candidates])
    # The scores as they are get two more rows, times their likelihood ratio to the best candidate.
    is_identity = np.array([candidate.member == "identity" for candidate in candidates])
    log_likelihoods = np.log(likelihoods) @ weights
    counts += 2 * is_identity * np.exp(log_likelihoods - log_likelihoods.max())
    return stacking_weights(likelihoods, weights, counts)


def _report(
    candidates: Sequence[Candidate],
    shares: Floats,
    losses: dict[str, float],
    on_features: Callable[[Map], Map] = chain,
) -> Fit:
    kept = [(share, one) for share, one in zip(shares.tolist(), candidates, strict=True) if share]
    totals = {name: sum((s for s, one in kept if one.member == name), 0.0) for name in _MEMBERS}
    components: list[_Component] = []
    networks: list[_Component] = []
    for share, one in kept:
        for source in one.sources:
            among = networks if isinstance(source, NetworkPosterior) else components
            among.append(_Component(source, one.member, share / len(one.sources)))
    if networks:  # The folds' networks too read the features that all the rows have taught.
        weight = sum(network.weight for network in networks)
        components.append(_Component(on_features(_mix(networks)), "network", weight))
    # The curve and the settings are those of the largest member, under its weightier prior.
    _, shown = max(kept, key=lambda pair: (pair[1].member == kept[-1][1].member, pair[0]))
    return Fit(MeanOfMixture(_mix(components), 2), shown.elbo_curve, shown.settings, totals, losses)


def _mix(components: Sequence[_Component]) -> Mixture:
    sources, members, weights = zip(*components, strict=True)
    shares = np.array(weights) / sum(weights)
    return Mixture(sources, members, shares, shares * [_MEMBERS[member] for member in members])
