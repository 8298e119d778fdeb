"""Compilation and run time for new models, up to 20 compartments."""

import random
import time

import pytest

import bqlsim
from bqlsim.model.toml_reader import parse_model
from measuring import seconds, workload


def never_compiled(text):
    """The same model with a constant that no cache has seen."""
    return parse_model(text.replace("y = ", f"y = {1 + random.random() * 1e-9} * "))


def twenty_compartments(shape, elimination):
    if shape == "chain":
        lines = ["d_dt[a0] = -8 * ka * a0"]
        lines += [f"d_dt[a{i}] = 8 * ka * (a{i - 1} - a{i})" for i in range(1, 19)]
        lines += [f"d_dt[central] = 8 * ka * a18 - {elimination}"]
    else:
        flows = [f"{0.05 * i:.2f} * (central / v - a{i} / {i * i})" for i in range(1, 19)]
        lines = ["d_dt[a0] = -ka * a0", *(f"d_dt[a{i + 1}] = {x}" for i, x in enumerate(flows))]
        lines += [f"d_dt[central] = ka * a0 - {elimination} - {' - '.join(flows)}"]
    dynamics = '"""\n' + "\n".join(lines) + '\n"""'
    return workload("oral1")[0].text.replace('"one_compartment_oral"', dynamics)


def ready_and_running(report, label, text, study):
    bqlsim.check(parse_model(text), study, replicates=320)  # the solver is then cached
    start, model = time.perf_counter(), never_compiled(text)
    samples = len(bqlsim.predict(model, study))
    report(f"{label}: seconds until a new model is ready", time.perf_counter() - start)
    start = time.perf_counter()
    bqlsim.check(model, study, replicates=320, threads=1)
    report(f"{label}: seconds for its first check, with the pilots", time.perf_counter() - start)
    taken = seconds(lambda: bqlsim.check(model, study, replicates=320, threads=1), rounds=1)
    report(f"{label}: ns per sample", taken / 320 / samples * 1e9)


@pytest.mark.parametrize("name", ["metabolite", "saturable", "tmdd"])
def test_workload(report, name):
    model, study, _ = workload(name)
    ready_and_running(report, name, model.text, study)


@pytest.mark.parametrize("shape", ["chain", "star"])
@pytest.mark.parametrize("elimination", ["cl / v * central", "cl * central / (v + central)"])
def test_twenty_compartments(report, shape, elimination):
    label = f"20 in a {shape}, {'saturable' if '+' in elimination else 'linear'}"
    ready_and_running(report, label, twenty_compartments(shape, elimination), workload("oral1")[1])
