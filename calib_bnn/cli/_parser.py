"""The commands and their options."""

import argparse
import ast
import codecs
import textwrap
from typing import Any

from calib_bnn._inputs.categories import UNSEEN_CATEGORIES
from calib_bnn._inputs.headers import split_names
from calib_bnn._inputs.scores import INPUT_TYPES
from calib_bnn._inputs.weights import WEIGHT_TYPES
from calib_bnn._version import __version__
from calib_bnn.cli._methods import METHODS, method_name
from calib_bnn.cli._tables import refusals

_TABLE = (
    "a CSV, TSV, .xlsx, Parquet, .npy or .npz file with a row for each example; - is standard input"
)
_EXIT_CODES = (
    "Exit codes: 0 done, 1 bad input or file, 2 bad command line, 3 an alarm from monitor, or "
    "miscalibrated with --fail-if-miscalibrated, 130 interrupted."
)
_LIMITS = (
    f"Limits: {refusals.MAX_COLUMNS:,} columns, {refusals.MAX_LINE_LENGTH:,} characters a line and "
    f"{refusals.MAX_UNPACKED_BYTES >> 30} GiB in an .npz file. Most commands take up to "
    f"{refusals.MAX_SCORES:,} scores (rows times classes); apply takes any number of rows."
)
_MODEL = "a file from 'calib-bnn fit' or calib_bnn.save"
_CONSTANTS = {"true": True, "false": False, "none": None}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="calib-bnn",
        description="Turn a classifier's scores into probabilities that can be trusted.",
        epilog=f"Run 'calib-bnn COMMAND --help' for a command's options. {_EXIT_CODES} Compiled "
        "programs are kept in your cache folder, unless JAX_ENABLE_COMPILATION_CACHE=false.",
    )
    parser.add_argument("--version", action="version", version=f"calib-bnn {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    _add_command(commands, "demo", "calibrate a digit classifier, and print what it gains")

    fit = _add_command(
        commands,
        "fit",
        "learn a calibrator from scores with true labels",
        "scores.csv --label COLUMN [--method NAME] -o model.calib",
    )
    fit.add_argument("-o", "--output", required=True, metavar="FILE", help="where to save it")
    fit.add_argument(
        "--max-error",
        type=_share,
        metavar="SHARE",
        help="such as 0.02 or 2%%: keep half of the rows out of the fit, and find from their "
        "labels which predictions apply may accept so that at most this share of them is wrong",
    )
    fit.add_argument(
        "--accept",
        metavar="CLASS",
        help="with --max-error, accept rows only as this class, or as 'any' (default: any; but "
        "only 1 or true, where the label says whether an answer is correct)",
    )
    fit.set_defaults(by=[])
    _add_labelled_options(fit)

    apply = _add_command(
        commands,
        "apply",
        "turn new scores into calibrated probabilities",
        "model.calib new.csv -o probabilities.csv",
    )
    apply.add_argument("model", help=_MODEL)
    apply.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="FILE",
        help="a .csv, .tsv or .parquet file for the other columns and a column p_CLASS for each "
        "class or label; .npy for the probabilities alone; - for CSV on standard output",
    )
    apply.add_argument(
        "--max-error",
        type=_share,
        metavar="SHARE",
        help="mark each row as accepted or referred under this limit, for a calibrator that was "
        "fitted with any --max-error (default: the limit of its fit)",
    )
    apply.add_argument("--keep-scores", action="store_true", help="write the raw scores too")
    apply.add_argument(
        "--verbatim",
        action="store_true",
        help="put no apostrophe before text that a spreadsheet would run as a formula",
    )
    _add_table_options(
        apply, "in the order that fit took them (default: matched by name)"
    ).add_argument(
        "--input-type",
        choices=INPUT_TYPES,
        default="auto",
        help="confirm that the scores are of the kind that fit saw, though they look like another",
    )

    report = _add_command(
        commands,
        "report",
        "say whether scores need calibrating, or a saved calibrator needs refitting",
        "scores.csv --label COLUMN [--by COLUMN] [--model model.calib] [-o report.html]",
    )
    report.add_argument(
        "-o", "--output", metavar="FILE", help="write the full report, as one HTML page"
    )
    report.add_argument(
        "--by",
        action="append",
        default=[],
        metavar="COLUMN",
        help="judge each segment too: categories as they are, numbers cut at quantiles, dates by "
        "month; may be repeated",
    )
    report.add_argument(
        "--event",
        metavar="CLASS",
        help="which of two classes is the event (default: of named classes, the one that a lone "
        "column scores; otherwise the second in sorted order)",
    )
    report.add_argument(
        "--model", metavar="FILE", help=f"judge this calibrator, and refit nothing: {_MODEL}"
    )
    report.add_argument(
        "--fail-if-miscalibrated",
        action="store_true",
        help="exit with code 3 if --model, or else the scores as they are, fails the checks",
    )
    _add_labelled_options(report)

    _add_daily_commands(commands)

    export = _add_command(commands, "export", "write a saved calibrator as an ONNX model")
    export.add_argument("model", help=_MODEL)
    export.add_argument("-o", "--output", required=True, metavar="FILE", help="a .onnx file")
    export.add_argument(
        "--dtype",
        choices=["float32", "float64"],
        default="float32",
        help="of its input and output; float64 for covariates that float32 cannot hold",
    )
    return parser


