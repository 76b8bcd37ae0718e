"""What the learned prior adds to the structured network: further inputs, and a last layer.

Merged rows stand in the order of their hashes, so the first of them are a fair sample.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from calib_bnn._core import CalibrationSet
from calib_bnn._core.maps import Map
from calib_bnn._core.threads import for_blocks
from calib_bnn._inputs.arrays import Array, Floats, Namespace, row_blocks
from calib_bnn.bnn import _prior
from calib_bnn.bnn._architectures import LearnedShape
from calib_bnn.bnn._clouds import Clouds, learn_clouds
from calib_bnn.bnn._derivatives import CurveProblem, SlopeProblem
from calib_bnn.bnn._features import MATRIX_CLASSES, CountedInputs, NetworkInputs
from calib_bnn.bnn._last_layer import Axes, Group, LastLayer, Problem, find_axes
from calib_bnn.bnn._local import (
    COUNTED_ROWS,
    Prototypes,
    Ramps,
    has_near_copies,
    learn_prototypes,
    learn_ramps,
)

# Beyond this many classes, nothing is local.
_LOCAL_CLASSES = 32
_ROWS_FOR_PROTOTYPES = 150
_RAMP_ROWS = 2000
# Where training is certain to follow, these rows are enough to find the axes.
_PROBE_ROWS = 500
# The slack of the ramps stands for steps too small to be seen, so beyond these rows it shrinks.
_SLACK_ROWS = 100
_CURVE_RAMPS, _SLOPE_RAMPS = 32, 12
# The variance and the slack of the sum of all ramps: in log-odds, and in log slope.
_CURVE_STEPS, _SLOPE_STEPS = (0.2, 3.5), (0.02, 0.5)
# The same of all the classes' scales, and of their biases. The base map has already fitted biases,
# which leaves empirical Bayes no sign of their error, so their slack is that map's prior.
_CLASS_TERMS = (0.03, 0.1), (0.3, 1.0)
_PROTOTYPE_VARIANCE = 0.25
# The clouds' share of the logits. Those of two classes have far less to estimate.
_CURVE_CLOUD_MEAN, _CLOUD_MEAN, _CLOUD_VARIANCE = 0.2, 0.1, 0.015


class CurveInputs(Map, name="curve_inputs", version=1):
    """For two classes: the network's inputs, and then the units that add to the log-odds."""

    inputs: NetworkInputs
    summary: _prior.MarginSummary
    layers: _prior.HiddenLayers
    ramps: Ramps
    clouds: Clouds | None = None

    def apply(self, xp: Namespace, logits: Array) -> Array:
        table = self.inputs.apply(xp, logits)
        parts = [table, self.units(xp, logits)]
        if self.clouds is not None:
            steps = self.clouds.apply(xp, table[:, :2])
            parts.append(steps[:, 1:] - steps[:, :1])
        return xp.concat(parts, axis=1)

    def units(self, xp: Namespace, logits: Array) -> Array:
        hidden = self.summary.sign * self.layers.apply(xp, self.summary.apply(xp, logits))
        return xp.concat([hidden, self.ramps.apply(xp, logits[:, 1] - logits[:, 0])], axis=1)


class SlopeInputs(Map, name="slope_inputs", version=1):
    """The network's inputs, the units that add to the log slopes, and any local evidence."""

    inputs: NetworkInputs
    summary: _prior.GapSummary
    layers: _prior.HiddenLayers
    ramps: Ramps
    prototypes: Prototypes | None = None
    clouds: Clouds | None = None

    def apply(self, xp: Namespace, logits: Array) -> Array:
        table = self.inputs.apply(xp, logits)
        return xp.concat([table, self.units(xp, table), *self.evidence(xp, table)], axis=1)

    def evidence(self, xp: Namespace, table: Array) -> list[Array]:
        gaps = table[:, : self.summary.n_classes]
        return [part.apply(xp, gaps) for part in (self.prototypes, self.clouds) if part is not None]

    def units(self, xp: Namespace, table: Array) -> Array:
        rows = self.summary.apply(xp, table)
        ramps = self.ramps.apply(xp, self.summary.top_log_odds(rows))
        return xp.concat([self.layers.apply(xp, rows), ramps], axis=1)


class Learned(NamedTuple):
    features: Map
    table: Floats
    shape: LearnedShape
    last_layer: LastLayer
    axes: Axes
    problem: Problem


def add_prior(
    data: CalibrationSet,
    inputs: NetworkInputs,
    table: Floats,
    importance: Floats,
    keeps_order: bool,
    counts: Floats | None,
) -> Learned:
    """``table`` holds the ``inputs`` of the rows."""
    base = inputs.summary
    summary = _prior.summarise_set(data, table[:, : data.n_classes], base.scale, base.bias, counts)
    if data.n_classes == 2 and not keeps_order:
        return _add_curve(data, inputs, table, summary)
    return _add_slopes(data, inputs, table, summary, None if keeps_order else importance)


def _ramp_group(count: int, data: CalibrationSet, variance: float, slack: float) -> Group:
    return Group(count, variance / count, slack / count * min(1, _SLACK_ROWS / data.total_weight))


def _widened(table: Floats, n_columns: int, columns_of: Callable[[slice], Floats]) -> Floats:
    wide = np.empty((len(table), table.shape[1] + n_columns), np.float32)

    def fill(rows: slice) -> None:
        wide[rows, : table.shape[1]], wide[rows, table.shape[1] :] = table[rows], columns_of(rows)

    for_blocks(fill, row_blocks(len(table), n_columns))
    return wide


