import pytest

from calib_bnn.report import _evidence


@pytest.fixture(scope="module", autouse=True)
def few_resamples():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_evidence, "_MANY_ROWS", 0)
        yield
