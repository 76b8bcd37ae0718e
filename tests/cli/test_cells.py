"""Each cell of a file is read as it was meant, and comes out of ``apply`` as it went in."""

import csv
import io
import tempfile
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from calib_bnn import TemperatureScaling
from calib_bnn.cli._tables.cells import NumberReader
from calib_bnn.cli._tables.opening import open_table
from calib_bnn.cli._tables.text import TextOptions
from calib_bnn.persistence import save
from tests.cli.samples import CODES, LOGITS, applied, expected, read_rows

APPLY = ("apply", "m.calib", "in", "-o", "out.csv", "--scores", "score")


@pytest.fixture
def through(shell):
    """The header and rows that ``apply`` writes for a file, without the probabilities."""
    save(TemperatureScaling().fit([-2.0, -1.0, 1.0, 2.0], [0, 1, 0, 1]), "m.calib")

    def run(content, *options, **parquet):
        if isinstance(content, dict):
            n_rows = len(next(iter(content.values())))
            pq.write_table(pa.table(content | {"score": [-0.5] * n_rows}), "in", **parquet)
        else:
            Path("in").write_bytes(content if isinstance(content, bytes) else content.encode())
        shell.result(*APPLY, *options)
        return [row[:-2] for row in read_rows()]

    return run


def read(content, numbers=False, **options):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "in")).write_bytes(content.encode())
        with open_table(str(path), ["score"], TextOptions(**options)) as table:
            if numbers:
                reader = NumberReader(table, table.others(), None)
                return np.vstack([reader.read(batch) for batch in table.batches()]).tolist()
            columns = [column.to_pylist() for column in table.gather(table.others()).columns]
            return [table.names, *map(list, zip(*columns, strict=True))]


def test_text_that_would_start_a_formula_gets_an_apostrophe(through, shell):
    texts = ["=1+1", "+1+1", "@SUM(1,1)", "-1+1", "\t=1", "\r-A1", "-1e3+A1", "-2\n=1"]
    others = ["-1.5", "+7", "-1,5", "-1e-3", "-5%", "-1,234.5", "-inf", "a=1", "", "'=1"]
    cells = texts + others
    table = {"=note": cells, "change": [-1.5] * len(cells)}
    wanted = [f"'{cell}" for cell in texts] + others
    assert through(table) == [["'=note", "change"], *([cell, "-1.5"] for cell in wanted)]
    assert "9 cells got a leading apostrophe" in shell.err
    shell.result(*APPLY, "-o", "out.tsv")
    assert [row[0] for row in read_rows("out.tsv", "\t")[1:]] == wanted
    shell.result(*APPLY, "-o", "out.parquet")
    assert pq.read_table("out.parquet")["=note"].to_pylist() == cells
    assert [row[0] for row in through(table, "--verbatim")] == ["=note", *cells]
    assert "apostrophe" not in shell.err


@pytest.mark.parametrize("cell", ["3", "0.25"])
@pytest.mark.parametrize("header", ["# of visits", "#", "two  spaces", "two\nlines"])
def test_a_header_passes_through(through, header, cell):
    assert through(f'"{header}",score\n{cell},0.5\n{cell},-0.7\n')[0] == [header]


def test_parquet_types_pass_through(through):
    table = {
        "id": [123456789012.0, None, 2.0**60, 0.5],
        "until": pa.array([datetime(9999, 12, 31)] * 4, pa.timestamp("us")),
    }
    rows = through(table, use_deprecated_int96_timestamps=True, store_schema=False)
    assert [row[0] for row in rows[1:]] == ["123456789012", "", str(2**60), "0.5"]
    assert rows[1][1].startswith("9999-12-31 00:00:00")


@pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 21, reason="It cannot write views.")
def test_string_views_are_text(shell):
    columns = {f"logit_{k}": list(map(str, LOGITS[:, k])) for k in range(3)}
    columns["label"] = list(map(str, CODES))
    pq.write_table(pa.table({k: pa.array(v, pa.string_view()) for k, v in columns.items()}), "in")
    shell.fit("in")
    assert_array_equal(applied(shell, "in"), expected())
    shell.result("apply", "m.calib", "in", "-o", "out.parquet")
    assert pq.read_table("out.parquet")["label"].to_pylist() == columns["label"]


@pytest.mark.parametrize("n_even", [1, 150])
def test_lists_of_uneven_length_stay_whole(through, n_even):
    lists = [[1.0, 2.0]] * n_even + [[3.0], [], None]
    rows = through({"history": lists, "pair": [[0.5, 1.5]] * len(lists)})
    assert rows[0] == ["history", "pair_0", "pair_1"]
    assert [row[0] for row in rows[-4:]] == ["[1.0, 2.0]", "[3.0]", "[]", ""]


