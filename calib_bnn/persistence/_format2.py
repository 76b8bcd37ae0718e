"""Format 2: the attributes that its calibrators lack, and the maps that no fit makes any more."""

from calib_bnn._core.maps import Map
from calib_bnn._core.numerics import in_row_blocks
from calib_bnn._inputs.arrays import CACHE_ELEMENTS, Array, Floats, Namespace
from calib_bnn._records.record import holds
from calib_bnn._records.state import MIGRATIONS, RECORDS, State, is_ours
from calib_bnn.persistence._format2_wrappers import with_public_names


class Prototypes(Map, name="prototypes", version=1):
    """From a row's gaps to the log of the labels observed near it, over those expected there."""

    places: Floats  # (m, K)
    observed: Floats
    expected: Floats
    softness: float  # a row's place is exp(-gaps / softness)
    blur: float  # a squared distance below which all places are equally near
    pseudo_counts: tuple[float, ...]

    def apply(self, xp: Namespace, gaps: Array) -> Array:
        parts = self.observed, self.expected, xp.ones_like(self.observed[:, :1])
        totals, k = xp.astype(xp.concat(parts, axis=1), gaps.dtype), self.places.shape[1]

        def near(rows: Array) -> Array:
            return xp.matmul(self.nearness(xp, rows), totals)

        sums = in_row_blocks(xp, near, gaps, self.places.shape[0], CACHE_ELEMENTS)
        means = sums / sums[:, 2 * k :]
        observed, expected = means[:, :k], means[:, k : 2 * k]
        ratios = [(observed + count) / (expected + count) for count in self.pseudo_counts]
        return xp.log(xp.concat(ratios, axis=1))

    def nearness(self, xp: Namespace, gaps: Array) -> Array:
        """Each row's shares in the prototypes, up to a factor: a power of the distance."""
        points, places = xp.exp(gaps / -self.softness), xp.astype(self.places, gaps.dtype)
        own, theirs = (xp.sum(each * each, axis=1, keepdims=True) for each in (points, places))
        # One product gives all three terms of the squared distances.
        distances = xp.matmul(
            xp.concat([-2 * points, own + self.blur, xp.ones_like(own)], axis=1),
            xp.matrix_transpose(xp.concat([places, xp.ones_like(theirs), theirs], axis=1)),
        )
        squares = distances * distances
        return self.blur**4 / (squares * squares)


def _migrate(cls: type, state: State) -> State:
    state = with_public_names(cls, state)
    if "total_weight_" in state:
        weight_type = state.get("weight_type", "counts")
        state = state | {"weight_type_": weight_type, "n_observations_": state["total_weight_"]}
    is_bnn = any(base.__name__ == "BNNCalibrator" and is_ours(base) for base in cls.__mro__)
    if not is_bnn or "_fitted_map" not in state:
        return state
    if "prior_" not in state:  # From before there was a learned prior.
        generic = {"prior": "generic", "prior_": "generic"}
        state = state | generic | {"smoothing_rows_": state["total_weight_"]}
    is_last_layer = holds(state["_fitted_map"], RECORDS["last_layer_network", 1])
    only = "last_layer" if is_last_layer else "network"
    members = "identity", "temperature", "last_layer", "network"
    weights = {member: float(member == only) for member in members}
    return {"symmetric_": False, "member_weights_": weights, "held_out_log_loss_": {}} | state


MIGRATIONS[2] = _migrate
