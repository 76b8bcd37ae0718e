"""Run the speed comparisons. Times are medians in seconds; a ratio above 1 means we are faster."""

import argparse
import importlib
import pickle
import pkgutil
import subprocess
import tempfile
from fnmatch import fnmatch
from pathlib import Path

import benchmarks.speed
from benchmarks.score_sets import read_score_sets
from benchmarks.speed.harness import Comparison, Timing, time_contender
from benchmarks.speed.real_scores import report


def find_comparisons() -> list[tuple[str, Comparison]]:
    modules = [
        f"benchmarks.speed.{found.name}"
        for found in pkgutil.iter_modules(benchmarks.speed.__path__)
        if not found.name.startswith("_")
    ]
    return [
        (module, comparison)
        for module in modules
        for comparison in getattr(importlib.import_module(module), "COMPARISONS", [])
    ]


def run(module: str, comparison: Comparison) -> bool:
    """Print one table, and say whether every contender ran."""
    print(f"\n{comparison.name:<40}    cold       warm  cold/ours warm/ours  peak MB  ", end="")
    print(comparison.check_name, flush=True)
    timings: list[Timing] = []
    with tempfile.TemporaryDirectory() as folder:
        data_file = Path(folder, "data.pickle")
        data_file.write_bytes(pickle.dumps(comparison.make_data()))
        for contender in comparison.contenders:
            try:
                timings.append(time_contender(module, comparison.name, contender, data_file))
            except subprocess.CalledProcessError:
                print(f"  {contender:<38}failed; see its error above")
                if not timings:
                    return False
                continue
            ours, this = timings[0], timings[-1]
            print(
                f"  {contender:<38}{this.cold:8.2f} {this.warm:10.5f} {this.cold / ours.cold:10.2f}"
                f"{this.warm / ours.warm:10.2f}{this.peak_megabytes:9.0f}  {this.check:.5g}",
                flush=True,
            )
    return len(timings) == len(comparison.contenders)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="patterns of comparisons or sets")
    parser.add_argument("--list", action="store_true", help="only list the comparisons")
    parser.add_argument(
        "--data", type=Path, help="time the BNN on this folder's score sets instead"
    )
    options = parser.parse_args()
    if options.data:
        sets = read_score_sets(options.data)
        report(each for each in sets if any(fnmatch(each.name, name) for name in options.names))
        return
    chosen = [
        (module, comparison)
        for module, comparison in find_comparisons()
        if any(fnmatch(comparison.name, pattern) for pattern in options.names)
    ]
    if not chosen:
        raise SystemExit(f"No comparison matches {options.names}; see --list.")
    if options.list:
        print("\n".join(comparison.name for _, comparison in chosen))
    elif not min(run(module, comparison) for module, comparison in chosen):
        raise SystemExit("Some contenders failed. The peers come with the benchmark extra.")


main()
