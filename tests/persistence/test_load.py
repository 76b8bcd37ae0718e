"""Whatever is wrong with a file, loading says so, and runs nothing from it."""

import io
import json
import pickle
import random
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from calib_bnn import TemperatureScaling
from calib_bnn.persistence import StorageError, _archive, load, save
from calib_bnn.persistence._tree import Encoder
from tests.persistence.fixtures import Case

CALIBRATOR = TemperatureScaling(posterior="laplace", random_state=np.random.RandomState(0))
X = Case(CALIBRATOR).fit()


@pytest.fixture
def path(tmp_path):
    save(CALIBRATOR, tmp_path / "model.calib")
    return tmp_path / "model.calib"


def repack(path, **changes):
    """Change entries of the manifest, as a person with a ZIP tool would."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["calibrator.json"]) | changes
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (members | {"calibrator.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)


def forge(path, change):
    """Change the tree and write a checksum to match."""
    encoder = Encoder()
    tree = encoder.encode(CALIBRATOR, "")
    change(tree)
    with path.open("wb") as file:
        _archive.write_archive(file, tree, encoder.arrays)


def npz_bytes():
    np.savez(buffer := io.BytesIO(), scores=X)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"id,score\n1,0.5\n", "another kind"),
        (pickle.dumps(CALIBRATOR), "pickle"),
        (npz_bytes(), r"\.npz archive"),
    ],
    ids=["empty", "csv", "pickle", "npz"],
)
def test_foreign_file(content, cause, path):
    path.write_bytes(content)
    with pytest.raises(StorageError, match=rf"model\.calib' is not a saved calibrator.*{cause}"):
        load(path)


def test_truncated_file(path):
    content = path.read_bytes()
    for length in [*range(1, len(content), 37), len(content) - 1]:
        path.write_bytes(content[:length])
        with pytest.raises(StorageError, match="truncated"):
            load(path)


def test_newer_file(path):
    repack(path)
    assert load(path).temperature_ == CALIBRATOR.temperature_
    repack(path, format_version=4, sha256=None)
    with pytest.raises(StorageError, match=r"format version 4, which is newer.*Upgrade"):
        load(path)


def test_edited_file(path):
    tree = Encoder().encode(CALIBRATOR, "")
    tree["attributes"]["total_weight_"] += 1
    repack(path, calibrator=tree)
    with pytest.raises(StorageError, match="checksum"):
        load(path)


def test_file_that_unpacks_to_far_more_than_its_size(path):
    repack(path, padding=" " * 10**7)
    with pytest.raises(StorageError, match="more content"):
        load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tree: tree.update({"class": "os.system"}), "unknown calibrator, 'os.system'"),
        (lambda tree: tree["arguments"].update(novelty=1), "unknown argument.*newer release"),
        (lambda tree: tree["attributes"].update(predict_proba=1), "unknown attribute"),
        (lambda tree: tree["attributes"].update(__class__=1), "unknown attribute"),
        (lambda tree: tree["map"].update(version=2), r"unknown record, \('mean_of_draws', 2\)"),
        (lambda tree: tree.pop("reader"), "damaged"),
        (lambda tree: tree["attributes"].update(n_features_in_=5), "no probabilities"),
    ],
)
def test_intact_file_with_the_wrong_content(change, message, path):
    forge(path, change)
    with pytest.raises(StorageError, match=message):
        load(path)


def test_pickled_array_is_never_unpickled(path, tmp_path, monkeypatch):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    np.save(buffer := io.BytesIO(), np.array([Marker()]))
    monkeypatch.setattr(_archive, "_to_npy", lambda _: buffer.getvalue())
    save(CALIBRATOR, path)
    with pytest.raises(StorageError, match="Object arrays"):
        load(path)
    assert not (tmp_path / "unpickled").exists()


def test_fuzzed_bytes_give_our_error_or_the_same_calibrator(path):
    content, rng, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(1000):
        damaged = bytearray(content)
        start = rng.randrange(len(damaged))
        damaged[start : start + rng.choice([0, 1, 1, 4])] = rng.randbytes(rng.choice([0, 1, 1, 4]))
        path.write_bytes(damaged)
        try:
            loaded = load(path)
        except StorageError:
            refused += 1
        else:
            assert_array_equal(loaded.predict_proba(X), CALIBRATOR.predict_proba(X))
    assert refused > 500


def test_fuzzed_trees_give_our_error_or_probabilities(path):
    rng, refused = random.Random(0), 0
    junk = [None, -1, 10**30, 0.5, "x", [], {}, [[1]], {"type": "array", "index": 0}]

    def places(node):
        if isinstance(node, dict | list):
            for key in node if isinstance(node, dict) else range(len(node)):
                yield node, key
                yield from places(node[key])

    def change(tree):
        node, key = rng.choice(list(places(tree)))
        node[key] = rng.choice(junk)

    for _ in range(500):
        forge(path, change)
        try:
            loaded = load(path)
        except StorageError:
            refused += 1
        else:
            assert loaded.predict_proba(X).sum(axis=1) == pytest.approx(1)
    assert refused > 100
