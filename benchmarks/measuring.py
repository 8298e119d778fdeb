"""What the benchmarks share."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import psutil

import bqlsim

WORKLOADS = Path(__file__).with_name("workloads")


def workload(name):
    options = json.loads((WORKLOADS / "checks.json").read_text())[name]
    model = bqlsim.load_model(WORKLOADS / f"{name}.toml")
    return model, bqlsim.load_study(WORKLOADS / f"{name}.csv"), options


def seconds(action, rounds=3):
    """The best of several runs, after one to warm up."""
    times = []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times[1:])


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
