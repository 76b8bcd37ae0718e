"""The default BNN beside structured matrix scaling."""

from functools import partial

from benchmarks.speed.harness import Comparison
from benchmarks.speed.tasks import held_out_log_loss, make_task, ours, peer

COMPARISONS = [
    Comparison(
        f"bnn-5000x{n_classes}",
        partial(make_task, 5000, n_classes),
        {"BNNCalibrator": ours("BNNCalibrator", random_state=0), "SMS": peer("probmetrics-sms")},
        held_out_log_loss,
    )
    for n_classes in (10, 100)
]
