"""The time and peak memory of ``calib-bnn apply`` on a large file.

Run ``python -m benchmarks.speed.apply``. It fails if a row is lost or the peak is above 1 GB.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.special import softmax

_CLASSES = 10
_DISTINCT_ROWS = 100_000
_LIMIT_MEGABYTES = 1000
_APPLY = """
import sys
from benchmarks.speed.harness import peak_megabytes
from calib_bnn.cli import main
code = main(sys.argv[1:])
print(peak_megabytes())
sys.exit(code)
"""


def write_scores(path: Path, logits: np.ndarray, repeats: int) -> None:
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    if path.suffix == ".npy":
        np.save(path, np.tile(logits, (repeats, 1)))
        return
    columns = {f"logit_{index}": column for index, column in enumerate(logits.T)}
    table = pa.concat_tables([pa.table(columns)] * repeats)
    table = table.add_column(0, "id", pa.array(np.arange(len(table))))
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(table, path, row_group_size=len(table))
    else:
        pyarrow.csv.write_csv(table, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--method", default="bnn")
    parser.add_argument("--format", choices=["csv", "parquet", "npy"], default="csv")
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    logits = (4 * rng.standard_normal((_DISTINCT_ROWS, _CLASSES))).round(5)
    labels = rng.multinomial(1, softmax(logits[:5000] / 2, axis=1)).argmax(axis=1)
    repeats = max(1, options.rows // _DISTINCT_ROWS)
    with tempfile.TemporaryDirectory() as name:
        known, model, output = (Path(name, file) for file in ("known.npz", "model", "out.csv"))
        np.savez(known, logit=logits[:5000], label=labels)
        fit = ["fit", known, "--label", "label", "--method", options.method, "-o", model, "-q"]
        subprocess.run([sys.executable, "-m", "calib_bnn", *fit], check=True)
        write_scores(scores := Path(name, f"new.{options.format}"), logits, repeats)

        start = time.perf_counter()
        command = [sys.executable, "-c", _APPLY, "apply", model, scores, "-o", output, "-q"]
        peak = float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        seconds = time.perf_counter() - start
        with output.open("rb") as file:
            n_rows = sum(1 for _ in file) - 1
        print(
            f"{options.method}, {scores.stat().st_size / 1e6:.0f} MB of {options.format}: "
            f"{n_rows:,} rows of {_CLASSES} classes in {seconds:.0f} s, peak {peak:.0f} MB"
        )
    if n_rows != repeats * _DISTINCT_ROWS or peak > _LIMIT_MEGABYTES:
        raise SystemExit("Rows were lost, or the peak is above 1 GB.")


if __name__ == "__main__":
    main()
