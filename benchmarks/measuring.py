"""What the benchmarks share."""

import json
import time
from pathlib import Path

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
