import os

# The tests run in a process for each core, and BLAS's and XLA's threads would fight over them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("PJRT_NPROC", "1")
# A shell that a test starts must not write to the user's cache folder.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def no_networks(monkeypatch):
    """For many fits to sets without a pattern, where a false alarm would only cost time."""
    monkeypatch.setattr("calib_bnn.bnn._members.find_pattern", lambda *_, **__: None)


@pytest.fixture(autouse=True)
def networks_only_where_they_are_tested(request):
    """Ten networks for each false alarm would double the time of the tests of other things."""
    if request.path.parent.name != "bnn":
        request.getfixturevalue("no_networks")
