import pytest

from calib_bnn._core import jax_maps


@pytest.fixture
def small_samples(monkeypatch):
    """A subsample is taken from 8,000 rows on."""
    monkeypatch.setattr("calib_bnn.bnn._subsample._MOST_ROWS", 4000)
    monkeypatch.setattr("calib_bnn.bnn._subsample._SLACK", 2)
    monkeypatch.setattr("calib_bnn.bnn._subsample._MOST_ROWS_A_CLASS", 1)


@pytest.fixture
def jax_calls(monkeypatch):
    """The blocks of rows and the result of each call in which JAX predicts."""
    calls, run = [], jax_maps.run_compiled

    def watched(*parts):
        calls.append((parts[-1], result := run(*parts)))
        return result

    monkeypatch.setattr(jax_maps, "run_compiled", watched)
    return calls
