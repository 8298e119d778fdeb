"""The `bqlsim` command."""

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

import bqlsim

_DEMO = Path(__file__).with_name("demo")


def _numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bqlsim", description=bqlsim.__doc__)
    parser.add_argument("--version", action="version", version=f"bqlsim {bqlsim.__version__}")
    commands = parser.add_subparsers(required=True)
    check = commands.add_parser("check", help="check a model against a study")
    check.add_argument("model")
    check.add_argument("study")
    demo = commands.add_parser("demo", help="run a packaged example")
    for command in (check, demo):
        command.add_argument("--bins", type=_numbers, help="edges, such as 0,1,4,12,48")
        command.add_argument("--by", type=lambda text: text.split(","), help="columns for strata")
        command.add_argument("--lloq", type=float, help="the limit, where no column gives it")
        command.add_argument("--replicates", type=int, default=10_000)
        command.add_argument("--seed", type=int)
        command.add_argument("--level", type=float, default=0.9)
        command.add_argument("--threads", type=int)
        command.add_argument("--rtol", type=float)
        command.add_argument("--atol", type=float)
        command.add_argument("--out", type=Path, help="a folder for the table and the figure")
    demo.set_defaults(model=_DEMO / "one_compartment.toml", study=_DEMO / "study.csv")
    demo.set_defaults(bins=[0, 0.75, 3, 6, 10, 14, 20, 30, 42, 54], by=["DOSE"], seed=1)
    return parser


def _check(options: argparse.Namespace) -> None:
    from tqdm import tqdm

    from bqlsim.output.folder import write_outputs

    model = bqlsim.load_model(options.model)
    study = bqlsim.load_study(options.study, lloq=options.lloq)
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
    names = ("bins", "by", "replicates", "seed", "level", "threads", "rtol", "atol")
    with tqdm(total=options.replicates, unit=" replicates", delay=0.5, leave=False) as bar:
        settings = {name: getattr(options, name) for name in names}
        result = bqlsim.check(model, study, progress=bar.update, **settings)
    print(result)
    if options.out:
        write_outputs(result, options.out)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("bqlsim").setLevel(logging.INFO)
    try:
        _check(options)
    except (bqlsim.Error, OSError) as error:
        print(f"bqlsim: {error}", file=sys.stderr)
        return 1 if isinstance(error, bqlsim.SimulationError) else 2
    except KeyboardInterrupt:
        print("bqlsim: interrupted", file=sys.stderr)
        return 130
    return 0
