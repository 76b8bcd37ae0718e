"""Dates as people write them, in Python and in a file."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from calib_bnn._inputs.dates import are_dates, find_order, read_dates
from calib_bnn.metrics import segment_table
from tests.common import events

FORMS = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y-%m-%dT%H:%M:%SZ",
    "%d/%m/%Y",
    "%m/%d/%Y %I:%M %p",
    "%d.%m.%Y %H:%M",
    "%d.%m.%y",
    "%m/%d/%y",
    "%y/%m/%d",
    "%y.%m.%d",
    "%d%b%Y",
    "%d-%b-%y",
    "%B %d, %Y",
    "%A, %d %B %Y",
]


@pytest.mark.parametrize("form", FORMS)
@given(st.datetimes(datetime.datetime(2001, 1, 1), datetime.datetime(2030, 1, 1)))
def test_a_month_of_dates_is_read_as_strptime_reads_it(form, start):
    texts = [(start + datetime.timedelta(days)).strftime(form) for days in range(32)]
    expected = [datetime.datetime.strptime(text, form) for text in texts]
    assert are_dates(texts)
    assert read_dates([*texts, "NA"], find_order(texts)).tolist() == [*expected, None]


@pytest.mark.parametrize("texts", [["1.2.10", "1.3.11"], ["20-45-77"], ["may", "june"], ["1/2"]])
def test_codes_are_no_dates(texts):
    assert not are_dates(texts)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["01/02/2025", "01/03/2025"], "day or the month first"),
        (["2025-02-01", "13/01/2025"], "spreadsheet has swapped"),
        (["15/06/55"], "either century"),
        (["13/02/2025", "02/14/2025"], "cannot be a date in the order of '13/02/2025'"),
    ],
)
def test_dates_with_two_readings_are_refused(texts, message):
    with pytest.raises(ValueError, match=message):
        read_dates(texts, find_order(texts))


@pytest.mark.parametrize("texts", [["15/11/23", "15/12/23", "15/01/24"], ["31.12.23", "1.2.24"]])
def test_a_year_of_two_digits_comes_last_unless_that_spans_decades(texts):
    assert read_dates(texts, find_order(texts))[-1].item().year == 2024


def test_segments_are_months_however_the_dates_are_written():
    z, y = events(600)
    days = pd.Series(pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(600) // 10, "D"))
    by_text, by_date = (
        segment_table(y, expit(z), by) for by in (days.dt.strftime("%d/%m/%Y"), days)
    )
    assert repr(by_text) == repr(by_date)
