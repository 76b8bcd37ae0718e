"""A joined graph gives what the model and then the calibrator give in Python, or is refused."""

import copy
import re

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import skl2onnx
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from onnx.parser import parse_model
from scipy.special import expit, log_softmax, softmax
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC

import calib_bnn as cb
from calib_bnn.export import _upstream, to_onnx
from tests.common import make

# skl2onnx reads attributes of SVC that scikit-learn deprecates.
pytestmark = pytest.mark.filterwarnings("ignore:Attribute `prob[AB]_`:FutureWarning")

RNG = np.random.RandomState(0)
X = 2 * RNG.randn(200, 3).astype(np.float32)
CODES = (X + RNG.gumbel(size=X.shape)).argmax(axis=1)
NAMES = np.array(["cat", "dog", "fox"])[CODES]
IS_FOX = np.where(CODES == 2, "fox", "dog")
OF_LOGITS = cb.VectorScaling().fit(X, CODES)
OF_PROBA = cb.VectorScaling().fit(softmax(X, axis=1), CODES)
OF_MARGINS = cb.PlattScaling().fit(X[:, 2], IS_FOX)


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    path = tmp_path_factory.mktemp("joined") / "model.onnx"

    def check(calibrator, upstream, scores, feed=None, atol=1e-5, **options):
        before = copy.deepcopy(upstream)
        to_onnx(calibrator, path, upstream=upstream, **options)
        assert upstream == before
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path)
        assert [one.name for one in session.get_outputs()] == ["probabilities"]
        [proba] = session.run(None, feed or {"X": X})
        np.testing.assert_allclose(proba, calibrator.predict_proba(scores), atol=atol)
        return onnx.load(path)

    return check


@pytest.fixture
def refused(tmp_path):
    def refused(calibrator, upstream, message, error=ValueError, **options):
        with pytest.raises(error, match=message):
            to_onnx(calibrator, tmp_path / "refused.onnx", upstream=upstream, **options)
        assert not (tmp_path / "refused.onnx").exists()

    return refused


def graph(body, outputs="float[n, 3] y", inputs="float[n, 3] X", opset=18, after=""):
    imports = f'"" : {opset}, "own" : 1'
    head = f"<ir_version: 8, opset_import: [{imports}]>"
    return parse_model(f"{head} g ({inputs}) => ({outputs}) {{ {body} }} {after}")


def converted(classifier, **options):
    return skl2onnx.to_onnx(classifier, X[:1], options=options or None)


def opsets(model):
    return [one.version for one in model.opset_import if not one.domain]


@pytest.mark.parametrize("classifier", [LogisticRegression(), GaussianNB()], ids=repr)
@pytest.mark.parametrize("zipmap", [True, False])
def test_classes_are_matched_by_name(classifier, zipmap, check, refused):
    model = converted(classifier.fit(X, NAMES), zipmap=zipmap)
    scores = classifier.predict_proba(X)[:, [2, 0, 1]]
    calibrator = cb.VectorScaling(classes=["fox", "cat", "dog"]).fit(scores, NAMES)
    assert "ZipMap" not in {node.op_type for node in check(calibrator, model, scores).graph.node}
    others = cb.VectorScaling().fit(classifier.predict_proba(X), np.char.upper(NAMES))
    refused(others, model, r"\['cat', 'dog', 'fox'\], but the calibrator's are \['CAT'")
    refused(OF_LOGITS, model, "gives probabilities, but .* fitted on logits.*raw_scores")


@pytest.mark.parametrize(
    ("classifier", "options"),
    [
        (LogisticRegression(), {"raw_scores": True}),
        (SVC(), {"raw_scores": True}),
        (RidgeClassifier(), {}),
    ],
    ids=repr,
)
def test_one_margin(classifier, options, check):
    model = converted(classifier.fit(X, IS_FOX), **options)
    check(OF_MARGINS, model, classifier.decision_function(X))


@pytest.mark.parametrize("column", ["p_dog", "p_fox"])
def test_one_probability_of_two(column, check):
    classifier = LogisticRegression().fit(X, IS_FOX)
    scores = pd.DataFrame(classifier.predict_proba(X), columns=["p_dog", "p_fox"])[[column]]
    check(cb.PlattScaling().fit(scores, IS_FOX), converted(classifier), scores, atol=1e-4)


def test_one_column_that_cannot_be_told_is_refused(refused):
    refused(OF_MARGINS, converted(SVC().fit(X, IS_FOX)), "minus decision_function.*raw_scores")
    two = {"outputs": "float[n, 2] y", "inputs": "float[n, 2] X"}
    refused(OF_MARGINS, graph("y = Neg(X)", **two), "their difference", upstream_output="y")
    first = cb.PlattScaling().fit(pd.DataFrame({"p_dog": expit(-X[:, 2])}), IS_FOX)
    refused(first, graph("y = Softmax(X)", **two), "does not say which column")
    with pytest.warns(cb.exceptions.AmbiguousScoresWarning):
        falling = cb.PlattScaling().fit(expit(-X[:, 2]), IS_FOX)
    refused(falling, graph("y = Softmax(X)", **two), "may have been the other")


