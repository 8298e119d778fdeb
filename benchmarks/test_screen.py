"""The screen against the precise walk, at a size that the tests cannot afford."""

import math

import pytest

import bqlsim
from gallery import GALLERY
from measuring import workload

# In millions: over a billion in all.
SAMPLES = dict.fromkeys(["oral1", "multi2", "infusion3", "steady2", "metabolite"], 200)
SAMPLES |= {"saturable": 40, "tmdd": 40, "saturable_steady": 6, "monitoring": 3}


@pytest.mark.parametrize("name", SAMPLES)
def test_the_workloads(report, name):
    model, study, options = workload(name)
    each = bqlsim.Simulator(model, study, **options).groups["n"].sum()
    options |= {"replicates": math.ceil(SAMPLES[name] * 1e6 / each), "seed": 14}
    screened, precise = (bqlsim.check(model, study, screen=x, **options) for x in (True, False))
    assert screened.screened
    assert (screened.counts == precise.counts).all()
    assert screened.samples().equals(precise.samples())
    report(f"{name}: % confirmed, of {SAMPLES[name]} million samples", 100 * screened.confirmed)


@pytest.mark.parametrize("name", GALLERY)
def test_the_screened_gallery(report, name):
    confirmed, differences = GALLERY[name].screened_against_precise(replicates=10_000)
    assert differences == 0
    report(f"{name}: % simulated precisely", 100 * confirmed)
