"""A check of each public NONMEM run in ../shared, warm and on one thread."""

import json
from pathlib import Path

import pytest

import bqlsim
from measuring import seconds

FOLDER = Path(__file__).parents[2] / "shared/nonmem"
RUNS = json.loads((FOLDER / "manifest.json").read_text()) if FOLDER.exists() else []


def loaded(run):
    """With a limit at the lowest decile of its predictions, if it has none of its own."""
    path = FOLDER / run["name"] / run["control"]
    model, study = bqlsim.load_nonmem(path)
    if run["bql"] and "lloq" not in run["bql_encoding"]:
        try:
            bqlsim.Simulator(model, study)
        except bqlsim.InputError:
            pass
        else:
            return model, study
    limit = bqlsim.predict(model, study)["pred"].quantile(0.1)
    scale = None if model.scale == "linear" else "log"
    return bqlsim.load_nonmem(path, lloq=limit, lloq_scale=scale, status_from="value")


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run["name"])
def test_a_run(report, run):
    model, study = loaded(run)
    simulator = bqlsim.Simulator(model, study)
    samples, is_exact = simulator.groups["n"].sum(), simulator._engine.is_exact
    replicates = int((4e7 if is_exact else 1e6) / samples)
    # One run has additive effects, which now and then make a rate negative.
    options = {"replicates": replicates, "threads": 1, "on_failure": "report"}
    taken = seconds(lambda: bqlsim.check(model, study, **options), rounds=1)
    report(f"{run['name']}: ns per sample", taken / samples / replicates * 1e9)
