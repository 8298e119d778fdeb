"""The command line's options. Each is passed on only if given, under its name in Python."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import bqlsim
from bqlsim.base.errors import suggestion
from bqlsim.base.text import one_line


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def names(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def pairs(text: str) -> dict[str, str]:
    return dict(part.split("=", 1) for part in names(text))


def bins(text: str) -> str | list[float]:
    return text if text in ("auto", "nominal") else numbers(text)


def cut(text: str) -> tuple[str, int | list[float]]:
    name, edges = text.rsplit("=" if "=" in text else ":", 1)
    return name, numbers(edges) if "=" in text else int(edges)


def swept(text: str) -> tuple[str, list[float]]:
    name, values = text.rsplit("=", 1)
    return name, numbers(values)


def limit(text: str) -> float | dict[str, float]:
    return {key: float(x) for key, x in pairs(text).items()} if "=" in text else float(text)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(argument_default=argparse.SUPPRESS, **settings)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so that --bins -1,0,4 works

    def error(self, message: str) -> NoReturn:
        super().error(one_line(message))


class _ByName(argparse.Action):
    """Collects repeated pairs of a name and a value."""

    def __call__(self, parser: Any, options: Any, pair: Any, flag: str | None = None) -> None:
        collected = vars(options).setdefault(self.dest, {})
        if pair[0] in collected:
            parser.error(f"{flag} names {pair[0]} twice")
        collected[pair[0]] = pair[1]


def _add_study(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("study").add_argument
    add("--lloq", type=limit, help="the limit, or one per analyte such as 1=0.5,2=0.1")
    add("--uloq", type=limit, help="the upper limit, likewise")
    add("--columns", type=pairs, help="the study's own names, such as dv=CONC,time=HOURS")
    add("--exclude", help='samples to leave out, such as "TIME > 48 AND DOSE = 50"')
    add("--compartments", type=pairs, help="what each CMT or ADM stands for, such as 1=central")
    add("--ties", choices=("dose_first", "sample_first"), help="at the time of an implied dose")
    add("--decimal", choices=(".", ","), metavar="MARK", help="where the file does not settle it")
    add("--sheet", help="of a workbook")
    add("--encoding", help="of a study that is neither Unicode nor Western Windows text")
    add(
        "--limit-from",
        choices=("option", "column", "result", "code"),
        help="the source to trust where --lloq, a column, text such as <0.5 or a run's code differ",
    )
    add(
        "--status-from",
        choices=("flag", "value"),
        help="what to trust where a value is flagged as quantified but lies under its limit",
    )
    add(
        "--lloq-scale",
        choices=("log", "linear"),
        help="for a log-scale model, whether the limits are logarithms already",
    )
    add(
        "--flag-codes", type=pairs, help="what a flag's other codes mean, such as 2=below,9=missing"
    )
    add(
        "--hidden-bql",
        choices=("restore", "exclude"),
        help="whether BQL results count although MDV=1 or EXCLF sets them aside",
    )
    add(
        "--recurring-ids",
        choices=("same", "separate"),
        help="whether records of one ID that lie apart in the file are one subject",
    )
    add("--stopping", choices=("ignore",), help="give a verdict though sampling stops at BQL")
    add = command.add_argument_group("NONMEM").add_argument
    add("--data", type=Path, help="the data file, in place of the one that $DATA names")
    add("--estimates", type=Path, help="an .ext, .xml or .lst file, in place of the run's own")
    add("--problem", type=int, help="which $PROBLEM to read, where several have estimates")
    add("--initial-values", action="store_true", help="use these, not the final estimates")
    add("--no-verify", dest="verify", action="store_false", help="go on if the tables disagree")


def _add_check(command: argparse.ArgumentParser, rates_only: bool = False) -> None:
    add = command.add_argument_group("check").add_argument
    add("--bins", type=bins, help='edges such as 0,1,4,12,48, or "nominal"; automatic by default')
    add("--by", type=names, action="extend", help="columns whose values form the strata")
    add("--axis", help="what the bins divide: time, tad (time after dose) or a column")
    add("--cut", dest="cuts", type=cut, action=_ByName, help="such as WT=60,80, or WT:4 parts")
    add("--level", type=float, help="of the ranges and the band; 0.9 by default")
    add("--quantile-method", choices=("inverted_cdf", "linear", "psn"))
    add("--predose", action=argparse.BooleanOptionalAction, help="count samples before any dose")
    add("--out", type=Path, help="a folder for the results")
    add(
        "--overwrite",
        action="store_true",
        help="replace what it holds from other inputs, and edited outputs",
    )
    if rates_only:
        return
    add("--quantiles", type=numbers, help="concentration percentiles, such as 0.05,0.5,0.95")
    add("--prediction-corrected", action="store_true", help="for the percentiles")
    add("--patterns", action="store_true", help="also compare subject-level patterns")


def _add_simulation(command: argparse.ArgumentParser, rates_only: bool = False) -> None:
    _add_check(command, rates_only)
    add = command.add_argument_group("simulation").add_argument
    add("--replicates", type=int, help="10,000 by default; 1,000 a scenario in a sweep")
    add("--seed", type=int, help="drawn and printed by default")
    add("--threads", type=int, help="all cores by default")
    add("--rtol", type=float, help="for non-linear equations; chosen by a pilot by default")
    add("--atol", type=float, help="in the units of the amounts; likewise")
    add("--no-screen", dest="screen", action="store_false", help="use the precise walk alone")


def _add_variation(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("kind of check, and large runs").add_argument
    add("--uncertainty", type=Path, help="a table of draws, a .cov file, or PsN's raw_results")
    add("--compare", action="store_true", help="also draw the range without uncertainty")
    add(
        "--conditional",
        nargs="?",
        const=True,
        type=Path,
        metavar="ESTIMATES",
        help="given each subject's data, or a table or .phi file",
    )
    add("--on-failure", choices=("raise", "report"), help="report: count failures both ways")
    add("--scheduler", metavar="ADDRESS", help="of a Dask cluster to simulate on")


def _add_inputs(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", type=Path, help="a model file, or a NONMEM control stream")
    command.add_argument("study", type=Path, nargs="?", default=None, help="for a model file")
    _add_study(command)


def _add_study_without_model(command: argparse.ArgumentParser) -> None:
    command.add_argument("study", type=Path, help="a study, or a NONMEM control stream")
    command.add_argument(
        "--model", type=Path, help="a model file, to read the study as `check` does"
    )
    command.add_argument("--scale", choices=("linear", "log", "log10"), help="of DV")
    _add_study(command)


def parse(arguments: Sequence[str] | None) -> dict[str, Any]:
    main, commands = _parsers()
    options, unknown = main.parse_known_args(arguments)
    if unknown:
        own = commands[options.command]
        flag = next((x.partition("=")[0] for x in unknown if x.startswith("-")), None)
        if flag is None:
            own.error(f"unrecognized arguments: {' '.join(unknown)}")
        takers = [name for name, other in commands.items() if flag in _flags(other)]
        hint = (
            f"It is an option of {', '.join(takers)}." if takers else suggestion(flag, _flags(own))
        )
        own.error(f"{options.command} does not take {flag}. {hint}")
    return vars(options)


def _flags(command: argparse.ArgumentParser) -> list[str]:
    return list(command._option_string_actions)


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """The main one, and each command's."""
    main = _Parser(prog="bqlsim", description=bqlsim.__doc__)
    main.add_argument("--version", action="version", version=f"bqlsim {bqlsim.__version__}")
    commands = main.add_subparsers(dest="command", required=True)
    command = commands.add_parser

    _add_simulation(command("demo", help="run a packaged example"))

    check = command("check", help="check a model against a study")
    _add_inputs(check)
    _add_simulation(check)
    _add_variation(check)

    report = command("report", help="write tables, figure and report again from a stored result")
    report.add_argument("out", type=Path, help="the folder that --out named")
    report.add_argument("--overwrite", action="store_true", help="replace edited outputs too")

    sweep = command("sweep", help="BQL rates over parameter values or limits")
    _add_inputs(sweep)
    scenarios = sweep.add_mutually_exclusive_group(required=True)
    scenarios.add_argument("--scenarios", type=Path, help="a table with a column per parameter")
    scenarios.add_argument(
        "--grid", type=swept, action=_ByName, help="such as tvcl=3,4,5 or lloq=0.1,1"
    )
    _add_simulation(sweep, rates_only=True)

    for name, what in (("predict", "typical predictions"), ("simulate", "simulated results")):
        values = command(name, help=f"write each sample's {what} as CSV")
        _add_inputs(values)
        for option in ("replicates", "seed", "threads") * (name == "simulate"):
            values.add_argument(f"--{option}", type=int)
        for option in ("rtol", "atol"):
            values.add_argument(f"--{option}", type=float)

    simulated = command("check-simulated", help="check replicates that another tool simulated")
    _add_study_without_model(simulated)
    simulated.add_argument("simulated", type=Path, help="the table of simulations")
    simulated.add_argument("--table-columns", type=pairs, help="such as dv=Y,replicate=SIM")
    _add_check(simulated)

    audit = command("audit", help="give each sample's status and limit, and the reason")
    _add_study_without_model(audit)
    audit.add_argument("--out", type=Path, help="a CSV file for the samples, in place of printing")

    convert = command("convert", help="write a NONMEM run as a model file and a study")
    convert.add_argument("model", type=Path, help="the control stream")
    convert.add_argument("--out", type=Path, help="the model file; the study goes beside it")
    convert.add_argument("--overwrite", action="store_true", help="replace existing files")
    _add_study(convert)
    return main, dict(commands.choices)
