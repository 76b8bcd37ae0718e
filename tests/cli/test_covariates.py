"""Categories and dates that have changed since the fit, in the shell and in Python."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from calib_bnn import BNNCalibrator, load
from tests.cli.samples import applied
from tests.common import events

Z, Y = events(600)
DAYS = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(600) // 10, "D")
TABLE = pd.DataFrame(
    {
        "score": Z + np.linspace(-2, 2, 600),
        "region": ["north", "south"] * 300,
        "day": DAYS.strftime("%d/%m/%Y"),
    }
)
APPLY = "apply", "m.calib", "new.csv", "-o", "out.csv"


@pytest.fixture
def model(shell):
    TABLE.assign(label=Y).to_csv("in.csv", sep=";", index=False)
    shell.result("fit", "in.csv", "--label", "label", "-o", "m.calib", "--covariates", "region,day")
    return load("m.calib")


def test_dates_are_read_in_the_order_that_the_fit_saw(model, shell):
    dated = TABLE.assign(day=DAYS)
    wanted = BNNCalibrator(covariates=["region", "day"], random_state=0).fit(dated, Y)
    early = (DAYS.month == 2) & (DAYS.day <= 12)
    TABLE[early].to_csv("new.csv", index=False)
    for proba in applied(shell, "new.csv"), model.predict_proba(TABLE[early]):
        assert_allclose(proba, wanted.predict_proba(dated[early]), atol=1e-6)
    with pytest.raises(ValueError, match=r"'day'.*day or the month first"):
        wanted.predict_proba(TABLE[early])


def test_renamed_categories_are_refused_until_the_common_curve_is_asked_for(model, shell):
    common = model.predict_proba(TABLE[:4].assign(region="west"))
    for regions, words in (["N", "S"], "saw none of them"), (["North", "west"], "saw 'north'"):
        new = TABLE[:4].assign(region=regions * 2)
        new.to_csv("new.csv", index=False)
        assert words in shell.refusal(*APPLY)
        assert_allclose(applied(shell, "new.csv", "--unseen-categories", "common"), common)
        with pytest.raises(ValueError, match=words):
            model.set_params(unseen_categories="auto").predict_proba(new)
        assert_allclose(model.set_params(unseen_categories="common").predict_proba(new), common)


def test_segments_that_are_declared_categories_are_no_dates(shell):
    TABLE.assign(label=Y, day=["01/02/2025", "01/03/2025", None] * 200).to_csv(
        "in.csv", index=False
    )
    report = "report", "in.csv", "--label", "label", "--method", "temperature", "--by", "day"
    assert "day or the month first" in shell.refusal(*report)
    assert "01/03/2025" in str(shell.result(*report, "--categorical", "day")["segments"])


@pytest.mark.parametrize("form", ["${}.50", "{} kg"])
def test_amounts_with_a_unit_are_not_taken_for_categories(form, shell):
    TABLE.assign(label=Y, size=list(map(form.format, range(600)))).to_csv("in.csv", index=False)
    command = "fit", "in.csv", "--label", "label", "-o", "m.calib", "--covariates", "size"
    assert f"row 2, column 'size': {form.format(0)!r} is not a number" in shell.refusal(*command)
