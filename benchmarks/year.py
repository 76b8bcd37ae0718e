"""Run the manual's year in production, and draw its pictures."""

import argparse
import doctest
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from matplotlib.figure import Figure
from scipy.special import expit

from calib_bnn.monitoring import MonitorDisplay, ShiftDisplay

PAGE = Path(__file__).parents[1] / "docs" / "production.rst"


def run_page() -> SimpleNamespace:
    names: dict[str, object] = {}
    for example in doctest.DocTestParser().get_examples(PAGE.read_text(encoding="utf-8")):
        exec(example.source, names)
    return SimpleNamespace(**names)


def draw_year(page: SimpleNamespace, path: Path) -> None:
    later = page.weeks[-1] + 7 * np.arange(1, 14)
    days, zeros = np.append(page.weeks[1:], later), np.zeros(len(later))
    ahead = [page.online.predict_proba(zeros, time=later)]
    ahead += page.online.predict_interval(zeros, time=later)
    mean, lower, upper = np.hstack([np.array(page.history)[:, :, 0, 1].T, np.array(ahead)[..., 1]])

    figure = Figure(figsize=(8, 6), layout="constrained")
    above, below = figure.subplots(2, 1, sharex=True, height_ratios=[3, 2])
    above.fill_between(days, lower, upper, alpha=0.2, linewidth=0)
    above.plot(days, mean, label="Online")
    above.plot(days, 0 * mean + page.shipped.predict_proba([0.0])[0, 1], "-.", label="As shipped")
    above.plot(days, expit(1.0 * (days >= page.july)), "k--", linewidth=1, label="Truth")
    above.axvline(page.weeks[-1], color="0.45", linestyle=":", label="The last labels")
    above.set_ylabel("Probability at a score of 0")
    above.legend(loc="upper left")
    MonitorDisplay.from_monitor(page.monitor, ax=below)
    figure.savefig(path, dpi=100)


def draw_shifts(page: SimpleNamespace, path: Path) -> None:
    figure = Figure(figsize=(9, 4), layout="constrained")
    for ax, new in zip(figure.subplots(1, 2), (page.rarer, page.noisier), strict=True):
        ShiftDisplay.from_predictions(page.reference, new, ax=ax)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for year.png and shift.png")
    folder, page = parser.parse_args().folder, run_page()
    draw_year(page, folder / "year.png")
    draw_shifts(page, folder / "shift.png")


if __name__ == "__main__":
    main()