def _add_curve(
    data: CalibrationSet, inputs: NetworkInputs, table: Floats, summary: Floats
) -> Learned:
    prior, log_odds = _prior.shipped_prior("curve"), table[:, 0] - table[:, 1]
    logits = data.logits.astype(np.float64, copy=False)
    features = CurveInputs(
        inputs,
        _prior.summarise_margins(data, inputs.summary.scale, inputs.summary.bias),
        _prior.hidden_layers(prior, summary),
        learn_ramps(logits[:, 1] - logits[:, 0], log_odds, data.weights, _CURVE_RAMPS),
    )
    mean = np.append(prior.last[0], np.zeros(_CURVE_RAMPS))
    directions = block_diag(prior.last[1:, :, 0], np.eye(_CURVE_RAMPS))
    table = _widened(table, len(mean), lambda rows: features.units(np, logits[rows]))

    groups = [
        Group(len(prior.last) - 1, 1.0, is_fixed=True),
        _ramp_group(_CURVE_RAMPS, data, *_CURVE_STEPS),
    ]
    if data.total_weight <= _prior.MOST_ROWS:  # With more, the ramps can form the same curve.
        clouds, steps = learn_clouds(data, table[:, :2])
        if clouds:
            features, table = features.replace(clouds=clouds), np.hstack([table, np.diff(steps)])
            mean, directions = np.append(mean, _CURVE_CLOUD_MEAN), block_diag(directions, 1)
            groups.append(Group(1, _CLOUD_VARIANCE, is_fixed=True))
    problem = CurveProblem(data, table, mean, directions)
    axes = find_axes(problem, groups)
    shape = LearnedShape(len(mean), True, False, 0, len(directions))
    return Learned(
        features, table, shape, LastLayer(mean, axes.directions @ directions), axes, problem
    )


def _add_slopes(
    data: CalibrationSet,
    inputs: NetworkInputs,
    table: Floats,
    summary: Floats,
    importance: Floats | None,
) -> Learned:
    """Without ``importance`` there are no class terms, and so the classes keep their order."""
    prior, k, counted = _prior.shipped_prior("slopes"), data.n_classes, slice(COUNTED_ROWS)
    reading = _prior.GapSummary(k, isinstance(inputs, CountedInputs))
    confidence = reading.top_log_odds(reading.apply(np, table[:_RAMP_ROWS]))
    ramps = learn_ramps(confidence, confidence, data.weights[: len(confidence)], _SLOPE_RAMPS)
    features = SlopeInputs(inputs, reading, _prior.hidden_layers(prior, summary), ramps)
    # The mean, then the prior's directions, then one for each ramp, which moves all segments alike.
    last = np.pad(prior.last, [(0, _SLOPE_RAMPS), (0, _SLOPE_RAMPS), (0, 0)])
    last[-_SLOPE_RAMPS:, -_SLOPE_RAMPS:] = np.eye(_SLOPE_RAMPS)[..., None]
    n_units, local = last.shape[1], np.empty((len(table[counted]), 0), np.float32)

    groups = [
        Group(len(prior.last) - 1, 1.0, is_fixed=True),
        _ramp_group(_SLOPE_RAMPS, data, *_SLOPE_STEPS),
    ]
    has_class_terms = importance is not None and k <= MATRIX_CLASSES
    if importance is not None and has_class_terms:
        groups += [Group(k, variance / k, slack / k) for variance, slack in _CLASS_TERMS]
        sample, gaps = data.take(counted), table[counted, :k]
        if k <= _LOCAL_CLASSES and not has_near_copies(sample, gaps):
            if len(table) >= _ROWS_FOR_PROTOTYPES:
                found, local = learn_prototypes(sample, gaps, importance[counted])
                features = features.replace(prototypes=found)
                if found:
                    groups.append(Group(local.shape[1] // k, _PROTOTYPE_VARIANCE, is_fixed=True))
            clouds, steps = learn_clouds(sample, gaps)
            features, local = features.replace(clouds=clouds), np.hstack([local, steps])
    if features.clouds:
        groups.append(Group(1, _CLOUD_VARIANCE, is_fixed=True))
    further = np.zeros(sum(group.size for group in groups) - len(last[1:]))
    if features.clouds:
        further[-1] = _CLOUD_MEAN

    def columns_of(rows: slice) -> Floats:
        evidence = local[rows]
        if (n_rest := rows.stop - rows.start - len(evidence)) > 0:
            rest = table[rows][-n_rest:]
            evidence = np.vstack([evidence, np.hstack([rest[:, :0], *features.evidence(np, rest)])])
        return np.hstack([features.units(np, table[rows]), evidence])

    directions = block_diag(last[1:].reshape(len(last) - 1, -1), np.eye(len(further)))
    shape = LearnedShape(n_units, False, has_class_terms, local.shape[1] // k, len(directions))
    wide = _widened(table, n_units + local.shape[1], columns_of)
    rows = slice(_PROBE_ROWS if importance is not None and not has_class_terms else None)
    probe = data.take(rows)
    problem = SlopeProblem(probe, wide[rows], shape, prior.last, further, reading.has_counts)
    axes = find_axes(problem, groups, data.total_weight / probe.total_weight)
    last_layer = LastLayer(np.append(last[0], further), axes.directions @ directions)
    return Learned(features, wide, shape, last_layer, axes, problem)
