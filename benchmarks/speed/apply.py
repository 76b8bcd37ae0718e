"""The time and peak memory of ``calib-bnn apply`` on a large file.

Run ``python -m benchmarks.speed.apply``. It fails if a row is lost or the peak is above 1 GB.
With ``--against``, another version fits and applies too, on the same files.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

_CLASSES = 10
_DISTINCT_ROWS = 100_000
_LIMIT_MEGABYTES = 1000
_ROOT = Path(__file__).resolve().parents[2]
_COMMAND = """
import sys
from benchmarks.speed.harness import peak_megabytes
sys.path.insert(0, sys.argv.pop(1))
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


class Outcome(NamedTuple):
    n_rows: int
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def _cpu_seconds_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def fit_and_apply(package_folder: Path, method: str, known: Path, scores: Path) -> Outcome:
    """With the ``calib_bnn`` in this folder, in fresh processes. Only ``apply`` is timed."""

    def run(*arguments: str | Path) -> float:
        command = [sys.executable, "-c", _COMMAND, package_folder.resolve(), *arguments, "-q"]
        return float(subprocess.check_output(command, cwd=_ROOT).splitlines()[-1])

    with tempfile.TemporaryDirectory() as name:
        model, output = Path(name, "model"), Path(name, "out.csv")
        run("fit", known, "--label", "label", "--method", method, "-o", model)
        start, cpu_start = time.perf_counter(), _cpu_seconds_of_children()
        peak = run("apply", model, scores, "-o", output)
        seconds, cpu_seconds = time.perf_counter() - start, _cpu_seconds_of_children() - cpu_start
        with output.open("rb") as file:
            return Outcome(sum(1 for _ in file) - 1, seconds, cpu_seconds, peak)


def describe(outcome: Outcome) -> str:
    return (
        f"{outcome.n_rows:,} rows of {_CLASSES} classes in {outcome.seconds:.1f} s "
        f"({outcome.cpu_seconds:.1f} s of CPU), peak {outcome.peak_megabytes:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--method", default="bnn")
    parser.add_argument("--format", choices=["csv", "parquet", "npy"], default="csv")
    parser.add_argument(
        "--against", type=Path, metavar="PATH", help="a folder that holds another calib_bnn package"
    )
    options = parser.parse_args()
    # Otherwise the installed version would be imported in its place.
    if options.against and not (options.against / "calib_bnn" / "__init__.py").is_file():
        parser.error(f"{options.against} holds no calib_bnn package.")

    rng = np.random.default_rng(0)
    logits = (4 * rng.standard_normal((_DISTINCT_ROWS, _CLASSES))).round(5)
    labels = rng.multinomial(1, softmax(logits[:5000] / 2, axis=1)).argmax(axis=1)
    repeats = max(1, options.rows // _DISTINCT_ROWS)
    with tempfile.TemporaryDirectory() as name:
        known, scores = Path(name, "known.npz"), Path(name, f"new.{options.format}")
        np.savez(known, logit=logits[:5000], label=labels)
        write_scores(scores, logits, repeats)

        ours = fit_and_apply(_ROOT, options.method, known, scores)
        size = f"{scores.stat().st_size / 1e6:.0f} MB of {options.format}"
        print(f"{options.method}, {size}: {describe(ours)}", flush=True)
        if options.against:
            other = fit_and_apply(options.against, options.method, known, scores)
            print(f"{options.against}: {describe(other)}")
            print(f"This version takes {ours.seconds / other.seconds:.2f} of that time.")
    if ours.n_rows != repeats * _DISTINCT_ROWS or ours.peak_megabytes > _LIMIT_MEGABYTES:
        raise SystemExit("Rows were lost, or the peak is above 1 GB.")


if __name__ == "__main__":
    main()
