"""Format 1, whose files and pickles hold an estimator's private attributes.

Nothing else knows its names. The numbers here were constants of that format, and must never change.
"""

import sys
from collections import namedtuple
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from scipy.special import logit

from calib_bnn._core import draws
from calib_bnn._core.estimator import whole_map
from calib_bnn._core.maps import Map, MeanOfDraws, Scale, Smoothing, Softmax, chain
from calib_bnn._records.state import MIGRATIONS, State, is_ours, restore

# Each record's module and fields, and the version-1 record of today that has the same fields.
_LAYOUT = """
_scores ScoreReader - input_type certainty least_probability floor_gap column_order
scaling._units LogitUnits - scale floor_gap mask_gap
scaling._binary LogisticMap - weights posterior alphas n_iter
scaling._gaussians FullGaussian full_gaussian root
scaling._gaussians DiagonalGaussian diagonal_gaussian variance
scaling._gaussians ClasswiseGaussian classwise_gaussian common_variance basis entry_variance \
    slope_variance intercept_variance slope_per_entry intercept_per_entry intercept_per_slope
nonparametric._curves StepCurve steps edges values
nonparametric._curves LinearCurve - knots values axes
nonparametric._bayesian_isotonic BayesianIsotonicMap - curve positives weights n_scores
nonparametric._bbq BetaBins beta_binning edges a b
nonparametric._bbq BBQMap bbq_curve curve bin_counts weights binnings
nonparametric._enir ENIRMap enir_curve curve penalties weights
nonparametric._histogram HistogramMap histogram_curve curve weights a b
nonparametric._isotonic IsotonicMap isotonic_curve curve cuts positives negatives
nonparametric._spline SplineMap - centre unit knots log_odds deviations alpha
nonparametric._venn_abers VennAbersMap venn_abers_curve upper mirrored_upper
bnn._base_map BaseMap - scale bias
bnn._features GapFeatures - base_map typical_level centre spread whitening
bnn._networks PlainNetwork plain_network n_classes widths
bnn._networks StructuredNetwork - n_classes slope_widths class_widths has_matrix
bnn._weights GaussianPosterior gaussian_weights mean deviation
bnn._prediction FittedNetwork - network features posterior seed
gp._inducing QuantileWarp - knots levels
gp._inducing InducingPoints inducing_points points length_scales
gp._inputs ScoreScale - inverse_temperature warp
gp._variational SparsePosterior sparse_posterior inducing basis weights
gp._dirichlet_regression ClassProcesses classwise_processes inducing prior_means coefficients \
    covariance_roots
regression._distribution NormalShape normal_shape scale
regression._empirical EmpiricalShape piecewise_shape knots knot_log_odds slopes
"""
_PRIVATE = """
_is_fitted _reader _seed _is_bayesian _deviation _units _laplace _scales_first _is_matrix _is_raw
_logit_scale _margin_scale _network _chosen_draws _best _scale _posterior _processes _residuals
_base _warps _finish maps_
"""
OLD_RECORDS: dict[str, type] = {}
_SUCCESSORS: dict[str, str] = {}


def _keep_paths_importable() -> None:
    for line in _LAYOUT.strip().splitlines():
        module, name, successor, *fields = line.split()
        path = f"calib_bnn.{module}"
        if path not in sys.modules and find_spec(path) is None:
            sys.modules[path] = ModuleType(path)
        OLD_RECORDS[name] = old = namedtuple(name, fields)  # type: ignore[misc]
        _SUCCESSORS[name] = successor
        # Unpickling converts at once, since a predicted distribution holds such records too.
        convert = {"__new__": lambda _, *values, old=old: _convert(old(*values))}
        setattr(import_module(path), name, type(name, (old,), convert))
    sys.modules["calib_bnn._posterior"] = draws  # The home of Uncertainty.


def _new(name: str, **fields: Any) -> Any:
    """By name and version, so that this module stays right when the classes move on."""
    return restore((name, 1), fields)


