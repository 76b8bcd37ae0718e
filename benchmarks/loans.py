"""The manual's walk through a risk model: write simulated loans, and run its commands on them."""

import argparse
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit

REGIONS = ("central", "coast", "east", "north", "south", "west")
COMMANDS = (
    "report loans.csv --label default --by region --covariates region -o report.html",
    "fit loans.csv --label default --covariates region -o model.calib",
    "report july.csv --label default --by region --model model.calib --fail-if-miscalibrated",
)


class Loans(NamedTuple):
    region: np.ndarray
    score: np.ndarray
    default: np.ndarray

    def write(self, path: Path) -> None:
        lines = map("{},{:.5f},{:d}\n".format, *(column.tolist() for column in self))
        path.write_text(",".join(self._fields) + "\n" + "".join(lines))


def draw_loans(n_rows: int, shifts: dict[str, float], rng: np.random.Generator) -> Loans:
    """The scores expect 8% of defaults. ``shifts`` raise the true log-odds of the regions named."""
    codes, log_odds = rng.integers(len(REGIONS), size=n_rows), rng.normal(-3, 1.2, n_rows)
    truth = log_odds + np.array([shifts.get(region, 0.0) for region in REGIONS])[codes]
    default = (rng.logistic(size=n_rows) < truth).astype(int)
    return Loans(np.array(REGIONS)[codes], expit(log_odds), default)


def draw_picture(loans: Loans, path: Path) -> None:
    from matplotlib.figure import Figure

    from calib_bnn.plots import NetBenefitDisplay, ReliabilityDisplay

    figure = Figure(figsize=(9, 4.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    south = loans.region == "south"
    for name, rows in {"South": south, "Elsewhere": ~south}.items():
        ReliabilityDisplay.from_predictions(
            loans.default[rows], loans.score[rows], scale="logit", name=name, ax=left
        )
    NetBenefitDisplay.from_predictions(loans.default, loans.score, name="All loans", ax=right)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the tables, the model and the report")
    parser.add_argument("--picture", type=Path, help="also draw the manual's picture")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    loans = draw_loans(18_000, {"south": 0.6}, rng)
    loans.write(options.folder / "loans.csv")
    draw_loans(9000, {"south": 0.6, "central": 0.6}, rng).write(options.folder / "july.csv")
    if options.picture:
        draw_picture(loans, options.picture)
    for command in COMMANDS:
        print(f"\n$ calib-bnn {command}", flush=True)
        arguments = [sys.executable, "-m", "calib_bnn", *command.split(), "--quiet"]
        print(f"Exit code {subprocess.run(arguments, cwd=options.folder).returncode}")


if __name__ == "__main__":
    main()
