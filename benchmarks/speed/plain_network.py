"""The plain network beside a batched PyTorch version: same start, schedule, batches and steps."""

import math
from functools import partial
from itertools import pairwise

import numpy as np

from benchmarks.peers import Predict
from benchmarks.speed.harness import Comparison
from benchmarks.speed.tasks import Task, held_out_log_loss, make_task, ours

BATCH_SIZE, DRAWS, RATE = 100, 30, 0.01


def fit_torch(width: int, n_steps: int, task: Task) -> Predict:
    import torch

    torch.manual_seed(0)
    logits, labels = torch.as_tensor(task.logits), torch.as_tensor(task.labels)
    sizes = [logits.shape[1], width, width, logits.shape[1]]
    means = []
    for n_in, n_out in pairwise(sizes):
        means += [torch.randn(n_in, n_out) / n_in**0.5, torch.zeros(1, n_out)]
    log_deviations = [torch.full_like(mean, math.log(0.01)) for mean in means]
    parameters = [part.requires_grad_() for part in means + log_deviations]

    def forward(rows: torch.Tensor) -> torch.Tensor:
        drawn = [
            torch.addcmul(mean, log.exp(), torch.randn(DRAWS, *mean.shape))
            for mean, log in zip(means, log_deviations, strict=True)
        ]
        rows = rows.expand(DRAWS, -1, -1)
        for layer in range(0, len(drawn), 2):
            rows = torch.baddbmm(drawn[layer + 1], rows.relu() if layer else rows, drawn[layer])
        return rows

    optimiser = torch.optim.Adam(parameters, betas=(0.9, 0.99), fused=True)
    for step in range(n_steps):
        progress = (step + 0.5) / n_steps
        decay = math.cos(math.pi / 2 * (progress - 0.05) / 0.95) ** 2
        optimiser.param_groups[0]["lr"] = RATE * (progress / 0.05 if progress < 0.05 else decay)
        batch = torch.randint(len(labels), (BATCH_SIZE,))
        outputs = forward(logits[batch]).flatten(0, 1)
        loss = torch.nn.functional.cross_entropy(outputs, labels[batch].repeat(DRAWS))
        kl = sum(
            ((mean**2 + (2 * log).exp() - 1) / 2 - log).sum()
            for mean, log in zip(means, log_deviations, strict=True)
        )
        optimiser.zero_grad()
        (loss + kl / len(labels)).backward()
        optimiser.step()

    @torch.no_grad()
    def predict(new_logits: np.ndarray) -> np.ndarray:
        return forward(torch.as_tensor(new_logits)).softmax(-1).mean(0).numpy()

    return predict


def compare(width: int, n_steps: int) -> Comparison:
    plain = partial(
        ours,
        "BNNCalibrator",
        architecture="mlp",
        hidden_layer_sizes=(width, width),
        max_iter=n_steps,
        batch_size=BATCH_SIZE,
        learning_rate=RATE,
        mc_samples=DRAWS,
        smoothing=False,
        random_state=0,
    )
    contenders = {
        "ours, 1 local draw": plain(sampling="local", mc_samples_train=1),
        f"ours, {DRAWS} weight draws": plain(sampling="weights", mc_samples_train=DRAWS),
        f"PyTorch, {DRAWS} weight draws": partial(fit_torch, width, n_steps),
    }
    return Comparison(
        f"plain-2x{width}", partial(make_task, 5000, 10), contenders, held_out_log_loss
    )


COMPARISONS = [compare(64, 1000), compare(512, 200)]
