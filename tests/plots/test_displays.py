import io
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import trapezoid
from scipy.special import expit, logit, softmax
from scipy.stats import binom
from sklearn.calibration import calibration_curve
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss

from calib_bnn import IdentityCalibrator, TemperatureScaling, VennAbersCalibrator, load
from calib_bnn.cli import main
from calib_bnn.plots import (
    CalibrationMapDisplay,
    CostCurveDisplay,
    ElboCurveDisplay,
    ReliabilityDisplay,
    SimplexDisplay,
)
from tests.metrics.common import draw

matplotlib = pytest.importorskip("matplotlib")
Figure = pytest.importorskip("matplotlib.figure").Figure

METHODS = ["binned", "smooth", "isotonic"]


@pytest.fixture
def ax():
    return Figure().subplots()


def drawn_text(ax):
    """Not the SVG's comments, which repeat a text as typed even where it was read as markup."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(page := io.StringIO(), format="svg")
    return "".join(ElementTree.fromstring(page.getvalue()).itertext())


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_binned_curve_is_scikit_learns(ax):
    y, proba = draw(500, 2)
    display = ReliabilityDisplay.from_predictions(y, proba, n_bins=8, ax=ax)
    observed, predicted = calibration_curve(y, proba[:, 1], n_bins=8)
    assert_allclose(display.lines_[0].get_data(), [predicted, observed])
    assert_allclose(display.curves[0].histogram, np.histogram(proba[:, 1], 25, (0, 1))[0])
    assert (display.ax_, display.figure_) == (ax, ax.figure)


def test_the_isotonic_curve_is_scikit_learns(ax):
    y, proba = draw(500)
    display = ReliabilityDisplay.from_predictions(y, proba, method="isotonic", ax=ax)
    confidence = proba.max(axis=1)
    expected = IsotonicRegression().fit_transform(confidence, proba.argmax(axis=1) == y)
    assert_allclose(np.interp(confidence, *display.lines_[0].get_data()), expected, atol=1e-12)


def test_the_smooth_curve_finds_the_distortion_and_stops_with_the_rows(ax):
    y, proba = draw(50_000, 2, sharpen=0.5)
    keep = proba[:, 1] < 0.6
    options = {"method": "smooth", "level": None, "bandwidth": 0.03, "ax": ax}
    (curve,) = ReliabilityDisplay.from_predictions(y[keep], proba[keep], **options).curves
    assert_allclose(curve.observed, expit(2 * logit(curve.predicted)), atol=0.02)
    assert np.isnan(curve.observed[-50:]).all()
    assert np.nanmax(curve.predicted) == pytest.approx(0.6, abs=0.01)


@pytest.mark.parametrize("method", METHODS)
def test_the_band_is_binomial_at_one_forecast(method, ax):
    display = ReliabilityDisplay.from_predictions(
        [1, 0], [0.8, 0.8], sample_weight=[200, 200], method=method, level=0.9, ax=ax
    )
    band = np.nanmean(display.curves[0].band, axis=1)
    assert_allclose(band, np.divide(binom.interval(0.9, 400, 0.8), 400), atol=0.01)
    assert display.lines_[0].get_marker()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("y", "proba", "ends"),
    [([1], [1.0], [[1, 1], [1, 1]]), ([0, 1, 1], [0.0, 1.0, 0.0], [[0, 0.5], [1, 1]])],
)
def test_certain_predictions_are_drawn_at_the_edges(method, y, proba, ends, ax):
    display = ReliabilityDisplay.from_predictions(y, proba, method=method, level=None, ax=ax)
    points = display.lines_[0].get_xydata()
    assert_allclose(points[~np.isnan(points[:, 1])][[0, -1]], ends, atol=1e-9)
    assert "Observed frequency" in drawn_text(ax)


def test_models_share_axes_in_one_call_or_two(ax):
    y, proba = draw()
    models = {"raw": proba, "soft": softmax(proba, axis=1)}
    first = ReliabilityDisplay.from_predictions(y, models, ax=ax)
    model = LogisticRegression().fit(proba, y)
    second = ReliabilityDisplay.from_estimator(model, proba, y, ax=ax, lw=3)
    guides = ["Perfect calibration", "95% consistency band"]
    assert legend(ax) == ["raw", "soft", "LogisticRegression", *guides]
    assert (
        len({(line.get_color(), line.get_marker()) for line in first.lines_ + second.lines_}) == 3
    )
    assert second.histogram_ax_ is first.histogram_ax_
    assert second.lines_[0].get_linewidth() == 3


def test_one_class_is_its_curve_of_the_classwise_diagram(ax):
    codes, proba = draw()
    names = np.array(["c", "a", "b"])
    options = {"labels": names, "level": None, "ax": ax}
    every = ReliabilityDisplay.from_predictions(names[codes], proba, kind="classwise", **options)
    one = ReliabilityDisplay.from_predictions(names[codes], proba, class_label="a", **options)
    assert [curve.name for curve in every.curves] == ["c", "a", "b"]
    expected = calibration_curve(codes == 1, proba[:, 1], n_bins=15)[0]
    assert_allclose([every.curves[1].observed, one.curves[0].observed], [expected] * 2)


@pytest.mark.parametrize("text", [r"$\oops{$", "$5 to $9", "_private"])
def test_users_names_stay_text(text):
    codes, proba = draw(30)
    names = np.array([text, "x", "y"])
    y, named, chosen = names[codes], {"labels": names}, {"labels": names, "class_label": text}
    for plot in [
        lambda ax: ReliabilityDisplay.from_predictions(y, proba, level=None, ax=ax, **chosen),
        lambda ax: CostCurveDisplay.from_predictions(y, {text: proba}, ax=ax, **chosen),
        lambda ax: CalibrationMapDisplay.from_predictions(proba, proba, ax=ax, **chosen),
        lambda ax: SimplexDisplay.from_predictions(proba, proba, ax=ax, **named),
    ]:
        assert text in drawn_text(plot(Figure().subplots()).ax_)


@pytest.mark.parametrize(("n_classes", "class_label", "column"), [(2, None, 1), (3, "c", 2)])
def test_the_area_under_the_cost_line_is_a_brier_score(n_classes, class_label, column, ax):
    codes, proba = draw(n_classes=n_classes)
    y = np.array(["a", "b", "c"])[codes]
    model = LogisticRegression().fit(proba, y)
    display = CostCurveDisplay.from_estimator(model, proba, y, class_label=class_label, ax=ax)
    ratios, costs = display.lines_[0].get_data()
    expected = brier_score_loss(codes == column, model.predict_proba(proba)[:, column])
    assert trapezoid(costs, ratios) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("form", "options"),
    [
        (np.log, {}),
        (lambda proba: logit(proba[:, 1]), {}),
        (lambda proba: proba[:, 1], {}),
        (lambda proba: pd.DataFrame(100 * proba, columns=["low", "high"]), {}),
        (lambda proba: proba[:, ::-1], {"classes": [1, 0]}),
    ],
)
def test_the_map_is_the_temperature_curve_for_every_form_of_score(form, options, ax):
    y, proba = draw(n_classes=2)
    model = TemperatureScaling(smoothing=False, posterior=None, **options).fit(form(proba), y)
    display = CalibrationMapDisplay.from_estimator(model, ax=ax)
    before, after = display.line_.get_data()
    assert_allclose(after, expit(logit(before) / model.temperature_))


@pytest.mark.parametrize("form", [np.asarray, logit])
def test_the_map_of_a_lone_column_of_the_first_class(form, ax, tmp_path):
    pytest.importorskip("pyarrow")
    y, proba = draw(n_classes=2)
    table, saved = tmp_path / "in.csv", tmp_path / "m.calib"
    labels = np.array(["ham", "spam"])[y]
    pd.DataFrame({"p_ham": form(proba[:, 0]), "label": labels}).to_csv(table, index=False)
    assert main(["fit", str(table), "--label=label", "--method=platt", f"-o{saved}"]) == 0
    model = load(saved)
    display = CalibrationMapDisplay.from_estimator(model, ax=ax)
    assert np.all(np.diff(display.before) > 0)
    expected = model.predict_proba(pd.DataFrame({"p_ham": form(1 - display.before)}))
    assert_allclose(display.after, expected[:, 1], atol=1e-8)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_map_of_venn_abers_has_an_interval_without_a_level(n_classes, ax):
    y, proba = draw(n_classes=n_classes)
    model = VennAbersCalibrator().fit(proba, y)
    display = CalibrationMapDisplay.from_estimator(model, None if n_classes == 2 else proba, ax=ax)
    assert display.level is None
    assert np.all(display.band[0] < display.band[1])
    assert "Interval" in legend(ax)


def test_the_multiclass_map_follows_the_top_class(ax):
    y, proba = draw()
    model = TemperatureScaling(posterior="laplace").fit(np.log(proba), y)
    display = CalibrationMapDisplay.from_estimator(model, np.log(proba), level=0.8, ax=ax)
    assert_allclose(display.before, proba.max(axis=1))
    assert_allclose(display.after, model.predict_proba(np.log(proba)).max(axis=1))
    ends = np.array(model.predict_interval(np.log(proba), level=0.8))
    assert_allclose(display.band, ends[:, np.arange(len(y)), proba.argmax(axis=1)])
    assert "80% credible band" in legend(ax)


def test_simplex_arrows_end_at_the_calibrated_probabilities(ax):
    y, proba = draw()
    model = TemperatureScaling(smoothing=False).fit(proba, y)
    display = SimplexDisplay.from_estimator(model, ax=ax)
    expected = softmax(np.log(display.before) / model.temperature_, axis=1)
    assert_allclose(display.after, expected)
    heights = display.arrows_.Y + display.arrows_.V
    assert_allclose(heights, expected[:, 2] * np.sqrt(3) / 2)


def test_the_elbo_average_is_centred(ax):
    model = IdentityCalibrator().fit([-1, 1], [0, 1])
    with pytest.raises(TypeError, match="no elbo_curve_"):
        ElboCurveDisplay.from_estimator(model, ax=ax)
    model.elbo_curve_ = np.array([-9.0, -3.0, -3.0, 0.0, -1.0])
    line = ElboCurveDisplay.from_estimator(model, window=3, ax=ax).line_
    assert_allclose(line.get_data(), [[1, 2, 3, 4, 5], [-9, -5, -2, -4 / 3, -0.5]])


def test_bad_input_is_refused(ax):
    y, proba = draw(n_classes=4)
    calibrator, classifier = TemperatureScaling().fit(proba, y), LogisticRegression().fit(proba, y)
    reliability = ReliabilityDisplay.from_predictions
    for plot, message in [
        (lambda: reliability(y, np.log(proba), ax=ax), "softmax"),
        (lambda: reliability(y, proba, method="spline", ax=ax), "method must be"),
        (lambda: reliability(y, proba, class_label=7, ax=ax), "not one of the classes"),
        (lambda: reliability(y, proba, class_label=1, kind="classwise", ax=ax), "not both"),
        (lambda: reliability(y, {}, ax=ax), "needs an entry"),
        (lambda: CostCurveDisplay.from_predictions(y, proba, ax=ax), "class_label"),
        (lambda: CalibrationMapDisplay.from_estimator(calibrator, ax=ax), "as X"),
        (lambda: CalibrationMapDisplay.from_estimator(classifier, ax=ax), "needs a calibrator"),
        (lambda: CalibrationMapDisplay.from_predictions(proba, proba[1:], ax=ax), "same rows"),
        (lambda: SimplexDisplay.from_estimator(calibrator, ax=ax), "three classes"),
        (lambda: ElboCurveDisplay([0, np.nan]).plot(ax), "finite"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            plot()
    assert not ax.has_data()


def test_matplotlib_is_optional_and_pyplot_only_makes_missing_axes():
    script = """
import sys
from functools import partial
from calib_bnn.plots import ReliabilityDisplay
plot = partial(ReliabilityDisplay.from_predictions, [0, 1], [0.2, 0.7])
assert "matplotlib" not in sys.modules
sys.modules["matplotlib"] = None
try:
    plot()
except ImportError as error:
    print(error)
del sys.modules["matplotlib"]
import matplotlib.figure
plot(ax=matplotlib.figure.Figure().subplots())
assert "matplotlib.pyplot" not in sys.modules
matplotlib.use("agg")
assert plot().figure_.number == 1
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert output.returncode == 0, output.stderr
    assert "pip install matplotlib" in output.stdout
