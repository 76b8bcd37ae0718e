"""The memory that DenseCalibrator allocates to fit 20 million pixels from a file of 1.7 GB."""

import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from scipy.special import rel_entr, softmax

from calib_bnn import DenseCalibrator

SHAPE = (80, 21, 500, 500)


def main() -> None:
    rng, masks = np.random.default_rng(0), np.empty((SHAPE[0], *SHAPE[2:]), np.uint8)
    rarity = np.linspace(0, 8, SHAPE[1], dtype=np.float32)[:, None, None]
    with tempfile.TemporaryDirectory() as folder:
        scores = np.lib.format.open_memmap(Path(folder, "scores.npy"), "w+", np.float32, SHAPE)
        for index in range(SHAPE[0]):
            truth = 2 * rng.standard_normal(SHAPE[1:], np.float32) - rarity
            masks[index] = (truth + rng.gumbel(size=truth.shape)).argmax(axis=0)
            scores[index] = 2 * truth
        masks[:, :10] = 255
        tracemalloc.start()
        start = time.perf_counter()
        dense = DenseCalibrator(class_axis=1, ignore_label=255, random_state=0).fit(scores, masks)
        seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        corner = np.array(scores[:1, :, :100, :100])
    error = rel_entr(softmax(corner / 2, axis=1), dense.predict_proba(corner)).sum(axis=1).mean()
    print(f"{peak / 1e6:.0f} MB at the peak, {seconds:.0f} s, {error:.4f} nats from the truth")


if __name__ == "__main__":
    main()
