"""The command line's subcommands and flags. It imports no library, so that --help is instant."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from pathlib import Path
from typing import Any

from rarefold import __version__
from rarefold.parameters.methods import CLASSIFIERS, IMPUTER_NAMES, REBALANCING_NAMES
from rarefold.schema.data_keys import ReadingKeys, RoleKeys, keys_of

COMMANDS = {
    "Train": {
        "inspect": "show how a file is read, and what would spoil a result",
        "init": "make a project for a table",
        "run": "train and publish; other arguments go to `dvc repro`",
        "compare": "cross-validate other methods on the training rows",
    },
    "Use": {
        "predict": "answer each row of a file",
        "evaluate": "report on a labelled file that the model was not trained on",
        "serve": "answer requests for predictions over HTTP",
        "export": "write a folder that serves the model elsewhere",
    },
    "Keep it current": {
        "update": "record new labels or events, and learn from them",
        "monitor": "say whether the model still does what its report promised",
        "history": "list the versions, the labelled batches and the scored files",
        "rollback": "return to an earlier model",
        "journal": "list, copy or correct what the journal holds",
        "schedule": "serve the project's Prefect deployments",
    },
    "Experiment": {
        "simulate": "write simulated gamma-ray spectra",
        "benchmark": "run the paper's experiments",
    },
}
FIRST_STEP = """\
To begin, make a project for a table and run it:
  rarefold init DIR --data FILE --target COL    (or: rarefold init DIR --demo)
  cd DIR && rarefold run"""


def _name_list(text: str) -> list[str]:
    """Parse names separated by commas. They are put in lower case, except the paths of classes."""
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names:
        raise ArgumentTypeError("give one or more names, with commas between them")
    return [name if "." in name else name.lower() for name in names]


def _whole_number(text: str, minimum: int = 0) -> int:
    if not text.strip().isdecimal() or int(text) < minimum:
        raise ArgumentTypeError(f"{text!r} is not a whole number of at least {minimum}")
    return int(text)


def _positive_integer(text: str) -> int:
    return _whole_number(text, 1)


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ArgumentTypeError("use true or false")
    return text.lower() == "true"


def _separator(text: str) -> str:
    """Parse a column separator, which may be spelt as "tab" or "space"."""
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text.lower(), text)


def _sentinel(text: str) -> tuple[str, float]:
    """Parse COLUMN=NUMBER. A bare number applies to every column, which is written "*"."""
    column, _, value = text.rpartition("=")
    try:
        return column or "*", float(value)
    except ValueError:
        raise ArgumentTypeError("use COLUMN=NUMBER, or a number for every column") from None


# What argparse needs for the flags whose values are not plain text.
_FLAG_OPTIONS: dict[str, dict[str, Any]] = {
    "decimal": {"choices": [".", ","]},
    "dayfirst": {"type": _boolean, "nargs": "?", "const": True},
    "max_rows": {"type": _positive_integer, "default": RoleKeys.max_rows},
    "quotes": {"type": _boolean},
    "separator": {"type": _separator},
    "sentinels": {"type": _sentinel, "dest": "sentinel"},
}


def _add_data_flags(parser: Any, keys: type, only_per_file: bool = False) -> None:
    """Add a flag for each of the `data` keys in the class `keys` that has one."""
    for name, info, default in keys_of(keys):
        if not info.help or (only_per_file and not info.per_file):
            continue
        options = {"dest": name, "metavar": info.metavar, **_FLAG_OPTIONS.get(name, {})}
        if default is False:
            options = {"dest": name, "action": "store_true"}
        elif isinstance(default, list | dict):
            options |= {"action": "append", "default": []}
        flag = "--" + options["dest"].replace("_", "-")
        parser.add_argument(flag, help=info.help.replace("%", "%%"), **options)


def _add_reading_flags(command: ArgumentParser, only_per_file: bool = True) -> None:
    """Add the flags that say how a file is read."""
    group = command.add_argument_group("for a file that is ambiguous")
    _add_data_flags(group, ReadingKeys, only_per_file)


def _add_training_table_flags(command: ArgumentParser) -> None:
    """Add the flags of all the `data` keys, for a command that reads a training table."""
    _add_data_flags(command, RoleKeys)
    _add_reading_flags(command, only_per_file=False)


def _add_model_flags(command: ArgumentParser) -> None:
    """Add the flags that choose a trained model, and say which of its types to trust."""
    command.add_argument(
        "--model", type=Path, metavar="PATH", help="a model or a project (default: this project)"
    )
    command.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="TYPE",
        help="a class of your own that the model holds; its module will be imported",
    )


def _add_journal_actions(command: Any) -> None:
    actions = command.add_subparsers(dest="action", required=True, metavar="ACTION")

    def add(name: str, summary: str) -> Any:
        action = actions.add_parser(name, help=summary, description=summary)
        action.add_argument("--journal", metavar="PLACE", help="a file, or a PostgreSQL URL")
        _add_model_flags(action)
        return action

    add("files", "list the files whose facts it holds")
    add("backup", "write a whole copy, also while a service runs").add_argument(
        "file", type=Path, metavar="FILE"
    )
    action = add("forget", "remove a row or an entity, and say what else still holds it")
    action.add_argument("name", metavar="ID")
    action.add_argument("--time", help="only the entity's rows at this time")
    for name, summary in (
        ("withdraw", "take back a file's facts"),
        ("accept", "let a file's doubtful rows and labels into the histories"),
    ):
        add(name, summary).add_argument("name", metavar="FILE", help="its name, or its number")


def _add_journal_flags(command: ArgumentParser) -> None:
    """Add the flags of a command that records the rows which it scores."""
    command.add_argument(
        "--journal", metavar="PLACE", help="an SQLite file or a PostgreSQL URL for the scored rows"
    )
    command.add_argument("--dry-run", action="store_true", help="read the journal, record nothing")


def _add_experiment_flags(command: ArgumentParser) -> None:
    """Add the flags that `compare` and `benchmark` both have."""
    command.add_argument(
        "--samplers",
        type=_name_list,
        metavar="A,B",
        help=", ".join(REBALANCING_NAMES),
    )
    command.add_argument(
        "--classifiers", type=_name_list, metavar="A,B", help=", ".join(CLASSIFIERS)
    )
    command.add_argument(
        "--jobs", type=_positive_integer, metavar="N", help="local processes (default: every core)"
    )
    command.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")


def _overview() -> str:
    """Return the top of `rarefold --help`: the first step, and the commands by group."""
    groups = (
        "\n".join([f"{title}:", *(f"  {name:<11}{summary}" for name, summary in group.items())])
        for title, group in COMMANDS.items()
    )
    purpose = "Calibrated models for tables with a rare class and missing values."
    return "\n\n".join([purpose, FIRST_STEP, *groups])


def build_parser() -> ArgumentParser:
    """Return the parser of the `rarefold` command and all of its subcommands."""
    parser = ArgumentParser(
        "rarefold",
        usage="%(prog)s COMMAND [options]",
        description=_overview(),
        epilog="`rarefold COMMAND --help` lists a command's options.",
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"rarefold {__version__}")
    commands = parser.add_subparsers(
        prog="rarefold", dest="command", metavar="COMMAND", help=SUPPRESS
    )
    summaries = {name: summary for group in COMMANDS.values() for name, summary in group.items()}

    def add(name: str) -> ArgumentParser:
        description = f"{summaries[name][0].upper()}{summaries[name][1:]}."
        return commands.add_parser(name, description=description, allow_abbrev=False)

    command = add("init")
    command.add_argument("folder", type=Path, metavar="DIR")
    source = command.add_mutually_exclusive_group(required=True)
    source.add_argument(
        "--data", type=Path, metavar="FILE", help="a table, or a file or folder of spectra"
    )
    source.add_argument("--demo", action="store_true", help="use simulated gamma-ray spectra")
    command.add_argument(
        "--test", type=Path, metavar="FILE", help="a separate file of rows to test on"
    )
    _add_training_table_flags(command)

    command = add("run")
    command.add_argument(
        "--verbose", action="store_true", help="show what DVC and each stage print"
    )
    command.add_argument(
        "--accept",
        action="store_true",
        help="publish a new table's model although the gate declines it",
    )
    command.add_argument(
        "--cluster", metavar="ADDRESS", help="fit folds and baselines on this Dask cluster"
    )

    command = add("predict")
    command.add_argument("file", type=Path, metavar="FILE")
    _add_model_flags(command)
    command.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="OUT",
        help=".csv, .tsv or .parquet (default: the screen)",
    )
    command.add_argument("--id", metavar="COL", help="a column to copy into the predictions")
    command.add_argument(
        "--by",
        metavar="COL",
        help="one prediction for the rows with each value, such as replicates",
    )
    command.add_argument(
        "--strict", action="store_true", help="write and record nothing if any row is doubtful"
    )
    command.add_argument(
        "--top",
        type=_positive_integer,
        metavar="N",
        help="only the N rows of the highest probability, or expected loss, in order",
    )
    command.add_argument(
        "--threshold", type=float, metavar="P", help="flag rows with at least this probability"
    )
    numbers: dict[str, Any] = {"type": float, "nargs": "+", "action": "extend"}
    command.add_argument(
        "--quantiles", metavar="P", help="of a value: its quantiles at these levels", **numbers
    )
    command.add_argument(
        "--above", metavar="X", help="of a value: its chance of passing each limit", **numbers
    )
    command.add_argument("--explain", action="store_true", help="add each row's leading reasons")
    command.add_argument("--jobs", type=_positive_integer, metavar="N", help="cores (default: all)")
    command.add_argument("--scheduler", metavar="ADDRESS", help="score on this Dask cluster")
    command.add_argument(
        "--replace",
        action="store_true",
        help="each row replaces the recorded rows of its entity and time",
    )
    _add_journal_flags(command)
    _add_reading_flags(command)

    command = add("evaluate")
    command.add_argument("file", type=Path, metavar="FILE")
    command.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="the folder for the report and metrics",
    )
    command.add_argument(
        "--by", action="append", metavar="COL", help="also report on each subgroup of this column"
    )
    command.add_argument(
        "--events", type=Path, metavar="FILE", help="the file's events, for a model of a log"
    )
    command.add_argument(
        "--independent",
        action="store_true",
        help="each row is a separate case, so the file needs no group column",
    )
    _add_model_flags(command)
    _add_reading_flags(command)

    command = add("serve")
    command.add_argument(
        "--host",
        default="127.0.0.1",
        help="default: 127.0.0.1; one that others can reach needs RAREFOLD_TOKEN",
    )
    command.add_argument("--port", type=_whole_number, default=8000, help="default: 8000")
    command.add_argument(
        "--no-token", action="store_true", help="allow such a host without a token"
    )
    _add_journal_flags(command)
    _add_model_flags(command)

    command = add("export")
    command.add_argument("folder", type=Path, metavar="DIR")
    _add_model_flags(command)

    command = add("inspect")
    command.add_argument("file", type=Path, metavar="FILE")
    command.add_argument("--json", action="store_true", help="print everything, as JSON")
    _add_training_table_flags(command)

    command = add("compare")
    command.add_argument(
        "--imputers", type=_name_list, metavar="A,B", help=", ".join(IMPUTER_NAMES)
    )
    _add_experiment_flags(command)
    command.add_argument("--metric", help="average_precision or roc_auc")
    command.add_argument("--folds", type=_positive_integer, metavar="N", help="for compare.folds")
    command.add_argument(
        "--repeats", type=_positive_integer, metavar="N", help="for compare.repeats"
    )
    command.add_argument(
        "--tune", action="store_true", help="search the options of the project's methods instead"
    )
    command.add_argument(
        "--budget",
        dest="budget_seconds",
        type=float,
        metavar="SECONDS",
        help="the time limit of --tune",
    )
    command.add_argument("--apply", action="store_true", help="write the winner into params.yaml")

    command = add("benchmark")
    command.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="the folder for the results; any already there are reused",
    )
    command.add_argument(
        "--data-dir", type=Path, metavar="DIR", help="a folder with datasets.csv (default: OpenML)"
    )
    command.add_argument(
        "--datasets",
        type=lambda text: [item.strip() for item in text.split(",")],
        metavar="A,B",
        help="names, uci (the default) or spectra",
    )
    command.add_argument(
        "--p",
        type=lambda text: [_whole_number(item) for item in _name_list(text)],
        metavar="0,90",
        help="noise columns, in percent",
    )
    command.add_argument("--trials", type=_positive_integer, metavar="N", help="default: 30")
    command.add_argument("--quick", action="store_true", help="2 trials at p = 0 and 90")
    command.add_argument(
        "--spectra-rows",
        type=_positive_integer,
        metavar="N",
        help="the most majority spectra to train on (default: 1000)",
    )
    command.add_argument("--seed", type=_whole_number, metavar="N", help="of splits and methods")
    _add_experiment_flags(command)

    command = add("update")
    command.add_argument(
        "file",
        type=Path,
        metavar="FILE",
        help="labelled rows, ids with labels, a list of confirmed cases, or new events",
    )
    command.add_argument(
        "--force",
        action="store_true",
        help="learn it although its rate, or the new model's calibration, is unusual",
    )
    _add_reading_flags(command)

    command = add("monitor")
    command.add_argument("--strict", action="store_true", help="fail if a promise is broken")

    _add_journal_actions(add("journal"))

    add("history")
    command = add("rollback")
    command.add_argument(
        "version",
        type=_positive_integer,
        nargs="?",
        metavar="VERSION",
        help="default: the one that was live before",
    )

    command = add("schedule")
    command.add_argument(
        "--port",
        type=_whole_number,
        default=4200,
        help="the local Prefect server's port, if it is free",
    )

    command = add("simulate")
    command.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("simulated_spectra.csv"),
        metavar="OUT",
        help="default: simulated_spectra.csv",
    )
    command.add_argument(
        "--rows", type=_positive_integer, default=4_000, metavar="N", help="default: 4000"
    )
    command.add_argument(
        "--channels", type=_positive_integer, default=250, metavar="N", help="default: 250"
    )
    command.add_argument(
        "--rare-fraction", type=float, default=0.01, metavar="FRACTION", help="default: 0.01"
    )
    command.add_argument(
        "--labels",
        choices=["binary", "isotope"],
        default="binary",
        help="isotope names each source",
    )
    command.add_argument(
        "--seed", type=_whole_number, metavar="N", help="default: new spectra every time"
    )

    commands.add_parser("stage", description="Run one stage, for DVC.").add_argument(
        "name", help=SUPPRESS
    )
    return parser
