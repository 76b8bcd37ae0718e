import pytest


@pytest.fixture(scope="module", autouse=True)
def few_resamples():
    """Enough for a p-value that fails one of a report's four checks."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("calib_bnn.report._evidence.count_resamples", lambda _: 79)
        yield