def test_pipeline_with_several_inputs_and_encoded_labels(check):
    table = pd.DataFrame({"scores": X[:, 0], "probabilities": X[:, 1]})
    table["shop"] = pd.Series(np.where(X[:, 2] > 0, "north", "south"), dtype=object)
    encoder = make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, GaussianNB()).fit(table, NAMES)
    feed = {name: table[[name]].to_numpy() for name in table}
    feed["upstream_probabilities"] = feed.pop("probabilities")
    check(OF_PROBA, skl2onnx.to_onnx(pipeline, table[:1]), pipeline.predict_proba(table), feed)


class Network(torch.nn.Linear):
    def forward(self, rows):
        logits = super().forward(rows)
        return logits.argmax(1), logits.softmax(1), logits, rows[:, :2]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # The manual runs the newer exporter.
@pytest.mark.parametrize(
    ("dtype", "atol", "opset"),
    [(torch.float16, 3e-3, 9), (torch.float32, 1e-6, 17), (torch.float64, 1e-12, 20)],
)
def test_network_with_several_outputs_and_external_weights(dtype, atol, opset, check, tmp_path):
    torch.manual_seed(0)
    network, rows, path = Network(3, 3).to(dtype), torch.tensor(X[:4]).to(dtype), tmp_path / "net"
    names = ["label", "probabilities", "scores", "features"]
    torch.onnx.export(
        network,
        (rows,),
        path,
        dynamo=False,
        opset_version=opset,
        input_names=["X"],
        output_names=names,
    )
    onnx.save(onnx.load(path), path, save_as_external_data=True, size_threshold=0)
    _, proba, logits, _ = (one.detach().double() for one in network(rows))
    for calibrator, scores in [(OF_LOGITS, logits), (OF_PROBA, proba)]:
        joined = check(calibrator, path, scores, {"X": rows.numpy()}, atol, dtype="float64")
        assert opsets(joined) == [max(opset, 13)]


def test_float64_scores_are_not_rounded_on_the_way(check):
    scores = expit(15.0 + X[:, 2].astype(float))
    calibrator = cb.PlattScaling().fit(scores, IS_FOX)
    model = graph("y = Sigmoid(X)", "double[n] y", "double[n] X")
    check(calibrator, model, scores, {"X": 15.0 + X[:, 2].astype(float)})


TRICKY = ["scores", "probabilities", "upstream_probabilities", "calibrator/given", "given", "n"]


@settings(max_examples=3)
@given(st.permutations(TRICKY))
@example(TRICKY)
def test_any_names(check, names):
    """The tensors are read inside a branch, where a renaming could miss them."""
    model = graph(
        """hidden = Neg(a)  yes = Constant<value = bool {1}>()
        b = If(yes) <then_branch = t () => (float[n, 3] c) { c = Neg(hidden) },
                     else_branch = e () => (float[n, 3] d) { d = Abs(hidden) }>""",
        "float[n, 3] b",
        "float[n, 3] a",
    )
    text = onnx.printer.to_text(model)
    for old, new in zip(("a", "hidden", "b", "c"), names, strict=False):
        text = re.sub(rf"\b{old}\b", f'"{new}"', text)
    model = parse_model(text)
    onnx.helper.set_model_props(model, {"classes": "theirs", "owner": "us"})
    fed = names[0]
    if fed == "probabilities":
        fed = "upstream_probabilities" + "_" * ("upstream_probabilities" in names[:4])
    described = {e.key: e.value for e in check(OF_LOGITS, model, X, {fed: X}).metadata_props}
    assert described["classes"] == "[0, 1, 2]"
    assert (described["upstream_classes"], described["owner"]) == ("theirs", "us")


@pytest.mark.parametrize("opset", [None, 13, 21])
def test_local_functions(opset, check):
    centre = """<domain: "own", opset_import: ["" : 17]>
        centre (a) => (b) { top = ReduceMax<axes = [1]>(a)  b = Sub(top, a) }"""
    model = graph("t = own.centre(X)  y = Sub(X, t)", opset=17, after=centre)
    joined = check(OF_LOGITS, model, 2 * X - X.max(axis=1, keepdims=True), opset=opset)
    assert opsets(joined) == [opset or 17]


@pytest.mark.parametrize("opset", [13, 14, 17, 22])
def test_opset_without_upstream(opset, check):
    assert opsets(check(OF_LOGITS, None, X, {"scores": X}, opset=opset)) == [opset]


def test_opsets_out_of_reach(refused):
    refused(OF_LOGITS, None, "opset must be from 13", opset=12)
    refused(OF_LOGITS, None, "opset must be from 13", opset=1000)
    refused(OF_LOGITS, None, "opset must be an integer", opset="17")
    refused(OF_LOGITS, graph("y = Gelu(X)", opset=20), "opset 20.*convert it to 17", opset=17)
    # The converter does not look at this one, and the trial run finds that it is too new.
    refused(OF_LOGITS, graph("y = HardSwish(X)"), "cannot convert it to 13", opset=13)