def _add_daily_commands(commands: Any) -> None:
    update = _add_command(
        commands,
        "update",
        "let a saved calibrator follow drift, from newly labelled rows",
        "model.calib today.csv --label COLUMN [--time COLUMN]",
    )
    update.add_argument("model", help=f"{_MODEL}, which is replaced")
    update.add_argument("--label", required=True, metavar="COLUMN", help="the true class")
    update.add_argument("-o", "--output", metavar="FILE", help="save it here instead")
    update.add_argument(
        "--max-delay",
        type=float,
        metavar="DAYS",
        help="how far a row's --time may lie behind the latest so far; for numbers, in their unit "
        "(default: 365 days; for numbers, the stream's length and at least 90)",
    )
    update.set_defaults(by=[])

    monitor = _add_command(
        commands,
        "monitor",
        "watch for drift, and exit with code 3 on an alarm",
        "today.csv --state FILE [--model model.calib] [--label COLUMN] [--reference old.csv]",
    )
    monitor.add_argument(
        "--state",
        required=True,
        metavar="FILE",
        help="holds the evidence from one run to the next; the first run creates it",
    )
    monitor.add_argument(
        "--model",
        metavar="FILE",
        help=f"judge this calibrator's probabilities, and not the scores as they are: {_MODEL}",
    )
    monitor.add_argument("--label", metavar="COLUMN", help="the true class")
    monitor.add_argument(
        "--reference",
        metavar="FILE",
        help="scores from a time when all was well, to compare with; this needs no labels",
    )
    monitor.add_argument(
        "--by", action="append", default=[], metavar="COLUMN", help="watch each category too"
    )
    monitor.add_argument(
        "--level", type=_share, metavar="SHARE", help="the chance of ever alarming falsely (0.05)"
    )
    monitor.add_argument(
        "--tolerance", type=float, metavar="LOG_ODDS", help="the error that is let pass (0.2)"
    )
    monitor.add_argument(
        "--classes",
        type=_names,
        metavar="A,B,...",
        help="the class of each score column, for a first run without --model",
    )

    for command in (update, monitor):
        table = _add_table_options(command, "in the order of the fit (default: matched by name)")
        table.add_argument(
            "--time", metavar="COLUMN", help="when each row was scored: dates, or numbers"
        )
        _add_related_rows_options(table)
        table.add_argument(
            "--input-type", choices=INPUT_TYPES, default="auto", help="what the scores are"
        )
        command.set_defaults(categorical=None)


