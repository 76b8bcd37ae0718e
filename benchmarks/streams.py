"""``OnlineCalibrator`` on streams that drift, on ones that do not, and beside a refit.

``drift`` takes a ``--data`` folder of score sets in time order, with a ``baselines.csv``. ``calm``
adds the sets of any such folder, shuffled, to its simulated ones.
"""

import argparse
import json
import pickle
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from scipy.special import softmax
from scipy.stats import gmean

from benchmarks.score_sets import Rows, read_baselines
from calib_bnn import BNNCalibrator, OnlineCalibrator

BATCH, FIRST, MOST_ROWS = 100, 1000, 6000


def read_streams(folder: Path) -> Iterator[tuple[str, int, Rows, np.ndarray]]:
    for name, about in json.loads((folder / "index.json").read_text()).items():
        with np.load(folder / f"{name}.npz") as stored:
            used = stored["split"] < 2
            rows = Rows(stored["scores"][used], stored["labels"][used].astype(int))
            yield name, about["classes"], rows, stored["split"][used]


def losses(calibrator: BNNCalibrator | OnlineCalibrator, rows: Rows) -> np.ndarray:
    return -np.log(calibrator.predict_proba(rows.scores)[np.arange(len(rows.labels)), rows.labels])


def part(rows: Rows, which: slice | np.ndarray) -> Rows:
    return Rows(rows.scores[which], rows.labels[which])


def drifting(folder: Path) -> None:
    """Each batch is predicted before its labels are seen."""
    baselines, ratios = read_baselines(folder), []
    for name, n_classes, rows, split in read_streams(folder):
        online = OnlineCalibrator(classes=range(n_classes), random_state=0)
        online.fit(*part(rows, split == 0))
        later, found = part(rows, split == 1), []
        for start in range(0, len(later.labels), BATCH):
            found.append(losses(online, batch := part(later, slice(start, start + BATCH))))
            online.partial_fit(*batch)
        best = min(figures["nll"] for (each, _), figures in baselines.items() if each == name)
        loss = np.concatenate(found).mean()
        ratios.append(loss / best)
        print(
            f"{name:12} {loss:.4f}: {ratios[-1]:.3f} of the best baseline, "
            f"{loss / losses(online.calibrator_, later).mean():.3f} of the BNN fitted once"
        )
    print(f"geometric mean {gmean(ratios):.3f}, worst {max(ratios):.3f}")


def over_refit(rows: Rows, n_classes: int) -> float:
    """After the same rows, on the rest: its log loss over that of a BNN fitted to them all."""
    n_seen = min(MOST_ROWS, len(rows.labels) * 6 // 10)
    first, settings = min(FIRST, n_seen // 3), {"classes": range(n_classes), "random_state": 0}
    online = OnlineCalibrator(**settings).fit(*part(rows, slice(first)))
    for start in range(first, n_seen, BATCH):
        online.partial_fit(*part(rows, slice(start, min(start + BATCH, n_seen))))
    refit = BNNCalibrator(**settings).fit(*part(rows, slice(n_seen)))
    rest = part(rows, slice(n_seen, n_seen + 20_000))
    return losses(online, rest).mean() / losses(refit, rest).mean()


def simulated(n_rows: int, n_classes: int, seed: int, bend: float = 1.0) -> Rows:
    rng = np.random.default_rng(seed)
    truth = rng.normal(0, 2 if n_classes > 2 else 1.1, (n_rows, n_classes))
    labels = (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)
    scores = 2 * (truth - truth.mean(axis=1, keepdims=True)) + np.linspace(0, 1, n_classes)
    return Rows(softmax(np.sign(scores) * np.abs(scores) ** bend / bend**2, axis=1), labels)


def calm(folder: Path | None) -> None:
    for n_classes in (2, 4, 10):
        for bend in (1.0, 1.5):
            sets = (simulated(26_000, n_classes, seed, bend) for seed in (100, 101))
            ratio = gmean([over_refit(rows, n_classes) for rows in sets])
            print(f"simulated, {n_classes} classes, bend {bend}: {ratio:.4f}")
    found: dict[str, list[float]] = {"2": [], "3 to 13": []}
    for name, n_classes, rows, _ in read_streams(folder) if folder else ():
        if len(rows.labels) >= 3000 and n_classes <= 13:
            order = np.random.default_rng(0).permutation(len(rows.labels))
            ratio = over_refit(part(rows, order), n_classes)
            found["2" if n_classes == 2 else "3 to 13"].append(ratio)
            print(f"{name:36} {n_classes:3} classes: {ratio:.4f}")
    for classes, ratios in found.items():
        if ratios:
            print(
                f"{len(ratios)} sets of {classes} classes: median {np.median(ratios):.4f}, "
                f"geometric mean {gmean(ratios):.4f}, worst {max(ratios):.4f}"
            )


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def cost() -> None:
    rows = simulated(20_000, 10, 0)
    refits = [seconds(BNNCalibrator(random_state=0).fit, *part(rows, slice(10_000))) for _ in "123"]
    online = OnlineCalibrator(random_state=0).fit(*part(rows, slice(10_000)))
    batches = np.split(np.arange(10_000, 20_000), 10)
    update = np.median([seconds(online.partial_fit, *part(rows, batch)) for batch in batches])
    print(f"1,000 x 10: {update:.3f} s, {update / min(refits):.3f} of a warm refit on 10,000")
    before = len(pickle.dumps(online))
    spent = sum(seconds(online.partial_fit, *simulated(10_000, 10, s)) for s in range(1, 101))
    print(f"a million rows: {spent:.0f} s; {before:,} bytes, then {len(pickle.dumps(online)):,}")

    online = OnlineCalibrator(BNNCalibrator(symmetric=True), random_state=0)
    online.fit(*simulated(1000, 1000, 0))
    update = np.median([seconds(online.partial_fit, *simulated(1000, 1000, s)) for s in (1, 2, 3)])
    print(f"1,000 x 1,000: {update:.1f} s; {len(pickle.dumps(online)):,} bytes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["drift", "calm", "cost"])
    parser.add_argument("--data", type=Path)
    options = parser.parse_args()
    if options.part == "drift" and options.data is None:
        parser.error("drift needs --data")
    parts = {"drift": drifting, "calm": calm, "cost": lambda _: cost()}
    parts[options.part](options.data)


if __name__ == "__main__":
    main()