def test_scores_at_each_position_and_several_labels(check, refused):
    images = X.reshape(10, 20, 3).transpose(0, 2, 1)
    dense = cb.DenseCalibrator(cb.VectorScaling(), class_axis=1).fit(images, CODES.reshape(10, 20))
    model = graph("y = Neg(X)", "float[n, 3, t] y", "float[n, 3, t] X")
    check(dense, model, images, {"X": -images})
    refused(OF_LOGITS, model, r"takes \(n, 3\).*DenseCalibrator")
    labels = cb.MultilabelCalibrator(cb.PlattScaling()).fit(
        expit(X), RNG.logistic(size=X.shape) < X
    )
    check(labels, graph("y = Sigmoid(X)"), expit(X))


def test_outputs_in_doubt_must_be_named(check, refused):
    model = graph("y = Neg(X)  t = Neg(y)  z = Identity(t)", "float[n, 3] y, float[n, 3] z")
    refused(OF_LOGITS, model, "'y', 'z' could each.*upstream_output='y'")
    refused(OF_LOGITS, model, "no such tensor.*'y', 'z'", upstream_output="logits")
    check(OF_LOGITS, model, X, upstream_output="z")
    check(OF_LOGITS, graph("t = Neg(X)  y = Softmax(t)"), -X, upstream_output="t")
    squashed = graph("t = Tanh(X)  y = Abs(t)")
    refused(OF_LOGITS, squashed, "seems to give probabilities.*upstream_output")
    check(OF_LOGITS, squashed, np.abs(np.tanh(X)), upstream_output="y")


def test_other_kinds_and_shapes_are_refused(check, refused):
    logarithms = cb.VectorScaling().fit(log_softmax(X, axis=1), CODES)
    percent = cb.VectorScaling().fit(100 * softmax(X, axis=1), CODES)
    refused(OF_PROBA, graph("y = Neg(X)"), "gives logits, but .* fitted on probabilities")
    refused(OF_LOGITS, graph("y = Softmax(X)"), "gives probabilities", upstream_output="y")
    refused(OF_LOGITS, graph("y = LogSoftmax(X)"), "gives log-probabilities")
    refused(logarithms, graph("y = Neg(X)"), "never above 0")
    refused(percent, graph("y = Softmax(X)"), "fitted on percentages")
    refused(OF_MARGINS, graph("y = Neg(X)"), r"shape \(n, 3\), but the calibrator takes \(n, 1\)")
    refused(OF_LOGITS, graph("y = ArgMax<axis = 1>(X)", "int64[n, 1] y"), "no output of real")
    check(logarithms, graph("y = LogSoftmax(X)"), log_softmax(X, axis=1))


def test_model_that_onnxruntime_cannot_run_is_judged_by_its_last_operator(refused, tmp_path):
    model = graph("t = own.Unknown(X)  y = Softmax(t)")
    refused(OF_LOGITS, model, "gives probabilities")
    refused(OF_LOGITS, graph("y = own.Unknown(X)"), "could not run.*upstream_output")
    to_onnx(OF_PROBA, tmp_path / "joined", upstream=model)
    assert onnx.load(tmp_path / "joined").graph.node[0].op_type == "Unknown"


def test_covariates_are_not_taken_from_a_column_of_scores(refused):
    calibrator = make(cb.BNNCalibrator, covariates=[1], mc_samples=2).fit(X[:, [2, 0]], IS_FOX)
    refused(calibrator, graph("y = Neg(X)", "float[n, 2] y", "float[n, 2] X"), "covariates")


def test_what_is_no_whole_model_is_refused(refused, tmp_path, monkeypatch):
    path = tmp_path / "net.onnx"
    refused(OF_LOGITS, LogisticRegression(), "not LogisticRegression.*skl2onnx", TypeError)
    refused(OF_LOGITS, path, "net.onnx", FileNotFoundError)
    refused(OF_LOGITS, onnx.ModelProto(), "no outputs")
    refused(OF_LOGITS, None, "passed as upstream", upstream_output="y")
    cb.save(OF_LOGITS, path)
    refused(OF_LOGITS, path, "is no ONNX model")

    model = graph("y = MatMul(X, w)")
    model.graph.initializer.append(onnx.numpy_helper.from_array(X[:3], "w"))
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    refused(OF_LOGITS, model, "not loaded. Pass the model's path")
    for own in (path, tmp_path / "weights"):
        with pytest.raises(ValueError, match="would replace upstream"):
            to_onnx(OF_LOGITS, own, upstream=path)
    monkeypatch.setattr(_upstream, "MOST_BYTES", 10)
    refused(OF_LOGITS, path, "one ONNX file holds 2")
