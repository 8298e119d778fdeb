"""Further models and designs, written out as workloads."""

import json
from typing import NamedTuple

import numpy as np
import polars as pl


class Variation(NamedTuple):
    individual: str
    dynamics: str
    y: str
    dose: dict  # the columns of the one dose record
    times: list
    limit: float
    goal: int  # as a multiple of mrgsolve's speed
    replicates: int


_ORAL = "cl = 4 * exp(eta1); v = 35 * exp(eta2); ka = 0.9 * exp(eta3)\n"
VARIATIONS = {
    "response": Variation(
        _ORAL + "base = 100 * exp(eta4); initial[effect] = base",
        "d_dt[depot] = -ka * depot\nd_dt[central] = ka * depot - cl * central / v\n"
        "d_dt[effect] = 0.01 * (base * (1 - central / (central + 0.5 * v)) - effect)",
        "effect",
        {"ADDL": 27, "II": 24},
        [24, 72, 168, 336, 504, 672, 720, 840],
        *(35, 60, 640),
    ),
    "induction": Variation(
        _ORAL + "slope = 0.5 * exp(eta4); initial[enzyme] = 1",
        "d_dt[depot] = -ka * depot\nd_dt[central] = ka * depot - cl * enzyme * central / v\n"
        "d_dt[enzyme] = 0.01 * (1 + slope * central / v - enzyme)",
        "central / v",
        {"ADDL": 13, "II": 24},
        [1, 2, 4, 8, 23.9, 167.9, 313, 314, 316, 320, 324, 336],
        *(0.2, 60, 1600),
    ),
    "zero_order": Variation(
        "cl = 4 * exp(eta1); v = 35 * exp(eta2); duration[central] = 2 * exp(eta3 + eta4)",
        "one_compartment",
        "central / v",
        {"RATE": -2},
        [0.25, 0.5, 1, 2, 4, 6, 8, 12, 16, 24, 36, 48],
        *(0.2, 100, 40_000),
    ),
    "five_steady": Variation(
        _ORAL + "lag[depot] = 0.5 * exp(eta4); duration[depot] = 1.5 * exp(eta4 - eta3)",
        "d_dt[depot] = -ka * depot\nd_dt[gut] = ka * depot - 2 * gut\n"
        "d_dt[central] = 2 * gut - (cl + 7) * central / v + 0.1 * shallow + 0.01 * deep\n"
        "d_dt[shallow] = 5 * central / v - 0.1 * shallow\n"
        "d_dt[deep] = 2 * central / v - 0.01 * deep",
        "central / v",
        {"SS": 1, "II": 24, "RATE": -2},
        [0.5, 1, 2, 4, 8, 12, 16, 23.5],
        *(0.4, 100, 3200),
    ),
}


def written(name, folder, subjects=100):
    """The model file. The study and `checks.json` lie beside it."""
    case, random = VARIATIONS[name], np.random.default_rng(1)
    (folder / f"{name}.toml").write_text(
        f'individual = """{case.individual}\n"""\ndynamics = """{case.dynamics}"""\n'
        f'observation = """y = {case.y} * (1 + eps)\n"""\n[parameters]\n'
        '[[between_subject]]\nnames = ["eta1", "eta2", "eta3", "eta4"]\nsd = [0.3, 0.2, 0.5, 0.3]\n'
        '[[residual]]\nnames = ["eps"]\nsd = [0.15]\n'
    )
    rows = []
    for subject in range(1, subjects + 1):
        own = {"ID": subject, "DOSE": 50 * (1 + subject % 3), "CMT": 1, "LLOQ": case.limit}
        rows.append(own | {"TIME": 0.0, "EVID": 1, "AMT": own["DOSE"]} | case.dose)
        for time in np.sort(case.times * (1 + random.normal(0, 0.001, len(case.times)))):
            rows.append(own | {"TIME": time, "EVID": 0, "DV": 2 * case.limit, "BLQ": 0})
    pl.DataFrame(rows).write_csv(folder / f"{name}.csv")
    bins = [0, *np.convolve(case.times, [0.5, 0.5], "valid"), 2 * case.times[-1]]
    (folder / "checks.json").write_text(json.dumps({name: {"bins": bins, "by": ["DOSE"]}}))
    return folder / f"{name}.toml"
