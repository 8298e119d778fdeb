"""What the benchmarks share."""

import contextlib
import json
import subprocess
import sys
import time
import timeit
from pathlib import Path

import polars as pl
import psutil

import bqlsim

WORKLOADS = Path(__file__).with_name("workloads")


def workload(name, folder=WORKLOADS):
    options = json.loads((folder / "checks.json").read_text())[name]
    model = bqlsim.load_model(folder / f"{name}.toml")
    return model, bqlsim.load_study(folder / f"{name}.csv"), options


def seconds(action, rounds=3):
    """The best of several runs, after one to warm up."""
    return min(timeit.repeat(action, number=1, repeat=rounds + 1)[1:])


def copies(records, times):
    """A study that many times as large."""
    step = records["ID"].max()
    return pl.concat(records.with_columns(pl.col("ID") + step * copy) for copy in range(times))


def peak_megabytes(*arguments):
    """The most memory that a run of the command holds at once."""
    line = [sys.executable, "-m", "bqlsim", *map(str, arguments)]
    peak = 0
    with psutil.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.005)
    assert process.returncode == 0
    return peak / 1e6


def ratio(action, other, rounds=5):
    """The time of one over that of the other. They take turns, so that drift cancels."""
    times = [[timeit.timeit(x, number=1) for x in (action, other)] for _ in range(rounds + 1)]
    ours, theirs = map(min, zip(*times, strict=True))
    return ours / theirs


def command_seconds(*arguments, rounds=5):
    line = [sys.executable, *map(str, arguments)]
    return seconds(lambda: subprocess.run(line, capture_output=True, check=True), rounds)