def _convert(old: Any) -> Any:
    if isinstance(old, list):
        return [_convert(item) for item in old]
    if not issubclass(type(old), tuple(OLD_RECORDS.values())):
        return old
    fields = {name: _convert(value) for name, value in old._asdict().items()}
    match type(old).__name__:
        case "ScoreReader":
            return _new("reader", **fields, mask_below=-1e30)
        case "LogisticMap":
            return _new("logistic_curve", weights=old.weights, posterior=fields["posterior"])
        case "LinearCurve":
            heights = logit(old.values) if old.axes == "log_odds" else old.values
            return _new("lines", knots=old.knots, heights=heights, axes=old.axes)
        case "BayesianIsotonicMap":
            n_cells = min(max(450 // len(old.weights), 14), 200)
            return _new("bayesian_isotonic_curve", **fields, grid=(5.0, n_cells))
        case "SplineMap":
            return _new("spline_curve", **fields, compress_beyond=10.0)
        case "QuantileWarp":
            return _new("lines", knots=old.knots, heights=old.levels, axes="score")
        case "ScoreScale":
            log_odds = _log_odds("ovr", old.inverse_temperature)
            return _new("positions", log_odds=log_odds, warp=fields["warp"])
        case "BaseMap":
            limits = {"compress_above": 14.0, "least_doubt": 1e-12, "gap_offset": 0.05}
            return _new("row_summary", **fields, **limits)
        case "GapFeatures":
            return _new("network_inputs", summary=fields.pop("base_map"), **fields, clip=4.0)
        case "StructuredNetwork":
            fields["segment_starts"] = (0.0, 0.5, 1.25, 2.5, 4.0, 6.0, 9.0, 14.0)
            return _new("structured_network", **fields, n_row_features=5, greatest_log_slope=20.0)
        case "LogitUnits" | "FittedNetwork":
            return SimpleNamespace(**fields)
    return _new(_SUCCESSORS[type(old).__name__], **fields)


def _log_odds(kind: str, scale: float) -> Map:
    return _new("event_log_odds", kind=kind, scale=scale, resolution=2.0**-32)


def _temperature(old: Any) -> Map:
    scale = 1 / old.temperature_
    if not old._is_bayesian:
        return chain(Scale(scale), Softmax())
    posterior = _new("scale_posterior", mode=scale, deviation=old._deviation, seed=old._seed)
    return MeanOfDraws(chain(posterior, Softmax()), 200)


def _linear(old: Any, name: str) -> Map:
    units = old._units
    steps, unit = [Scale(units.scale)], units.scale
    if name == "StructuredScaling":
        mix = Smoothing(old.total_weight_, len(old.classes_))
        steps, unit = [*steps, Softmax(), mix, _new("log")], 1.0  # type: ignore[list-item]
    elif name == "DirichletCalibrator" and old._scales_first:
        steps, unit = [*steps, _new("log_softmax")], 1.0
    elif name == "DirichletCalibrator":
        steps = [_new("log_softmax"), *steps]
    linear = _new("affine", coef=old.coef_, intercept=old.intercept_, unit=unit)
    if old._is_bayesian:
        linear = _new("affine_posterior", mode=linear, spread=old._laplace, seed=old._seed)
    inner = chain(chain(_new("floor", gap=units.floor_gap), *steps), linear)
    masks = {"mask_gap": units.mask_gap, "masked_logit": -units.floor_gap * units.scale}
    fitted = chain(_new("around_masks", inner=inner, **masks), Softmax())
    n_draws = min(200, 2 * max(8, (1 << 25) // (2 * old.coef_.size)))
    return MeanOfDraws(fitted, n_draws) if old._is_bayesian else fitted


def _reduction(old: Any) -> Map:
    kind, scale, has = old.reduction_, old._logit_scale, vars(old).get
    scores = _log_odds(kind, old._units.scale if has("_scales_first") else scale)
    least = old._reader.least_probability if old.input_type_ == "probabilities" else None
    if has("_is_raw"):
        scores = _new("raw_scores", kind=kind, least_probability=least)
    if has("_units") and not (has("_is_raw") and least):
        scores = chain(_new("floor", gap=old._units.floor_gap), scores)
    curves = {"curves": old.maps_, "seed": has("_seed", 0)}
    fitted = _new("reduction", kind=kind, scale=scale, scores=scores, **curves)
    return MeanOfDraws(fitted, 200) if has("_is_bayesian") else fitted


def _network(old: Any) -> Map:
    network, features, weights, seed = vars(old._network).values()
    is_single = network.n_classes > 128 and getattr(network, "class_widths", ()) is not None
    dtype = "float32" if is_single else "float64"
    posterior = _new("network_posterior", network=network, weights=weights, seed=seed, dtype=dtype)
    return MeanOfDraws(chain(features or chain(), posterior), old._chosen_draws)


def _map_of(old: Any, name: str) -> Any:
    match name:
        case "IdentityCalibrator":
            return Softmax()
        case "TemperatureScaling":
            return _temperature(old)
        case "VectorScaling" | "MatrixScaling" | "DirichletCalibrator" | "StructuredScaling":
            return _linear(old, name)
        case "BNNCalibrator":
            return _network(old)
        case "BNNCalibratorCV":
            return old._best._current_map(on_host=True)
        case "GPCalibrator":
            parts = {"positions": old._scale, "posterior": old._posterior, "seed": old._seed}
            process = _new("shared_process", **parts, widest_gap=100.0, linear_reach=15.0)
            return MeanOfDraws(chain(process, Softmax()), 32)
        case "DirichletGPCalibrator":
            processes = old._processes.replace(seed=old._seed)
            return MeanOfDraws(chain(old._scale, processes, Softmax()), 32)
        case "AutoCalibrator":
            members = [whole_map(member, on_host=True) for member in old.calibrators_.values()]
            shares = np.compress(old.cv_results_["weight"] > 0, old.cv_results_["weight"])
            return _new("blend", members=members, shares=shares.tolist())
        case "VarianceScaling":
            return _new("normal_shape", scale=old.scale_)
        case "QuantileCalibrator":
            return old._residuals
        case "GPBetaCalibrator":
            parts = {name: getattr(old, f"_{name}") for name in ("warps", "base", "posterior")}
            return _new("beta_correction", **parts, finish=old._finish, seed=old._seed, n_draws=16)
    return _reduction(old)


def _migrate(cls: type, state: State) -> State:
    if "_fitted_map" in state:  # A subclass's own __getstate__ has left the version out.
        return state
    if any(base.__name__ == "BNNCalibrator" and is_ours(base) for base in cls.__mro__):
        state = {"prior": "generic"} | state
    converted = state | {name: _convert(state[name]) for name in state.keys() & _PRIVATE.split()}
    # A user's subclass may have given these names to attributes of its own.
    dropped = _PRIVATE.split() if is_ours(cls) else ["_is_fitted", "_reader", "maps_"]
    kept = {name: value for name, value in converted.items() if name not in dropped}
    if not state.get("_is_fitted", "total_weight_" in state):
        return kept
    old = SimpleNamespace(**converted)
    name = next(base.__name__ for base in cls.__mro__ if is_ours(base))
    if name == "BNNCalibratorCV":
        kept["elbo_curve_"] = old._best.elbo_curve_
    reader = {"_reader": old._reader} if "_reader" in state else {}
    return kept | reader | {"_fitted_map": _map_of(old, name)}


_keep_paths_importable()
MIGRATIONS[1] = _migrate
