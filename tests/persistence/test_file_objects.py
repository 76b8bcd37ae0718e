"""Saving to and loading from file objects."""

import gzip
import io
import tarfile
import tempfile
import zipfile
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError

from calib_bnn import TemperatureScaling
from calib_bnn.persistence import StorageError, load, save

FIRST = TemperatureScaling().fit([3.0, 3.0], [1, 0], sample_weight=[80, 20])
SECOND = TemperatureScaling().fit([3.0, 3.0], ["yes", "no"], sample_weight=[60, 40])


def saved(calibrator):
    save(calibrator, buffer := io.BytesIO())
    return buffer.getvalue()


class Trickle(io.RawIOBase):
    """Like a pipe, it cannot seek, and moves only a few bytes a call."""

    def __init__(self, content=b""):
        self.inner = io.BytesIO(content)

    def readinto(self, buffer):
        return self.inner.readinto(memoryview(buffer)[:3])

    def write(self, content):
        return self.inner.write(content[:100])


def test_every_destination_gets_the_same_bytes_and_stays_open(tmp_path):
    save(FIRST, path=tmp_path / "by-path")
    expected, parts = (tmp_path / "by-path").read_bytes(), []
    with (tmp_path / "by-object").open("wb") as file:
        save(FIRST, path=file)
        assert (tmp_path / "by-object").read_bytes() == expected
        assert not file.closed
    save(FIRST, pipe := Trickle())
    save(FIRST, SimpleNamespace(write=parts.append))
    assert pipe.inner.getvalue() == b"".join(parts) == saved(FIRST) == expected


@pytest.mark.parametrize(
    "stream", [io.BytesIO, Trickle, lambda content: SimpleNamespace(read=io.BytesIO(content).read)]
)
def test_any_source_is_read_and_stays_open(stream):
    source = stream(saved(FIRST) + saved(SECOND))
    assert load(path=source).temperature_ == FIRST.temperature_
    assert not getattr(source, "closed", False)


def test_members_of_archives():
    with zipfile.ZipFile(io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open("model.calib", "w") as member:
            save(FIRST, member)
        with archive.open("model.calib") as member:
            assert load(member).temperature_ == FIRST.temperature_

    with tarfile.open(fileobj=(tarred := io.BytesIO()), mode="w:gz") as archive:
        (info := tarfile.TarInfo("model.calib")).size = len(saved(FIRST))
        archive.addfile(info, io.BytesIO(saved(FIRST)))
    for mode in ("r:gz", "r|gz"):
        with tarfile.open(fileobj=io.BytesIO(tarred.getvalue()), mode=mode) as archive:
            assert load(archive.extractfile(archive.next())).temperature_ == FIRST.temperature_

    with gzip.open(packed := io.BytesIO(), "wb") as file:
        save(FIRST, file)
    with gzip.open(io.BytesIO(packed.getvalue())) as file:
        assert load(file).temperature_ == FIRST.temperature_


@settings(max_examples=20)
@given(st.binary(), st.lists(st.sampled_from([0, 1]), min_size=1, max_size=3), st.binary())
def test_calibrators_among_other_data_come_back_in_order(before, order, after):
    calibrators = [(FIRST, SECOND)[index] for index in order]
    (stream := io.BytesIO()).write(before)
    for calibrator in calibrators:
        save(calibrator, stream)
    stream.write(after)
    stream.seek(0)
    assert stream.read(len(before)) == before
    assert [load(stream).temperature_ for _ in order] == [c.temperature_ for c in calibrators]
    assert stream.read() == after


def test_path_of_several_calibrators_is_refused(tmp_path):
    (tmp_path / "both").write_bytes(saved(FIRST) + saved(SECOND))
    with pytest.raises(StorageError, match=r"several archives.*once for each"):
        load(tmp_path / "both")


def test_stream_that_was_not_rewound_or_is_cut_short():
    save(FIRST, stream := io.BytesIO())
    with pytest.raises(StorageError, match=r"The BytesIO is empty from its position.*seek\(0\)"):
        load(stream)
    with pytest.raises(StorageError, match="The BytesIO is truncated"):
        load(io.BytesIO(saved(FIRST)[:-30]))


@pytest.mark.parametrize("opener", [io.StringIO, lambda: tempfile.NamedTemporaryFile("w+")])  # noqa: SIM115
def test_text_mode_is_refused(opener):
    with opener() as file:
        with pytest.raises(TypeError, match=r"text mode.*'wb'"):
            save(FIRST, file)
        with pytest.raises(TypeError, match=r"text mode.*'rb'"):
            load(file)
        assert file.tell() == 0


def test_other_wrong_ends_are_refused(tmp_path):
    with (tmp_path / "a").open("wb") as file, pytest.raises(OSError, match="not open to read"):
        load(file)
    with (tmp_path / "a").open("rb") as file, pytest.raises(OSError, match="not open to write"):
        save(FIRST, file)
    with pytest.raises(TypeError, match=r"io\.BytesIO\(content\)"):
        load(saved(FIRST))
    with pytest.raises(TypeError, match="binary file object, not NoneType"):
        save(FIRST, None)


def test_refused_save_writes_nothing():
    stream = io.BytesIO()
    with pytest.raises(NotFittedError):
        save(TemperatureScaling(), stream)
    with pytest.raises(StorageError):
        save(load(io.BytesIO(saved(FIRST))).set_params(classes=[0, print]), stream)
    assert stream.getvalue() == b""
