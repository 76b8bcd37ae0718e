"""The reliability diagram on the first page of the README and of the manual."""

import argparse
from pathlib import Path

from benchmarks.figures import draw_diagrams
from benchmarks.score_sets import bundled_score_sets, read_score_sets
from calib_bnn import BNNCalibrator, IdentityCalibrator


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="a folder of score sets; by default, bundled ones"
    )
    parser.add_argument("--set", default="digits_naivebayes")
    parser.add_argument("--output", type=Path, default=Path("docs/images/before_and_after.png"))
    options = parser.parse_args()
    sets = read_score_sets(options.data) if options.data else bundled_score_sets()
    by_name = {one.name: one for one in sets}
    if options.set not in by_name:
        parser.error(f"there is no set {options.set!r}; choose from {', '.join(by_name)}")
    chosen = by_name[options.set]

    sides = {
        "Before: the model's own": IdentityCalibrator(input_type=chosen.kind),
        "After: BNNCalibrator()": BNNCalibrator(input_type=chosen.kind, random_state=0),
    }
    test = chosen.test
    probas = {
        name: m.fit(*chosen.calibration).predict_proba(test.scores) for name, m in sides.items()
    }
    draw_diagrams(test.labels, probas, options.output, strategy="quantile")
    print(f"{len(chosen.calibration.labels)} rows calibrate and {len(chosen.test.labels)} test")


if __name__ == "__main__":
    main()
