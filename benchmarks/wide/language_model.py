"""distilgpt2's next-token logits on Python's own help topics. It needs the transformers extra."""

from pydoc_data.topics import topics

import numpy as np

from benchmarks.score_sets import Rows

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
