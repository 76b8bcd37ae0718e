"""Files as people save them give the clean file's result, or an error with the place and cause."""

import csv
import gzip
import io
import random
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from calib_bnn import TemperatureScaling
from calib_bnn.cli._tables.numerals import read_number, read_numbers
from calib_bnn.persistence import load, save
from tests.cli.samples import (
    CODES,
    IDS,
    LOGITS,
    NAMES,
    PROBA,
    N,
    applied,
    expected,
    frame,
    read_rows,
)

FUZZ_ROUNDS = 50
FRAME = frame([f"p_{name}" for name in NAMES], PROBA, id=IDS)
CLEAN = FRAME.to_csv(index=False, float_format="%.4f", lineterminator="\n")
TEMPERATURE = TemperatureScaling().fit(PROBA, CODES).temperature_
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
PERCENT = re.sub(r"\d\.\d{4}", lambda found: f"{100 * float(found[0]):.2f}%", CLEAN)

FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": "# " + CLEAN.replace(",", "  "),
    "decimal commas": GERMAN,
    "quoted decimal commas": re.sub(r"(\d)\.(\d+)", r'"\1,\2"', CLEAN),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "percent": PERCENT,
    "French percent": PERCENT.replace(",", ";").replace(".", ",").replace("%", "\u202f%"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n\n" + CLEAN.replace("\n", "\n\n,,,,\n  \n", 3) + ",,,,\n\n",
    "title": f"Scores of model 7\n\n{CLEAN}",
    "padded title": f"Scores,,,,\nExported,2024,,,\n,,,,\n{CLEAN}",
    "title as wide as the table": f"Scores, model A, fold 1, test set, final\n{CLEAN}",
    "title with commas above semicolons": f"Modell 7, Lauf 2\n{GERMAN}",
    "separator line": f"sep=;\n{GERMAN}",
    "header in capitals": f"{HEADER.upper().replace(',', ' , ')}\n{BODY}",
    "space after separator": CLEAN.replace(",", ", "),
    "space before quotes": re.sub(r",([^,\n]+)", r', "\1"', CLEAN),
    "title with numbers": f"Run,3,0.5,,\n{CLEAN}",
    "text full of other separators": FRAME.assign(tags="a;1;2;3;4;5|6|7|8|9|0").to_csv(),
    "empty columns": re.sub(r"(?m)^.+$", r",\g<0>,", CLEAN),
    "separator after each row": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "separator after some rows": CLEAN.replace("dog\n", "dog,,\n"),
    "spaces around each row": re.sub(r"(?m)^.+$", r"  \g<0> ", CLEAN.replace(",", " ")),
    "title with quotation marks": f'"Model 7" on 5" disks\n{CLEAN}',
    "label in capitals": CLEAN.replace(",cat\n", ",CAT \n", 2),
    "decomposed accents": CLEAN.replace(",émeu", ",e\u0301meu"),
    "bars": CLEAN.replace(",", "|"),
    "savetxt's header": f"# {FRAME.iloc[:, [1, 2, 3, 0, 4]].to_csv(index=False)}",
    "long preamble": "".join(f"Setting {n}: on; see the log, p. {n}\n" for n in range(30)) + CLEAN,
    "a first cell of many lines": FRAME.assign(t=["a; b c\n" * 300] + [""] * (N - 1)).to_csv(),
    "reversed columns": FRAME.iloc[:, ::-1].to_csv(),
    **{
        encoding: CLEAN.encode(encoding)
        for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
    },
    "Excel's Unicode text": GERMAN.replace(";", "\t").replace("\n", "\r\n").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "Parquet": FRAME.astype({"label": "category"}).to_parquet(),
}


