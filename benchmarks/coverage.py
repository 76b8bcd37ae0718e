"""How often the BNN's 90% intervals hold the true probability, on the toy problems."""

import argparse

import numpy as np

from calib_bnn import BNNCalibrator
from calib_bnn.datasets import DISTORTIONS, make_scores


def measure(distortion: str, n_rows: int, n_classes: int, seed: int) -> tuple[float, float]:
    """The coverage and the mean width, for the probability of each new row's likeliest class."""
    scores, labels, truth = make_scores(
        n_rows + 500, n_classes=n_classes, distortion=distortion, random_state=seed
    )
    calibrator = BNNCalibrator(random_state=seed).fit(scores[:n_rows], labels[:n_rows])
    at_top = np.arange(500), truth[n_rows:].argmax(axis=1)
    lower, upper = (end[at_top] for end in calibrator.predict_interval(scores[n_rows:]))
    true = truth[n_rows:][at_top]
    return float(np.mean((lower <= true) & (true <= upper))), float(np.mean(upper - lower))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10)
    trials = parser.parse_args().trials
    print(f"{'coverage (mean width)':<24}" + "".join(f"{name:>16}" for name in DISTORTIONS))
    for n_classes in (2, 3):
        for n_rows in (300, 3000):
            print(f"{f'{n_classes} classes, {n_rows} rows':<24}", end="")
            for distortion in DISTORTIONS:
                runs = [measure(distortion, n_rows, n_classes, seed) for seed in range(trials)]
                print("{:>8.0%} ({:.3f})".format(*np.mean(runs, axis=0)), end="", flush=True)
            print()


if __name__ == "__main__":
    main()
