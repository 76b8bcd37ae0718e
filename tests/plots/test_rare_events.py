import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from scipy.stats import binom
from sklearn.calibration import calibration_curve

from calib_bnn.decisions import net_benefit
from calib_bnn.plots import NetBenefitDisplay, ReliabilityDisplay
from tests.metrics.common import draw, draw_risks, sample_by_label
from tests.plots.test_displays import METHODS, Figure, drawn_text, legend


@pytest.fixture
def ax():
    return Figure().subplots()


def on_logit_axes(*arguments, **options):
    return ReliabilityDisplay.from_predictions(*arguments, scale="logit", **options)


def test_bins_are_of_equal_mass(ax):
    y, risk, _ = draw_risks(3000, -2)
    display = on_logit_axes(y, risk, n_bins=5, level=None, ax=ax)
    observed, predicted = calibration_curve(y, risk, n_bins=5, strategy="quantile")
    assert_allclose(display.lines_[0].get_data(), [predicted, observed])
    assert (ax.get_xscale(), ax.get_yscale()) == ("logit", "logit")
    assert display.curves[0].histogram.sum() == 3000
    assert display.histogram_ax_.get_xlim() == ax.get_xlim()


def test_the_smooth_band_holds_the_true_curve(ax):
    y, risk, _ = draw_risks(20_000, -5, slope=0.6, shift=0.5)
    (curve,) = on_logit_axes(y, risk, method="smooth", level=0.99, ax=ax).curves
    truth = expit(-4.5 + 0.6 * (logit(curve.predicted) + 5))
    assert np.all((curve.band[0] < truth) & (truth < curve.band[1]))
    assert np.median(curve.band[1] / curve.band[0]) < 2.5
    assert "99% confidence band" in legend(ax)


def test_exact_zeros_stay_at_their_tick_when_a_second_model_widens_the_axes(ax):
    y, risk = [0, 1, 0, 1], [0, 0, 0.1, 0.1]
    options = {"sample_weight": [99, 1, 90, 10], "level": None, "ax": ax}
    first = on_logit_axes(y, risk, **options)
    on_logit_axes(y, [1e-4, 1e-4, 0.5, 0.5], **options)
    assert ax.get_xticklabels()[0].get_text() == "0"
    assert ax.get_xlim()[0] < ax.get_xticks()[0] < 1e-4
    assert_allclose(first.lines_[0].get_data(), [[ax.get_xticks()[0], 0.1], [0.01, 0.1]])
    assert first.curves[0].histogram[0] == 100
    assert len(first.histogram_ax_.patches) == 4
    with pytest.raises(ValueError, match="other scale"):
        ReliabilityDisplay.from_predictions(y, risk, ax=ax)


def test_names_stay_text(ax):
    on_logit_axes([0, 1], {"$a$": [0.1, 0.2], "_b": [0.2, 0.3]}, level=None, ax=ax)
    text = drawn_text(ax)
    assert "$a$" in text
    assert "_b" in text


@pytest.mark.parametrize(("size", "layout"), [((3.2, 4.2), "constrained"), ((6.4, 4.8), None)])
@pytest.mark.parametrize("method", METHODS)
def test_the_legend_is_above_the_data(method, size, layout):
    ax = Figure(size, layout=layout).subplots()
    y, risk, _ = draw_risks(300, -2)
    on_logit_axes(y, {"$a$": risk, "_b": risk.round(1)}, method=method, ax=ax)
    ax.figure.draw_without_rendering()
    points = [line.get_xydata() for line in ax.lines]
    points += [path.vertices for band in ax.collections for path in band.get_paths()]
    highest = ax.transData.transform((0.5, np.nanmax(np.vstack(points)[:, 1])))[1]
    assert highest < ax.get_legend().get_window_extent().y0


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("y", "risk"), [([1], [1.0]), ([0, 0], [0.1, 0.2]), ([0, 1, 1], [1e-300, 0.0, 1.0])]
)
def test_degenerate_rows_are_drawn(y, risk, method, ax):
    on_logit_axes(y, risk, method=method, level=None, histogram=False, ax=ax)
    assert np.isfinite(logit([ax.get_xlim(), ax.get_ylim()])).all()


def test_the_consistency_band_of_sampled_rows_rests_on_their_events(ax):
    y, risk, weights = sample_by_label(np.arange(20_000) % 100 == 1, np.full(20_000, 0.01))
    options = {"sample_weight": weights, "weight_type": "sampling", "ax": ax}
    (curve,) = ReliabilityDisplay.from_predictions(y, risk, **options).curves
    assert_allclose(curve.band[:, 0], np.divide(binom.interval(0.95, 20_000, 0.01), 20_000), 0.05)


def test_the_decision_curve(ax):
    y, risk = [0, 0, 0, 1], [0.1, 0.1, 0.3, 0.6]
    display = NetBenefitDisplay.from_predictions(y, risk, thresholds=[0.5, 0.2], name="$m$", ax=ax)
    assert_allclose(display.lines_[0].get_data(), [[0.2, 0.5], [1 / 4 - 1 / 16, 1 / 4]])
    assert legend(ax) == ["$m$", "Treat all", "Treat none", "95% confidence band"]
    assert "$m$" in drawn_text(ax)
    with pytest.raises(ValueError, match="class_label"):
        NetBenefitDisplay.from_predictions(*draw(), ax=ax)


@pytest.mark.parametrize(
    "options",
    [{"groups": np.arange(200) // 4}, {"sample_weight": np.linspace(0, 2, 200)}],
    ids=["groups", "weights"],
)
def test_the_decision_curve_of_one_class_is_that_of_its_column(options, ax):
    y, proba = draw()
    display = NetBenefitDisplay.from_predictions(y, proba, class_label=2, ax=ax, **options)
    assert_allclose(display.curves[None], net_benefit(y == 2, proba[:, 2], **options))


def test_the_decision_curve_shows_the_thresholds_that_matter(ax):
    y, risk, _ = draw_risks(20_000, -6)
    NetBenefitDisplay.from_predictions(y, risk, ax=ax)
    assert ax.get_xlim()[1] < 0.4
    assert -y.mean() < ax.get_ylim()[0] < y.mean() < ax.get_ylim()[1] < 2.5 * y.mean()