def write(content, name="in.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def with_cell(text, row, column, cell, delimiter=","):
    lines = [line.split(delimiter) for line in text.split("\n")]
    lines[row - 1][column] = cell
    return "\n".join(map(delimiter.join, lines))


@pytest.fixture
def fitted(shell):
    """The calibrator that the clean file gives."""
    table = FRAME.filter(like="p_")
    save(TemperatureScaling(classes=NAMES).fit(table, NAMES[CODES]), "m.calib")


@pytest.mark.parametrize("form", FORMS)
def test_form_gives_the_clean_result(form, shell, fitted):
    assert_array_equal(applied(shell, write(FORMS[form])), expected(PROBA))
    assert tuple(IDS) in zip(*read_rows()[1:], strict=True)
    result = shell.fit("in.csv")
    assert (result["n_rows"], sorted(result["classes"])) == (N, list(NAMES))
    assert load("m.calib").temperature_ == pytest.approx(TEMPERATURE, rel=1e-9)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "labels", [("HIVER", "ÉTÉ"), ("süß", "Äpfel"), ("café", "thé"), ("it’s", "ok")], ids=str
)
def test_accents_in_a_short_file(labels, encoding, shell):
    text = "score;label\n0.2;{0}\n0.4;{1}\n0.3;{0}\n0.9;{1}\n".format(*labels)
    # With an even number of bytes, any text is also valid UTF-16.
    for ending in ("", "\n"):
        assert shell.fit(write((text + ending).encode(encoding)))["classes"] == list(labels)
        assert ("Windows-1252" in shell.err) == (encoding == "cp1252")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_sample_may_end_within_a_character(encoding, shell, fitted, monkeypatch):
    write(FRAME[:9].assign(id="😀" * 9).to_csv(index=False).encode(encoding))
    for size in range(200, 280, 4):
        monkeypatch.setattr("calib_bnn.cli._tables.text._SAMPLE_BYTES", size)
        applied(shell, "in.csv")
        assert read_rows()[-1][0] == "😀" * 9


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_cell(CLEAN, 7, 2, "n/a"), "row 7, column 'p_dog': 'n/a' is not a number"),
        (with_cell(CLEAN, 2, 1, ""), "row 2, column 'p_cat': the cell is empty"),
        (with_cell(CLEAN, 9, 3, "nan"), "row 9, column 'p_émeu': 'nan' is not a number"),
        (with_cell(CLEAN, 9, 3, "1e999"), "row 9, column 'p_émeu': '1e999' is infinite"),
        ("Title\n\n" + with_cell(CLEAN, 7, 2, "x").replace("\n", "\n\n", 1), "row 10, column"),
        (with_cell(with_cell(CLEAN, 7, 2, "x"), 3, 0, '"a\nb"'), "row 8, column 'p_dog'"),
        (with_cell(GERMAN, 5, 1, "1.234", ";"), "row 5, column 'p_cat': '1.234' has a point"),
        (with_cell(PERCENT, 5, 1, "12.5"), "row 5, column 'p_cat': '12.5' has no percent sign"),
        (with_cell(CLEAN, 4, 1, "0,25"), "row 4, column 6: '.*' stands outside"),
        (CLEAN.replace(".", ","), "row 2, column 6: .* decimal comma"),
        (CLEAN[: CLEAN.rindex(",0.")], f"row {N + 1}, column 'p_émeu': the row ends early"),
        (with_cell(CLEAN, 6, 4, '"cat'), "row 6: a cell that starts with a quotation mark"),
        (with_cell(with_cell(CLEAN, 6, 0, '"a'), 9, 0, '"b'), "row 6: a cell that starts with"),
        (with_cell(CLEAN, 4, 4, "cat,x").replace("\n0009", "\n \n0\n9"), "row 4, column 6: 'x'"),
        (with_cell(CLEAN, 8, 0, "ť").replace("é", "e").encode("cp1250"), "row 8: this is not"),
        (f"{HEADER},p_cat\n" + BODY.replace("\n", ",0.5\n"), "same class|2 columns named"),
        (HEADER, "has no rows"),
        ("\n \n", "is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "is not text"),
        (FORMS["Parquet"][:-9], "cannot be read"),
        (FORMS["gzip"][:-30], "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 70 else "",
)
def test_bad_file_is_refused_by_all_commands_with_its_place(content, message, shell, fitted):
    write(content)
    write("earlier", "out.csv")
    for command in (
        shell.fit_command("in.csv"),
        ["apply", "m.calib", "in.csv", "-o", "out.csv"],
        ["report", "in.csv", "--label", "label", "-o", "out.csv"],
    ):
        assert re.search(message, shell.refusal(*command)), shell.err


def test_commas_that_could_be_thousands_are_asked_about(shell):
    write("score;label\n1,234;0\n2,500;1\n")
    assert "row 2, column 'score': the comma" in shell.refusal(*shell.fit_command("in.csv"))
    assert shell.fit("in.csv", "--decimal", ",")["n_rows"] == 2


def test_first_row_that_could_be_a_header_is_asked_about(shell):
    shell.fit(write("score,label\n0.2,0\n0.3,1\n0.6,0\n0.9,1\n"))
    assert len(applied(shell, write("score\n0,2\n0,7\n"))) == 2
    assert len(applied(shell, write("0.2\n0.7\n"))) == 2
    write('score\n0.2\n""\n0.7\n')
    assert "row 3, column 'score'" in shell.refusal("apply", "m.calib", "in.csv", "-o", "o")
    assert "--header-row 0" in shell.refusal("apply", "m.calib", write("0\n0.2\n0.7\n"), "-o", "o")
    assert len(applied(shell, "in.csv", "--header-row", "0")) == 3
    assert len(applied(shell, "in.csv", "--header-row", "1", "--scores", "0")) == 2


def test_bad_first_row_of_a_file_without_a_header_is_not_taken_for_one(shell):
    np.savetxt("in.csv", np.column_stack([LOGITS, CODES]), delimiter=",")
    shell.fit("in.csv", label="-1")
    write(with_cell(Path("in.csv").read_text(), 1, 0, "oops"))
    assert "row 1, column '0'" in shell.refusal("apply", "m.calib", "in.csv", "-o", "out.csv")


@pytest.mark.parametrize("form", ["clean", "CRLF", "blank rows", "all quoted", "utf-16"])
def test_blocks_may_end_anywhere(form, shell, fitted, monkeypatch):
    for size in (401, 402, 403):
        monkeypatch.setattr("calib_bnn.cli._tables.text._BATCH_CHARACTERS", size)
        assert_array_equal(applied(shell, write(FORMS[form])), expected(PROBA))


@pytest.mark.parametrize("delimiter", [",", " "])
def test_quoted_cells_may_run_over_many_blocks(delimiter, shell, fitted, monkeypatch):
    cells = ["a,  b", '"\n"', "long\r\n" * 90, ',"",\n', " ", "c"] * (N // 6)
    write(FRAME.assign(id=cells).to_csv(index=False, sep=delimiter, quoting=csv.QUOTE_NONNUMERIC))
    monkeypatch.setattr("calib_bnn.cli._tables.text._BATCH_CHARACTERS", 400)
    assert_array_equal(applied(shell, "in.csv", "--delimiter", delimiter), expected(PROBA))
    assert [row[0] for row in read_rows()[1:]] == cells


@pytest.mark.parametrize("target", ["out.csv", "out.parquet"])
def test_blocks_are_written_in_order_or_not_at_all(target, shell, fitted, monkeypatch):
    monkeypatch.setattr("calib_bnn.cli._tables.text._BATCH_CHARACTERS", 400)
    command = ["apply", "m.calib", write(CLEAN), "-o", target]
    shell.result(*command)
    found = pd.read_csv(target, dtype=str) if target == "out.csv" else pd.read_parquet(target)
    assert found["id"].tolist() == list(IDS)
    write(with_cell(with_cell(CLEAN, 70, 1, "oops"), 85, 1, '"'))
    assert "row 70," in shell.refusal(*command)


@pytest.mark.parametrize("row", [N // 2, N - 1])
def test_a_failure_to_write_any_parquet_block_is_reported(row, shell, fitted, monkeypatch):
    def write_table(_, table):
        if IDS[row] in table["id"].to_pylist():
            raise OSError("No space left on device")

    monkeypatch.setattr("calib_bnn.cli._tables.text._BATCH_CHARACTERS", 400)
    monkeypatch.setattr("pyarrow.parquet.ParquetWriter.write_table", write_table)
    assert "No space" in shell.refusal("apply", "m.calib", write(CLEAN), "-o", "out.parquet")


def test_trouble_in_a_later_block_has_its_row(shell, monkeypatch):
    shell.fit(write(ascii_only := CLEAN.replace("é", "e")))
    monkeypatch.setattr("calib_bnn.cli._tables.text._BATCH_CHARACTERS", 400)
    monkeypatch.setattr("calib_bnn.cli._tables.text._SAMPLE_BYTES", 400)
    command = ["apply", "m.calib", "in.csv", "-o", "out.csv"]
    applied(shell, write(with_cell(ascii_only, 90, 0, "é")))
    assert read_rows()[89][0] == "é"
    write(with_cell(ascii_only, 90, 0, "é").encode("cp1252"))
    assert "row 90: this is not utf-8 text" in shell.refusal(*command)
    assert len(applied(shell, "in.csv", "--encoding", "cp1252")) == N
    write(with_cell(with_cell(ascii_only, 100, 2, "7"), 30, 0, '"' + "long\n" * 200 + '"'))
    assert "row 300, column 'p_dog': 7 is not a probability" in shell.refusal(*command)


def test_limits(shell, monkeypatch):
    assert "longer than the limit" in shell.refusal(*shell.fit_command(write("1" * 7_000_000)))
    assert "has 50,001 columns" in shell.refusal(*shell.fit_command(write("0.5," * 50_000 + "1")))
    np.save("wide.npy", np.zeros((2, 50_001), dtype=np.float16))
    assert "limit is 50,000" in shell.refusal(*shell.fit_command("wide.npy"))
    monkeypatch.setattr("calib_bnn.cli._columns.labelled.MAX_SCORES", 3 * N - 1)
    assert f"at least {N} rows" in shell.refusal(*shell.fit_command(write(CLEAN)))
    monkeypatch.setattr("calib_bnn.cli._columns.labelled.MAX_SCORES", N)
    assert "has about" in shell.refusal(*shell.fit_command("in.csv"))


def test_arrays(shell):
    np.savez_compressed("in.npz", logits=LOGITS, label=CODES, split=CODES * 0, classes=NAMES)
    shell.fit("in.npz")
    assert "'classes' (3,)" in shell.err
    assert_array_equal(applied(shell, "in.npz"), expected())
    np.save("logits.npy", np.asfortranarray(LOGITS.astype(">f8")))
    assert_array_equal(applied(shell, "logits.npy"), expected())
    np.save("labels.npy", NAMES[CODES])
    shell.fit("logits.npy", label="labels.npy")
    assert_array_equal(applied(shell, "in.npz"), expected())
    write("\n".join(["label", *NAMES[CODES]]), "labels.txt")
    assert shell.fit("logits.npy", label="labels.txt")["classes"] == list(NAMES)
    np.save("both.npy", np.column_stack([CODES, LOGITS]))
    shell.fit("both.npy", label="0")
    assert_array_equal(applied(shell, "both.npy"), expected())
    pd.DataFrame({"logits": list(LOGITS), "label": CODES}).to_parquet("lists.parquet")
    shell.fit("lists.parquet")
    assert_array_equal(applied(shell, "logits.npy"), expected())

    np.save("labels.npy", CODES[1:])
    assert f"has {N - 1} labels" in shell.refusal(
        *shell.fit_command("logits.npy", label="labels.npy")
    )
    np.savez("in.npz", logits=LOGITS, label=CODES.astype(object))
    assert "only pickle can read" in shell.refusal(*shell.fit_command("in.npz"))


@pytest.mark.parametrize(
    ("cell", "mark", "value"),
    [
        ("12.3%", ".", 0.123),
        ("1.5e-3 %", ".", 1.5e-5),
        (" \u22121.234,5", ",", -1234.5),
        ("1 234", ",", 1234),
        ("+.5", ".", 0.5),
        ("-0,25%", ",", -0.0025),
        ("1.5", ",", None),
        ("-Inf", ".", -np.inf),
        ("(1,234.50)", ".", -1234.5),
        ("0,25-", ",", -0.25),
        ("1,234,567", ".", 1234567),
        ("\uff11\uff0e\uff15\uff05", ".", 0.015),
        *(
            (cell, ".", None)
            for cell in ["10²", "(-1)", "0,123.5", "1,234,5", "1 2", "\u22121,234"]
        ),
        *((cell, ".", None) for cell in ["1,234", "1_000", "0x10", "1.2.3", ".", "%", "1e", "--1"]),
    ],
)
def test_number(cell, mark, value):
    assert read_number(cell, mark) == value
    found = read_numbers(pa.chunked_array([[cell, f"0{mark}5"]]), mark)
    assert_array_equal(found, np.array([value, 0.5], float))


@given(st.lists(st.tuples(st.integers(-999, 999), st.sampled_from(["{}", " {}\t", "{}00%"]))))
def test_spaces_and_percent_signs_are_seen_in_any_column(cells):
    columns = [[], ["7"], *([form.format(number)] for number, form in cells)]
    found = read_numbers(pa.chunked_array(columns, pa.string()), ".")
    assert found.tolist() == [7, *(number for number, _ in cells)]


def npy(store, *arrays, **named):
    store(buffer := io.BytesIO(), *arrays, **named)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN[: CLEAN.index("0012")].encode(),
        GERMAN[: GERMAN.index("0012")].encode("utf-16"),
        FRAME[:12].to_parquet(),
        npy(np.save, FRAME[:12].to_records(index=False, column_dtypes={"id": "U4", "label": "U4"})),
        npy(np.savez, p=PROBA[:12], label=CODES[:12]),
    ],
    ids=["csv", "utf-16", "parquet", "npy", "npz"],
)
def test_fuzzed_file_gives_a_result_or_our_own_error(content, shell):
    rng, outcomes = random.Random(0), set()
    pieces = [b"", b",", b";", b'"', b"\n", b"\r", b"\t", b" ", b"%", b"-", b".", b"e9", b"\0"]
    shell.fit(write(content))
    commands = [
        [*shell.fit_command("in.csv"), "-o", "o"],
        ["apply", "m.calib", "in.csv", "-o", "o"],
    ]
    for _ in range(FUZZ_ROUNDS):
        damaged = bytearray(content)
        for _ in range(rng.choice([1, 1, 3, 10])):
            start, piece = rng.randrange(len(damaged)), rng.choice([*pieces, rng.randbytes(1)])
            damaged[start : start + rng.choice([len(piece), len(piece), 0, 5])] = piece
        write(bytes(damaged))
        for command in commands:
            outcomes.add(code := shell.run(*command, "-q"))
            # Our messages name the file; one that leaked from a library would not.
            assert code == 0 or "error: in.csv" in shell.err, (shell.err, bytes(damaged))
    assert outcomes == {0, 1}
