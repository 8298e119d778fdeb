"""The command line's options. Each is passed on only if given, under its name in Python."""

import argparse
import re
from pathlib import Path
from typing import Any

import bqlsim


def numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def names(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def pairs(text: str) -> dict[str, str]:
    return dict(part.split("=", 1) for part in names(text))


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(argument_default=argparse.SUPPRESS, **settings)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so that --bins -1,0,4 works


def _add_study(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("study").add_argument
    add("--lloq", type=float, help="the limit, where no column gives it")
    add("--columns", type=pairs, help="the study's own names, such as dv=CONC,time=HOURS")
    add = command.add_argument_group("NONMEM").add_argument
    add("--data", type=Path, help="the data file, in place of the one that $DATA names")
    add("--initial-values", action="store_true", help="use these, not the final estimates")
    add("--no-verify", dest="verify", action="store_false", help="go on if the tables disagree")


def _add_simulation(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("check").add_argument
    add("--bins", type=numbers, help="edges, such as 0,1,4,12,48")
    add("--by", type=names, action="extend", help="columns whose values form the strata")
    add("--level", type=float, help="of the predictive ranges; 0.9 by default")
    add("--quantile-method", choices=("inverted_cdf", "linear", "psn"))
    add("--predose", action=argparse.BooleanOptionalAction, help="count samples before any dose")
    add("--out", type=Path, help="a folder for the results")
    add = command.add_argument_group("simulation").add_argument
    add("--replicates", type=int, help="10,000 by default")
    add("--seed", type=int, help="drawn and printed by default")
    add("--threads", type=int, help="all cores by default")
    add("--rtol", type=float, help="for non-linear equations; 1e-6 by default")
    add("--atol", type=float, help="in the units of the amounts; scales with the doses by default")


def _add_inputs(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", type=Path, help="a model file, or a NONMEM control stream")
    command.add_argument("study", type=Path, nargs="?", default=None, help="for a model file")
    _add_study(command)


def parser() -> argparse.ArgumentParser:
    main = _Parser(prog="bqlsim", description=bqlsim.__doc__)
    main.add_argument("--version", action="version", version=f"bqlsim {bqlsim.__version__}")
    command = main.add_subparsers(dest="command", required=True).add_parser

    _add_simulation(command("demo", help="run a packaged example"))

    check = command("check", help="check a model against a study")
    _add_inputs(check)
    _add_simulation(check)

    convert = command("convert", help="write a NONMEM run as a model file and a study")
    convert.add_argument("model", type=Path, help="the control stream")
    convert.add_argument("--out", type=Path, help="the model file; the study goes beside it")
    convert.add_argument("--overwrite", action="store_true", help="replace existing files")
    _add_study(convert)
    return main
