"""The BNN on a GPU beside the same machine's CPU, on generated scores."""

import argparse
from functools import partial

import jax
import numpy as np

from benchmarks.figures import log_loss
from benchmarks.speed.harness import cold_and_warm
from benchmarks.speed.tasks import make_task
from calib_bnn import BNNCalibrator

BULK_SCORES = 5_000_000
PUBLISHED_SIZE = {
    "architecture": "mlp",
    "hidden_layer_sizes": (512, 512),
    "sampling": "weights",
    "mc_samples_train": 30,
    "max_iter": 200,
}
WORK = {
    "default, 5,000×10": (5000, 10, {}),
    "trained, 5,000×100": (5000, 100, {"max_iter": 700}),
    "default, 25,000×1,000": (25_000, 1000, {}),
    "plain 2×512, 30 draws": (5000, 10, PUBLISHED_SIZE),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", nargs="+", default=["gpu", "cpu:0"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--work", nargs="+", type=int, default=range(len(WORK)), help="row numbers")
    options = parser.parse_args()
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}; seconds, cold then warm")
    print(f"{'work':<24}{'device':<8}{'fit':>18}{'predict':>18}  log loss")
    for index in options.work:
        name, (n_rows, n_classes, params) = list(WORK.items())[index]
        task = make_task(n_rows, n_classes)
        bulk = task.test_logits.take(np.arange(BULK_SCORES // n_classes), axis=0, mode="wrap")
        for device in options.devices:
            model = BNNCalibrator(device=device, random_state=0, **params)
            fit = cold_and_warm(partial(model.fit, task.logits, task.labels), options.repeats)
            predict = cold_and_warm(partial(model.predict_proba, bulk), options.repeats)
            loss = log_loss(task.test_labels, model.predict_proba(task.test_logits))
            times = "".join(f"{seconds:9.2f}" for seconds in (*fit, *predict))
            print(f"{name:<24}{device:<8}{times}{loss:10.4f}", flush=True)


if __name__ == "__main__":
    main()
