"""How long the command line keeps a user waiting."""

import subprocess
import sys
import timeit
from functools import partial
from pathlib import Path

import pytest

import bqlsim
from measuring import WORKLOADS, command_seconds, ratio, seconds


def check(name, *more):
    files = (WORKLOADS / f"{name}.{suffix}" for suffix in ("toml", "csv"))
    return ["-m", "bqlsim", "check", *map(str, files), *map(str, more)]


def test_warm(report, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    imports = command_seconds("-c", "import numba, polars")
    warm = command_seconds(*check("oral1"))
    report("a warm check of oral1: seconds", warm)
    report("the same, over importing Numba and Polars", warm / imports, at_most=3)
    stored = check("oral1", "--out", tmp_path, "--overwrite")
    report("with the figure and report: seconds", command_seconds(*stored, rounds=1))
    report("bqlsim report: seconds", command_seconds("-m", "bqlsim", "report", tmp_path, rounds=1))
    report("bqlsim --help: seconds", command_seconds("-m", "bqlsim", "--help"))


@pytest.mark.parametrize("replicates", [20, 10_000])
@pytest.mark.parametrize("name", ["oral1", "metabolite", "saturable"])
def test_cold(report, tmp_path, monkeypatch, name, replicates):
    monkeypatch.setenv("BQLSIM_CACHE_DIR", str(tmp_path))
    line = [sys.executable, *check(name, "--replicates", replicates)]
    taken = timeit.timeit(lambda: subprocess.run(line, capture_output=True, check=True), number=1)
    report(f"{name}, {replicates:,} replicates: seconds after installing", taken, at_most=12)


def test_a_nonmem_run_beside_its_hand_written_twin(report):
    demo = Path(bqlsim.__file__).with_name("demo")
    files = demo / "two_compartment.toml", demo / "study.csv"
    twin, run = (bqlsim.load_model(files[0]), bqlsim.load_study(files[1])), demo / "run1.ctl"
    report("a control stream: seconds to load", seconds(lambda: bqlsim.load_nonmem(run)))
    checks = [
        partial(bqlsim.check, *inputs, replicates=50_000, threads=1)
        for inputs in (bqlsim.load_nonmem(run), twin)
    ]
    report("its check: time over the model file's", ratio(*checks), at_most=1.1)
    report("its warm command: seconds", command_seconds("-m", "bqlsim", "check", run))
