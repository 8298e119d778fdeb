"""Models, studies and paths that several test modules use."""

import io
import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import bqlsim
from bqlsim.analysis.planning import plan_with_model, prepare
from bqlsim.cli import main
from bqlsim.engine.calibration import run_accuracy, typical_values
from bqlsim.engine.engine import Engine
from bqlsim.engine.job import Job, Screen, Tolerances
from bqlsim.model.toml_reader import parse_model
from bqlsim.plan.options import Grouping

ROOT = Path(__file__).parents[1]
DATA, WORKLOADS = ROOT / "tests/data", ROOT / "benchmarks/workloads"

model_from = cache(parse_model)

# Its result is the column MEAN plus a normal error whose SD is the parameter sd.
PLAIN = """
observation = "y = MEAN + sd * eps"
[parameters]
sd = 1.0
[[residual]]
names = ["eps"]
sd = [1.0]
"""


def shared(path):
    """Other people's data, which lies beside the checkout or not at all."""
    full = ROOT.parent / "shared" / path
    if not full.exists():
        pytest.skip(f"no ../shared/{path}")
    return full


@cache
def workload(name, folder=WORKLOADS):
    options = json.loads((folder / "checks.json").read_text())[name]
    files = folder / f"{name}.toml", folder / f"{name}.csv"
    return bqlsim.load_model(files[0]), bqlsim.load_study(files[1]), options


def records(text):
    """A table from aligned text."""
    lines = "\n".join(",".join(line.split()) for line in text.strip().splitlines())
    return pl.read_csv(lines.encode(), null_values=".", infer_schema_length=None)


def samples(**columns):
    """A table of samples, one per subject unless ID is given. Scalars are repeated."""
    size = max(np.size(values) for values in columns.values())
    columns = {"ID": list(range(1, size + 1)), "TIME": 1.0, "MEAN": 1.0} | columns
    return pl.DataFrame(
        {name: [x] * size if np.ndim(x) == 0 else x for name, x in columns.items()}, strict=False
    )


def equations(dynamics, y="central", individual=""):
    blocks = {"individual": individual, "dynamics": dynamics, "observation": f"y = {y}"}
    return model_from("\n".join(f'{key} = """\n{text}\n"""' for key, text in blocks.items()))


def single_dose(times, amount=100.0, **columns):
    amounts = [float(amount)] + [0.0] * len(times)
    return pl.DataFrame({"ID": 1, "TIME": [0.0, *map(float, times)], "AMT": amounts, **columns})


def predictions(model, table, solver=None, **tolerances):
    engine = Engine(model, bqlsim.load_study(table), None, Tolerances(**tolerances), solver)
    return typical_values(engine)


def plan_of(model, study, **grouping):
    return plan_with_model(model, study, Grouping(**grouping))


def simulated(model, study, replicates, seed=1):
    """Replicates x samples."""
    table = bqlsim.simulate(model, study, replicates=replicates, seed=seed).read_all()
    return table["y"].to_numpy().reshape(replicates, -1)


def run(*arguments):
    """A command in this process: its exit status, and all that it printed."""
    printed = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    with redirect_stdout(printed), redirect_stderr(printed):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    return status, printed.buffer.getvalue().decode()


def command(*arguments, **options):
    line = [sys.executable, "-m", "bqlsim", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, **options)


def screened_and_precise(model, study, replicates=256, margin=1e-3, rtol=1e-5):
    """Two chunks. No pilot is asked, and it is an error for the screen's audit to disagree."""
    _, engine = prepare(model, study, Grouping(predose=True), Tolerances())
    control = run_accuracy(engine, engine.parameters.default, 1).control
    job = Job(1, engine.parameters.default, control, tallies=True, tolerant=True)
    screen = Screen(replace(control, rtol=rtol, share=1e-3 * rtol, atol=1e-30), margin)
    return [engine.run(replace(job, screen=x), 0, replicates) for x in (screen, None)]
