"""Models, studies and paths that several test modules use."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import bqlsim
from bqlsim.engine.walker import Numerics
from bqlsim.model.file import parse_model
from bqlsim.simulation import engine_for_all_samples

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


def predictions(model, table, solver=None, **tolerances):
    numerics = Numerics(solver=solver, **tolerances)
    return engine_for_all_samples(model, bqlsim.load_study(table), numerics).typical_values()


def simulated(model, study, replicates, seed=1):
    """Replicates x samples."""
    table = bqlsim.simulate(model, study, replicates=replicates, seed=seed).read_all()
    return table["y"].to_numpy().reshape(replicates, -1)


def command(*arguments, **options):
    line = [sys.executable, "-m", "bqlsim", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, **options)
