"""Bad input and failed simulations name their cause."""

import numpy as np
import pytest

import bqlsim
from support import model_from, records, simulated

MODEL = '''dynamics = "one_compartment"
individual = """
cl = tvcl * WT / 70
v = 10 * exp(eta)
"""
observation = "y = central / v"
[parameters]
tvcl = 1.0
[[between_subject]]
names = ["eta", "eta2"]
covariance = [[1, 0], [0, 1]]
'''
STUDY = "ID,TIME,EVID,AMT,CMT,RATE,DV,LLOQ,WT\n7,0,1,10,1,0,.,.,70\n7,1,0,.,1,.,2,0.5,70\n"


def check(folder, model=MODEL, study=STUDY, **options):
    (folder / "m.toml").write_text(model)
    (folder / "s.csv").write_text(study)
    loaded = bqlsim.load_model(folder / "m.toml"), bqlsim.load_study(folder / "s.csv")
    return bqlsim.check(*loaded, **({"replicates": 200, "seed": 1} | options))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tvcl * WT", "tvlc * WT", r"line 3 .*'tvlc'.*Did you mean 'tvcl'"),
        ("observation =", "observations =", r"line 6: unknown key.*Did you mean 'observation'"),
        ("one_compartment", "one_compartement", r"line 1.*Did you mean 'one_compartment'"),
        ("[[1, 0], [0, 1]]", "[[1, 2], [2, 1]]", r"line 11.*not positive semi-definite"),
        ("[[1, 0], [0, 1]]", "[[1, 0.5], [0, 1]]", r"line 11.*symmetric"),
        ("[[1, 0], [0, 1]]", "[[1], [0, 1]]", r"line 11.*2 lists of 2"),
        ("tvcl = 1.0", "tvcl = nan", r"line 8.*not a number"),
        ('"eta2"', '"tvcl"', "more than one"),
        ("v = 10 *", "import os\nv = 10 *", r"line 4.*import os.*not allowed"),
        ("v = 10 *", "v = (10).real *", r"line 4.*not allowed"),
        ("v = 10 *", "v = open(1) *", r"line 4.*unknown function 'open'"),
        ("v = 10 *", "for i in (1,): v = 10 *", r"line 4.*not allowed"),
        ("v = 10 *", "v = 10 ^ 2 *", r"line 4.*\*\*"),
        ("v = 10 *", "v = central *", r"line 4.*compartment"),
        ("v = 10 *", "lag[gut] = 1; v = 10 *", r"line 4.*'gut' is no compartment"),
        ("v = 10 *", "v = 10 * * ", "line 4.*invalid syntax"),
        ("v = 10 *", "v = " + "1 + " * 30_000, "nest 250 levels"),
        ("v = 10 *", "v = 1\n" + "v = v * WT\n" * 8000 + "v = v *", "limit is 10,000"),
        ("y = central / v", "y = central / v + DV", "must not depend on the observed"),
        ("y = central / v", "c = central / v", "must assign y"),
    ],
    ids=lambda text: text[:25],
)
def test_bad_models(tmp_path, old, new, message):
    with pytest.raises(bqlsim.InputError, match=rf"m\.toml.*{message}"):
        check(tmp_path, model=MODEL.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.5,70", "0.5,.", "line 3, column WT, value missing.*Fill it in"),
        ("0.5,70", "0.5,heavy", "line 3, column WT, value 'heavy'"),
        ("7,1,0", "7,-1,0", "line 3, column TIME, value -1: time runs backwards"),
        ("10,1,0", "10,2,0", r"line 2, column CMT, value 2.*1 \(central\)"),
        ("10,1,0", "10,1,-2", r"line 2, column RATE.*duration\[central\]"),
        ("1,10,1", "1,-10,1", "line 2, column AMT, value -10"),
        ("7,1,0,.", "7,1,0,5", "line 3, column AMT, value 5.*no dose"),
        ("2,0.5", "2,.", "line 3, column LLOQ, value missing.*no limit"),
        ("0.5,70", "0.5", "line 3.*9 cells"),
        ("ID,", "WHO,", "no ID column"),
    ],
)
def test_bad_studies(tmp_path, old, new, message):
    with pytest.raises(bqlsim.InputError, match=rf"s\.csv.*{message}"):
        check(tmp_path, study=STUDY.replace(old, new))


@pytest.mark.parametrize(
    "options",
    [
        {"bins": [0, 4, 2]},
        {"bins": [1]},
        {"bins": [5, 6]},
        {"by": "SEX"},
        {"replicates": 0},
        {"replicates": 2**33},
        {"seed": -1},
        {"level": 90},
        {"threads": 0},
        {"quantile_method": "type7"},
    ],
    ids=str,
)
def test_bad_options(tmp_path, options):
    with pytest.raises(bqlsim.InputError, match=next(iter(options)).replace("by", "SEX")):
        check(tmp_path, **options)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("10 * exp(eta)", "2 + eta", "volume"),
        ("tvcl * WT / 70", "2 + eta", "negative"),
        ("v = 10 *", "lag[central] = 2 + eta; v = 10 *", "lag is negative"),
        ("v = 10 *", "bioavailability[central] = 2 + eta; v = 10 *", "bioavailability"),
        ("central / v", "sqrt(2 + eta)", r"sqrt\(-"),
        ("central / v", "max(sqrt(2 + eta), 0)", r"sqrt\(-"),
        ("central / v", "1 if sqrt(2 + eta) > 1 else 0", r"sqrt\(-"),
    ],
)
def test_a_failure_names_the_first_failing_replicate(tmp_path, old, new, cause):
    revealing = model_from(MODEL.replace("central / v", "eta"))
    eta = simulated(revealing, bqlsim.load_study(records(STUDY.replace(",", " "))), 200)[:, 0]
    first = np.flatnonzero(eta < -2)[0]
    message = f"(?s)subject 7 in replicate {first} .*{cause}.*eta = {eta[first]:.6g}.*tvcl = 1"
    with pytest.raises(bqlsim.SimulationError, match=message):
        check(tmp_path, model=MODEL.replace(old, new))
    assert check(tmp_path, model=MODEL.replace(old, new), replicates=first).replicates == first
