"""Dask arrays and memory maps give the in-memory result, in bounded memory."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calib_bnn.metrics import _chunks
from calib_bnn.metrics import expected_calibration_error as ece
from tests.metrics.common import draw

da = pytest.importorskip("dask.array")

OPTIONS = [
    {},
    {"kind": "classwise", "norm": "l2", "debias": True},
    {"strategy": "quantile"},
    {"strategy": "quantile", "kind": "classwise", "norm": "max"},
]


def uneven_chunks():
    """Labels, probabilities and weights, in memory and as Dask arrays with unlike chunks."""
    y, proba = draw(3000, sharpen=2)
    order = np.argsort(y)  # Most chunks then lack most classes.
    weights = np.arange(3000) // 1000  # The first chunks have no weight.
    arrays = np.array(["a", "b", "c"])[y[order]], proba[order], weights
    return arrays, map(da.from_array, arrays, [700, (300, 2), 1100])


def weighted_ece(y, proba, weights, **options):
    return ece(y, proba, sample_weight=weights, weight_type="counts", **options)


@pytest.mark.parametrize("options", OPTIONS)
def test_dask_arrays_give_the_in_memory_result(options):
    arrays, lazy = uneven_chunks()
    assert weighted_ece(*lazy, **options) == pytest.approx(weighted_ece(*arrays, **options))


def test_the_workers_of_a_cluster_sum_the_chunks():
    distributed = pytest.importorskip("distributed")
    arrays, lazy = uneven_chunks()
    # Over TCP, tasks and results are serialised although the workers are threads.
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, processes=False, **local) as cluster,
        distributed.Client(cluster) as client,
        distributed.get_task_stream(client) as stream,
    ):
        found = weighted_ece(*lazy, strategy="quantile")
    assert found == pytest.approx(weighted_ece(*arrays, strategy="quantile"))
    assert any("run_chunk" in str(task["key"]) for task in stream.data)


def test_filtered_dask_arrays_and_plain_labels():
    y, proba = draw(400, 2)
    lazy = da.from_array(proba[:, 1], 100)[da.arange(400, chunks=100) >= 150]
    assert ece(y[150:].tolist(), lazy) == pytest.approx(ece(y[150:], proba[150:]))
    assert ece(da.from_array(y[150:], 70), lazy) == pytest.approx(ece(y[150:], proba[150:]))
    assert np.isnan(lazy.shape[0])


@pytest.mark.parametrize("wrap", [np.asarray, partial(da.from_array, chunks=30)])
def test_errors_name_the_row_of_the_whole_array(wrap, monkeypatch):
    monkeypatch.setattr(_chunks, "CHUNK_ROWS", 16)
    y, proba = draw(100)
    is_bad = np.arange(100) == 77
    for arguments, options, message in [
        ((y, np.where(is_bad[:, None], np.nan, proba)), {}, "NaN, first in row 77"),
        ((np.where(is_bad, np.nan, y), proba), {}, "row 77"),
        ((np.where(is_bad, 5, y), proba), {"labels": [0, 1, 2]}, "5 in row 77"),
        ((y, proba), {"sample_weight": np.where(is_bad, -1, 0)}, "row 77"),
        ((y, proba), {"sample_weight": np.zeros(100)}, "Every sample_weight is zero"),
        ((y[1:], proba), {}, "99 rows"),
        ((y[:0], proba[:0]), {}, "no rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            ece(*map(wrap, arguments), **options)


@pytest.mark.parametrize("wrap", [np.asarray, partial(da.from_array, chunks=50_000)])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_columns_in_another_order_are_refused_however_many_the_rows(wrap, n_classes):
    y, proba = draw(150_000, n_classes)
    y, proba = np.sort(y), proba[np.argsort(y, kind="stable")]  # No chunk has every class.
    swapped, labels = wrap(proba[:, ::-1]), np.arange(n_classes)[::-1]
    with pytest.raises(ValueError, match="labels="):
        ece(wrap(y), swapped)
    assert ece(wrap(y), swapped, labels=labels) == pytest.approx(ece(wrap(y), wrap(proba)))


@given(
    st.lists(
        st.tuples(st.integers(0, 1), st.floats(0, 1) | st.sampled_from([-0.0, 0.5, 1.0])),
        min_size=5,
        max_size=60,
    ),
    st.integers(1, 9),
)
def test_streamed_equal_mass_bins_are_exact(rows, n_bins):
    y, proba = np.transpose(rows)
    options = {"strategy": "quantile", "kind": "positive", "norm": "l2", "n_bins": n_bins}
    expected = ece(y, proba, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_chunks, "CHUNK_ROWS", 4)
        assert ece(y, proba, **options) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("options", OPTIONS[:3])
def test_memory_maps_are_read_in_bounded_memory(options, tmp_path, monkeypatch):
    y, proba = draw(400_000, 2)
    monkeypatch.setattr(_chunks, "CHUNK_ROWS", len(y))
    expected = ece(y, proba, **options)
    monkeypatch.setattr(_chunks, "CHUNK_ROWS", 4096)
    np.save(tmp_path / "y.npy", y)
    np.save(tmp_path / "proba.npy", proba)
    maps = [np.load(tmp_path / name, mmap_mode="r") for name in ("y.npy", "proba.npy")]
    tracemalloc.start()
    result = ece(*maps, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result == pytest.approx(expected)
    assert peak < y.nbytes / 4


def test_judging_the_order_of_many_columns_keeps_no_rows():
    n_classes = 1000
    y = da.from_array(np.arange(10 * n_classes) % n_classes, chunks=250)
    rows = np.eye(n_classes, dtype=np.float32) * 0.5 + 0.5 / n_classes
    proba = y.map_blocks(lambda codes: rows[codes], new_axis=1, chunks=(250, n_classes), meta=rows)
    with pytest.importorskip("dask").config.set(scheduler="synchronous"):
        tracemalloc.start()
        result = ece(y, proba)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert result == pytest.approx(0.5 - 0.5 / n_classes, abs=1e-6)
    assert peak < proba.nbytes / 2
