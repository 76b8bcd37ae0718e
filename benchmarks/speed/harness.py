"""Time each contender in fresh processes: its first call, its later calls and its peak memory."""

import importlib
import json
import os
import pickle
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

# A contender is repeated until it has used this many seconds, within the counts below.
_PATIENCE = 4.0
_WARM_CALLS = 25
_PROCESSES = 3


class Comparison(NamedTuple):
    """One piece of work, done by us (the first contender) and by the peers.

    ``make_data`` runs once, untimed. A contender takes the data and imports its library itself,
    so its first call includes the import. ``check`` turns what it returns into a figure that
    shows a fast wrong answer.
    """

    name: str
    make_data: Callable[[], Any]
    contenders: Mapping[str, Callable[[Any], Any]]
    check: Callable[[Any, Any], float]
    check_name: str = "log loss"


class Timing(NamedTuple):
    cold: float
    warm: float
    peak_megabytes: float
    check: float


def time_contender(module: str, comparison: str, contender: str, data_file: Path) -> Timing:
    """The median of each figure over a few processes."""
    command = [sys.executable, "-m", __name__, module, comparison, contender, str(data_file)]
    runs: list[Timing] = []
    while len(runs) < _PROCESSES and sum(run.cold for run in runs) < 3 * _PATIENCE:
        output = subprocess.check_output(command, text=True, env=os.environ | {"TQDM_DISABLE": "1"})
        runs.append(Timing(*json.loads(output.splitlines()[-1])))
    return Timing(*map(statistics.median, zip(*runs, strict=True)))


def cold_and_warm(call: Callable[[], Any], repeats: int) -> tuple[float, float]:
    """In this process: the seconds of the first call, and the median of so many more."""
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds[0], statistics.median(seconds[1:])


def peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, ru_maxrss can be the parent's.
        return float(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _time_here(module: str, name: str, contender: str, data_file: str) -> Timing:
    (comparison,) = (c for c in importlib.import_module(module).COMPARISONS if c.name == name)
    with open(data_file, "rb") as file:
        data = pickle.load(file)
    seconds: list[float] = []
    while len(seconds) < 2 or (len(seconds) <= _WARM_CALLS and sum(seconds[1:]) < _PATIENCE / 3):
        result = None  # Free the last result, so that it does not count towards the peak.
        start = time.perf_counter()
        result = comparison.contenders[contender](data)
        seconds.append(time.perf_counter() - start)
    peak = peak_megabytes()
    check = float(comparison.check(result, data))
    return Timing(seconds[0], statistics.median(seconds[1:]), peak, check)


if __name__ == "__main__":
    print(f"\n{json.dumps(_time_here(*sys.argv[1:]))}")