def _add_command(commands: Any, name: str, purpose: str, form: str = "") -> argparse.ArgumentParser:
    paragraphs = [_LIMITS, _EXIT_CODES] if form else []
    command = commands.add_parser(
        name,
        help=purpose,
        description=f"{purpose[0].upper()}{purpose[1:]}.",
        usage=f"calib-bnn {name} {form} [options]" if form else None,
        epilog="\n\n".join(map(textwrap.fill, paragraphs)),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    command.add_argument("--json", action="store_true", help="print the result as JSON")
    command.add_argument("-q", "--quiet", action="store_true", help="show no notes or progress")
    return command


def _add_labelled_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--label",
        required=True,
        metavar="COLUMN",
        help="the true class: a column, its number from 0 where there is no header, or a file "
        "with one label a row. For yes-or-no labels, their columns as A,B,... or a pattern such "
        "as 'y_*'",
    )
    table = _add_table_options(command, "(default: found by their names and values)")
    table.add_argument(
        "--multilabel",
        action="store_true",
        help="the columns of --label are separate labels, even if every row has exactly one",
    )
    table.add_argument(
        "--classes",
        type=_names,
        metavar="A,B,...",
        help="the class of each score column, in order; a lone column is the score of B "
        "(default: from the header, or else the sorted labels)",
    )
    table.add_argument(
        "--categorical",
        type=_names,
        metavar="A,B,...",
        help="columns of --covariates or --by that hold codes, though they look like numbers",
    )
    _add_related_rows_options(table)
    table.add_argument(
        "--input-type",
        choices=INPUT_TYPES,
        default="auto",
        help="what the scores are. top_k: the k largest log-probabilities, largest first; the "
        "label is the rank of the right answer from 0, or k for none of them",
    )
    method = command.add_argument_group("the calibrator")
    method.add_argument(
        "--method",
        type=method_name,
        metavar="NAME",
        help=f"one of {', '.join(sorted(METHODS))} (default: bnn). With several labels it is "
        "fitted to each (default: one pooled map)",
    )
    method.add_argument(
        "--covariates",
        type=_names,
        metavar="A,B,...",
        help="columns such as region or age, with which the bnn's curve may vary",
    )
    method.add_argument(
        "--preserve-accuracy", action="store_true", help="never change the predicted class"
    )
    method.add_argument(
        "--set",
        dest="settings",
        type=_setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="any parameter of the calibrator, such as max_iter=2000; may be repeated",
    )
    method.add_argument("--seed", type=_count, default=0, help="seeds all that is random (0)")


def _add_related_rows_options(table: Any) -> None:
    table.add_argument("--weight", metavar="COLUMN", help="how much each row weighs")
    table.add_argument(
        "--weight-type",
        choices=WEIGHT_TYPES,
        help="counts: of independent observations; sampling: each row is one observation that "
        "stands for others (default: auto, or that of --model)",
    )
    table.add_argument(
        "--groups",
        metavar="COLUMN",
        help="equal for related rows, such as the visits of one patient",
    )


def _add_table_options(command: argparse.ArgumentParser, scores_help: str) -> Any:
    command.add_argument("table", help=_TABLE)
    form = command.add_argument_group("the form of the file (default: found from its content)")
    form.add_argument("--delimiter", type=_delimiter, metavar="CHAR", help="such as ; or tab")
    form.add_argument("--decimal", choices=[".", ","], metavar="MARK", help=". or ,")
    form.add_argument("--encoding", type=_encoding, metavar="NAME", help="such as cp1250")
    form.add_argument(
        "--header-row", type=_count, metavar="ROW", help="the header's row, or 0 if there is none"
    )
    form.add_argument(
        "--sheet", metavar="NAME", help="where several sheets of a workbook hold data"
    )
    columns = command.add_argument_group("the columns")
    columns.add_argument(
        "--scores",
        type=_names,
        metavar="A,B,...",
        help=f"the score columns, or patterns such as 'logit_*' {scores_help}",
    )
    columns.add_argument(
        "--predicted",
        metavar="COLUMN",
        help="the predicted class, where the one score is the confidence in it (default: found "
        "by its name and values)",
    )
    columns.add_argument(
        "--unseen-categories",
        choices=UNSEEN_CATEGORIES,
        help="common: give the common curve to any category that the fit did not see, even if all "
        "are new or one looks respelt",
    )
    return columns


def _names(text: str) -> list[str]:
    names = split_names(text)
    if not names or not all(names):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty name; write a list as a,b,c")
    return names


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    try:
        parsed = ast.literal_eval(value)
    except (ValueError, SyntaxError):
        parsed = _CONSTANTS.get(value.lower(), value)
    return name.strip().replace("-", "_"), parsed


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to {2**32 - 1}")
    return int(text)


def _share(text: str) -> float:
    number = text.strip().removesuffix("%")
    try:
        share = float(number if number == text.strip() else f"{number.strip()}e-2")
    except ValueError:
        share = 0.0
    if not 0 < share < 1:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a share above 0 and below 1; for 2 in 100, write 0.02 or 2%"
        )
    return share


def _delimiter(text: str) -> str:
    mark = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(mark) != 1 or not mark.isascii() or mark in '"\r\n':
        raise argparse.ArgumentTypeError(f"{text!r} is not one character, 'tab' or 'space'")
    return mark


def _encoding(text: str) -> str:
    try:
        return codecs.lookup(text).name
    except LookupError:
        raise argparse.ArgumentTypeError(f"unknown encoding {text!r}") from None
