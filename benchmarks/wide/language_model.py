"""distilgpt2's next-token logits on Python's own help topics. It needs the transformers extra."""

import argparse
import tempfile
import time
import tracemalloc
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from benchmarks.figures import draw_diagrams, log_loss
from benchmarks.score_sets import Rows
from calib_bnn import BNNCalibrator, IdentityCalibrator, TemperatureScaling, save

MODEL = "distilbert/distilgpt2"
_CONTEXT = 128


def next_token_rows(n_tokens: int = 2000) -> tuple[Rows, Rows]:
    """Rows to calibrate and rows to test, from the openings of alternate topics."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, model = (
        kind.from_pretrained(MODEL) for kind in (AutoTokenizer, AutoModelForCausalLM)
    )

    def rows_of(names: list[str]) -> Rows:
        logits, labels = [], []
        for name in names:
            ids = tokenizer(topics[name], truncation=True, max_length=_CONTEXT + 1)["input_ids"]
            with torch.no_grad():
                logits.append(model(torch.tensor([ids])).logits[0, :-1].numpy())
            labels += ids[1:]
            if len(labels) >= n_tokens:
                break
        return Rows(np.vstack(logits)[:n_tokens], np.array(labels[:n_tokens]))

    names = sorted(topics)
    return rows_of(names[::2]), rows_of(names[1::2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path, help="where to draw the reliability diagrams")
    options = parser.parse_args()
    calibration, test = next_token_rows()
    methods = [IdentityCalibrator(), TemperatureScaling(), BNNCalibrator(random_state=0)]
    confidences = {}
    print("method, log loss, seconds to fit and predict, peak memory over the input, kB saved")
    for method in methods:
        start = time.perf_counter()
        proba = method.fit(*calibration).predict_proba(test.scores)
        seconds, name = time.perf_counter() - start, type(method).__name__
        loss, confidences[name] = log_loss(test.labels, proba), proba.max(axis=1)
        del proba
        tracemalloc.start()
        method.fit(*calibration).predict_proba(test.scores)
        peak = tracemalloc.get_traced_memory()[1] / test.scores.nbytes
        tracemalloc.stop()
        with tempfile.TemporaryDirectory() as folder:
            save(method, path := Path(folder, "model.calib"))
            print(f"{name}, {loss:.3f}, {seconds:.1f}, {peak:.1f}, {path.stat().st_size / 1e3:.0f}")
    if options.picture:
        titles = {"IdentityCalibrator": "distilgpt2's own"}
        probas = {titles.get(name, f"{name}()"): top for name, top in confidences.items()}
        is_right = test.scores.argmax(axis=1) == test.labels
        draw_diagrams(1 * is_right, probas, options.picture, strategy="quantile")


if __name__ == "__main__":
    main()