def test_a_short_list_of_scores_is_refused_with_its_row(shell):
    pq.write_table(pa.table({"logits": [*LOGITS[1:].tolist(), [1.0]], "label": CODES}), "in")
    assert "row 120, column 'logits_0': the list" in shell.refusal(*shell.fit_command("in"))


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["Москва", "Иванов"]),
        ("cp1250", ["Dvořák", "Jiří"]),
        ("cp1250", ["Łódź", "Wałęsa"]),
        ("cp932", ["東京", "ねこ"]),
    ],
)
def test_another_code_page_is_not_taken_for_windows_1252(through, shell, encoding, names):
    Path("in").write_bytes(content := "name,score\n{},-1\n{},2\n".format(*names).encode(encoding))
    assert "row 2: this is not UTF-8" in shell.refusal(*APPLY)
    assert through(content, "--encoding", encoding)[1:] == [[name] for name in names]


def test_utf_8_with_a_stray_byte_is_not_taken_for_windows_1252(through, shell):
    Path("in").write_bytes("name,score\nJosé,-1\n".encode() + "René,2\n".encode("cp1252"))
    assert "row 3: this is not utf-8" in shell.refusal(*APPLY)


def test_totals_are_refused_where_their_name_is_not_written(through, shell):
    Path("in").write_text("id,score\na,-1.5\nb,2\nc,3\nTotal,3.5\n")
    assert "'Total' sums up" in shell.refusal(*APPLY, "-o", "out.npy")


@pytest.mark.parametrize("name", ["Summe", ""])
def test_totals_are_refused_under_any_name(through, shell, name):
    rows = "id,score\n" + "".join(f"a,{score}\n" for score in LOGITS[:, 0])
    Path("in").write_text(f"{rows}{name},{LOGITS[:, 0].sum():.4f}\n")
    assert "row 122, column 'score': the last row is the sum" in shell.refusal(*APPLY)
    assert len(through("id,score\na,-1.25\nb,2.5\n,1.25\n")) == 4


def test_arrays_of_two_lengths_are_asked_about(through, shell):
    np.savez("in.npz", test=LOGITS[:20, 0], train=LOGITS[:, 0], temperature=[1.5])
    assert "'test' (20,), 'train' (120,)" in shell.refusal("apply", "m.calib", "in.npz", "-o", "o")
    assert len(applied(shell, "in.npz", "--scores", "test")) == 20


def test_a_short_first_row_is_no_title():
    with pytest.raises(ValueError, match=r"row 1, .* ends early"):
        read("0.5\n0.1,0.2,0.3,0.4\n0.4,0.3,0.2,0.1\n0.1,0.2,0.3,0.4\n")


def test_a_very_long_cell():
    cell = "7" * 200_000 + "x" * 200_000
    assert read(f"image,score\n{cell},0.5\n") == [["image", "score"], [cell, "0.5"]]


def test_a_narrow_header_is_no_title():
    with pytest.raises(ValueError, match=r"row 2, .* stands outside"):
        read("city\tscore\n" + "Paris, France, FR\t0,25\n" * 3, delimiter=",")


def test_a_lone_column_of_decimal_commas():
    assert read("Model 7, run 2\nscore\n0,25\n1,5\n", numbers=True) == [[0.25], [1.5]]
    assert read("0,25\n1,05\n", numbers=True) == [[0.25], [1.05]]
    assert read("3,1\n2,0\n", numbers=True) == [[3, 1], [2, 0]]
    with pytest.raises(ValueError, match="one number with a decimal comma, or two"):
        read("0,25\n1,5\n")


def test_thousands_are_read_where_the_column_shows_them(monkeypatch):
    assert read('score,n\n0.5,"1,234"\n0.25,12\n', numbers=True) == [[0.5, 1234], [0.25, 12]]
    assert read("score;n\n0,5;1.234\n0,25;12\n", numbers=True) == [[0.5, 1234], [0.25, 12]]
    assert read("score\n1.234,5\n2.000\n", numbers=True) == [[1234.5], [2000]]
    # The typo is alone in its batch.
    monkeypatch.setattr("calib_bnn.cli._tables.text._BATCH_CHARACTERS", 15)
    with pytest.raises(ValueError, match=r"row 6, .* has a point"):
        read("score\n0,55\n1,25\n0,75\n2,50\n1.234\n", numbers=True)


@settings(max_examples=60, derandomize=True)
@given(
    cells=st.lists(st.text(' ,;|\t\r\n"aé1', max_size=6), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;|\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_is_read_back(cells, delimiter, quoting):
    rows = [["text", "score", "label"], *([cell, "0.25", "1"] for cell in cells)]
    csv.writer(file := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows(rows)
    assert read(file.getvalue()) == rows
