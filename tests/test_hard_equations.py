"""Equations on which an adaptive solver goes wrong in silence, against their exact solutions."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special

import bqlsim
from bqlsim.engine.engine import Engine
from bqlsim.engine.structure import Solver
from bqlsim_kernels.layout import ORDINARY, REGROWS, SEEDS
from gallery import GALLERY
from support import equations, model_from, predictions, records, single_dose

# At these the pilot changes nothing, so the solver itself must be right.
FIXED = {"rtol": 1e-6}
METHODS = [Solver.EXPLICIT, Solver.STIFF]


@pytest.mark.parametrize("solver", METHODS)
@pytest.mark.parametrize("depth", [30, 400])
def test_an_amount_grows_back_from_any_depth(solver, depth):
    model = equations("d_dt[central] = (t - 10) * K * central", individual="initial[central] = 1")
    table = single_dose([10, 20], amount=0, EVID=[2, 0, 0], K=depth / 50)
    assert predictions(model, table, solver, **FIXED) == pytest.approx([np.exp(-depth), 1], 5e-3, 0)
    assert predictions(model, table, solver) == pytest.approx([np.exp(-depth), 1], 1e-4, 0)


def test_what_seeds_the_regrowth_is_followed_as_far():
    model = equations(
        "d_dt[pool] = -pool; d_dt[central] = pool + (1 if t > 60 else -50) * central",
    )
    nadir = 100 * np.exp(-60) / 49
    exact = (nadir + 100 * np.exp(-60) / 2) * np.exp(60)
    assert predictions(model, single_dose([120]), **FIXED) == pytest.approx(exact, rel=1e-3)


def test_growing_back_from_beyond_the_range_of_numbers_is_refused():
    model = equations("d_dt[central] = (t - 10) * 20 * central")
    with pytest.raises(bqlsim.SimulationError, match=r"could not be solved.*logarithm"):
        predictions(model, single_dose([20]))


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("antibody_parallel_elimination", {}),
        ("tmdd_full", {}),
        ("tmdd_quasi_steady_state", {}),
        ("substrate_inhibition", {}),
        ("tumour_gompertz", {"volume": REGROWS}),
        (
            "hiv_latent_reservoir",
            {"latent": SEEDS, **dict.fromkeys(("target", "infected", "virus"), REGROWS)},
        ),
    ],
)
def test_only_what_can_grow_back_pays_for_it(name, kinds):
    engine = Engine(GALLERY[name].model, GALLERY[name].study)
    found = zip(
        engine._program.frame.compartments,
        engine.growth_kinds(engine.parameters.default),
        strict=True,
    )
    assert {compartment: kind for compartment, kind in found if kind != ORDINARY} == kinds


@pytest.mark.parametrize("solver", [None, Solver.STIFF])
@pytest.mark.parametrize("baseline", [0, 5])
@given(km=st.floats(1e-7, 1), vmax=st.floats(3, 50))
def test_no_step_jumps_the_pole_of_saturable_elimination(solver, baseline, km, vmax):
    excess = f"(central - {baseline})"
    model = equations(
        f"d_dt[central] = -VMAX * {excess} / (KM + {excess})",
        individual=f"initial[central] = {baseline}",
    )
    times = np.array([1, 10, 24, 100])
    exact = km * special.wrightomega(np.log(100 / km) + (100 - vmax * times) / km)
    actual = predictions(model, single_dose(times, KM=km, VMAX=vmax), solver, **FIXED)
    assert actual - baseline == pytest.approx(exact, rel=1e-3, abs=2e-3)
    assert actual.min() >= 0


@pytest.mark.parametrize(
    ("dynamics", "exact"),
    [
        ("d_dt[z] = -0.05; d_dt[central] = 10 ** z", (1 - 10**-2.4) / (0.05 * np.log(10))),
        ("d_dt[z] = -0.05; d_dt[central] = z ** N", -(2.4**4) / 0.2),
        ("d_dt[z] = -0.05; d_dt[central] = sqrt(3 + z)", (3**1.5 - 0.6**1.5) / 0.075),
        ("d_dt[z] = -0.05; d_dt[central] = (-z) ** 0.3", 2.4**1.3 / 0.065),
        ("d_dt[z] = -t; d_dt[central] = z / (1 + 0 * z * z) - 1e-30 * z * z", -(48**3) / 6),
    ],
)
def test_a_state_may_be_negative_and_is_not_read_as_zero(dynamics, exact):
    table = single_dose([48], amount=0, EVID=[2, 0], N=3)
    assert predictions(equations(dynamics), table) == pytest.approx(exact, rel=1e-4)


@pytest.mark.parametrize("solver", METHODS)
@pytest.mark.parametrize("exponent", [0.1, 0.5, 2 / 3])
@pytest.mark.parametrize(
    "dynamics",
    [
        "d_dt[solid] = -2 * solid ** N; d_dt[central] = 2 * solid ** N",
        "d_dt[solid] = 0; d_dt[central] = 2 * (solid - central) ** N",
    ],
)
def test_a_root_reaches_zero_in_finite_time(dynamics, exponent, solver):
    times = np.array([1, 5, 30, 100])
    left = np.maximum(100 ** (1 - exponent) - 2 * (1 - exponent) * times, 0) ** (1 / (1 - exponent))
    actual = predictions(equations(dynamics), single_dose(times, N=exponent), solver, **FIXED)
    assert actual == pytest.approx(100 - left, rel=2e-5)


@pytest.mark.parametrize("root", ["sqrt(z)", "z ** 1.5", "log(z)"])
def test_the_root_of_what_is_really_negative_fails(root):
    with pytest.raises(bqlsim.SimulationError, match=r"at time (1|0.99+\d*|1.0+\d*) .*no number"):
        predictions(equations(f"d_dt[z] = -100; d_dt[central] = {root}"), single_dose([1.5]))


@pytest.mark.parametrize("solver", METHODS)
@pytest.mark.parametrize(
    ("condition", "duration"),
    [
        ("sin(6.283185307179586 * (t - 2.1) / 24) > 0.9999", 10 * 24 * np.arccos(0.9999) / np.pi),
        ("cos(t * t / 1000) > 0.999", None),
        ("(t - 100) * (t - 100.01) < 0", 0.01),
        (
            "t * exp(-t) > 0.3678",
            special.lambertw(-0.3678).real - special.lambertw(-0.3678, -1).real,
        ),
        ("50 < clock < 50.01", 0.01),
        ("3 < clock % 24 < 3.1", 1.0),
        ("abs(clock - 77) < 0.005", 0.01),
        ("clock * (200 - clock) > 9999.99", 0.2),
    ],
)
def test_no_step_passes_over_a_window(solver, condition, duration):
    if duration is None:
        turns, half = 2 * np.pi * np.arange(10), np.arccos(0.999)
        duration = (
            np.sqrt(1000 * (turns + half)) - np.sqrt(1000 * np.maximum(turns - half, 0))
        ).sum()
    model = equations(f"d_dt[clock] = 1; d_dt[central] = 1 if {condition} else 0")
    table = single_dose([240], amount=0, EVID=[2, 0])
    assert predictions(model, table, solver, **FIXED) == pytest.approx(duration, rel=5e-5)


def test_a_window_about_the_peak_of_a_concentration():
    model = equations("d_dt[a] = -a; d_dt[b] = a - b; d_dt[central] = 1 if b > 36.78 else 0")
    duration = special.lambertw(-0.3678).real - special.lambertw(-0.3678, -1).real
    assert predictions(model, single_dose([100])) == pytest.approx(duration, rel=1e-4)


def test_thousands_of_switches_between_two_samples():
    model = equations("d_dt[central] = 1 if sin(t) > 0.5 else 0")
    table = single_dose([2000 * np.pi], amount=0, EVID=[2, 0])
    assert predictions(model, table) == pytest.approx(2000 * np.pi / 3, rel=1e-4)


def test_endless_switching_is_refused_with_a_remedy():
    model = equations("d_dt[a] = -0.1 * a; d_dt[central] = 0.1 * a - (5 if central > 0 else 0)")
    with pytest.raises(bqlsim.SimulationError, match=r"back and forth.*Smooth"):
        predictions(model, single_dose([48]))


@pytest.mark.parametrize(("centre", "width"), [(400, 2), (233, 0.5), (61, 1)])
@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        ("exp(-(((clock - C) / W) ** 2))", np.pi**0.5),
        ("exp(-(t * t - 2 * t * C + C * C) / W**2)", np.pi**0.5),
        ("tanh(8 * (clock - C + W) / W) - tanh(8 * (clock - C - W) / W)", 4),
    ],
)
def test_no_step_passes_over_a_smooth_pulse_however_it_is_written(pulse, area, centre, width):
    model = equations(f"d_dt[central] = -(0.001 + 0.1 * ({pulse})) * central; d_dt[clock] = 1")
    actual = predictions(model, single_dose([1, 24, 672], C=centre, W=width))[-1]
    assert actual == pytest.approx(100 * np.exp(-0.672 - 0.1 * area * width), rel=2e-5)


@pytest.mark.parametrize("start", [0, 8, 1000])
@pytest.mark.parametrize("shape", [0.7, 0.45, 0.25, 0.15])
def test_a_rate_that_is_infinite_at_the_dose_is_right_or_refused(shape, start):
    model = equations(
        "ka = B / 4 * (tad() / 4) ** (B - 1); d_dt[a] = -ka * a; d_dt[central] = ka * a"
    )
    table = records(f"ID TIME AMT B\n1 {start} 100 {shape}\n1 {start + 1} . {shape}")
    if start and shape < 0.3:
        with pytest.raises(bqlsim.SimulationError, match=r"write tad\(\) \+ 1e-6"):
            predictions(model, table)
    else:
        exact = -100 * np.expm1(-(0.25**shape))
        assert predictions(model, table) == pytest.approx(exact, rel=1e-4)


def test_but_a_source_that_switches_on_in_an_empty_system_is_no_such_rate():
    model = equations("d_dt[central] = 1 if t * t > 25 else 0")
    table = single_dose([6], amount=0, EVID=[2, 0])
    assert predictions(model, table, rtol=1e-13) == pytest.approx(1, rel=1e-9)


def test_an_effect_that_saturates_in_the_first_instants_after_a_dose():
    model = equations(
        "d_dt[a] = 0 * a; d_dt[b] = a / 100; d_dt[central] = b / (b + 1e-9)",
        individual="initial[central] = 1",
    )
    exact = 1 + 4e-4 - 1e-9 * np.log1p(4e-4 / 1e-9)
    assert predictions(model, single_dose([4e-4]), rtol=1e-6) == pytest.approx(exact, rel=3e-6)


def circadian(t):
    return 0.1 * (1 + 0.5 * np.sin(2 * np.pi * t / 24))


CIRCADIAN = "d_dt[central] = -0.1 * (1 + 0.5 * sin(6.283185307179586 * t / 24)) * central"


def left_after(start, end):
    return np.exp(-integrate.quad(circadian, start, end, limit=500)[0])


@pytest.mark.parametrize(("start", "interval", "lag"), [(0, 12, 0), (31, 7, 2), (5, 24, 1)])
def test_a_steady_state_follows_a_rhythm_of_another_period(start, interval, lag):
    model = equations(CIRCADIAN, individual="lag[central] = LAG")
    table = records(
        f"ID TIME AMT II SS LAG\n1 {start} 100 {interval} 1 {lag}\n1 {start + 5} . . . {lag}"
    )
    doses = start + lag - interval * np.arange(40)
    exact = 100 * sum(left_after(time, start + 5) for time in doses)
    assert predictions(model, table) == pytest.approx(exact, rel=1e-5)


def test_so_does_a_constant_infusion():
    table = records("ID TIME AMT RATE SS\n1 3 0 2 1\n1 3 . . .")
    exact = 2 * integrate.quad(left_after, -250, 3, args=(3,), limit=500)[0]
    assert predictions(equations(CIRCADIAN), table) == pytest.approx(exact, rel=1e-5)


@pytest.mark.parametrize("baseline", [0, 1])
@pytest.mark.parametrize("start", [240, 528, 648])
def test_a_steady_state_remembers_what_came_before_a_quiet_stretch(start, baseline):
    model = equations(
        "d_dt[central] = -0.1 * central; d_dt[e] = 0.01 * (B + (4 if t % 672 < 120 else 0) - e)",
        y="e + 1e-30 * central",
        individual="initial[e] = B",
    )
    table = records(
        f"ID TIME AMT II SS B\n1 {start} 100 24 1 {baseline}\n1 {start + 1} . . . {baseline}"
    )
    highest = 4 * np.expm1(-1.2) / np.expm1(-6.72)
    exact = baseline + highest * np.exp(-0.01 * (start + 1 - 120))
    assert predictions(model, table) == pytest.approx(exact, rel=2e-5)


def test_such_a_steady_state_does_not_depend_on_the_subject_or_replicates_before_it():
    model = equations(CIRCADIAN + " * (1 + 1e-3 * central)")
    own = "2 240 100 12 1\n2 245 . . ."
    alone = predictions(model, records(f"ID TIME AMT II SS\n{own}"), rtol=1e-4)
    table = records(f"ID TIME AMT II SS\n1 240 1e5 12 1\n1 245 . . .\n{own}")
    assert predictions(model, table, rtol=1e-4)[1] == alone[0]


def test_one_that_never_forgets_its_start_is_refused():
    model = equations(
        "d_dt[central] = -0.1 * e * central; d_dt[e] = -0.1 * e if -900 < t < -890 else 0",
        individual="initial[e] = 1",
    )
    with pytest.raises(bqlsim.SimulationError, match="depend on when the regimen began"):
        predictions(model, records("ID TIME AMT II SS\n1 0 100 12 1\n1 5 . . ."))


@pytest.mark.parametrize("start", [0, 48, 336, 504, 672, 2016])
def test_a_steady_state_never_goes_back_through_a_pole_in_time(start):
    model = equations("d_dt[central] = -0.05 * (1 + t / (t + 72)) * central")
    table = records(f"ID TIME AMT II SS\n1 {start} 100 24 1\n1 {start + 23} . . .")
    if start < 100:
        with pytest.raises(bqlsim.SimulationError, match="depend on when the regimen began"):
            predictions(model, table)
    else:
        doses, end = np.arange(0, start + 1, 24), start + 23
        left = np.exp(-0.1 * (end - doses)) * ((end + 72) / (doses + 72)) ** 3.6
        assert predictions(model, table) == pytest.approx(100 * left.sum(), rel=2e-5)


def test_a_past_in_which_the_equations_have_no_value_is_refused():
    model = equations("d_dt[central] = -0.1 * sqrt(t) * central")
    with pytest.raises(bqlsim.SimulationError, match="before the first record"):
        predictions(model, records("ID TIME AMT II SS\n1 0 100 12 1\n1 5 . . ."))


def test_a_nonmem_run_repeats_the_interval_that_starts_at_its_dose(demo):
    Path("r.ctl").write_text(
        "$PROB x\n$INPUT ID TIME AMT II SS DV\n$DATA d.csv\n$SUBS ADVAN6 TOL=9\n$MODEL COMP=(C)\n"
        "$PK\nK=THETA(1)*EXP(ETA(1))\n$DES\nDADT(1)=-K*(1+0.5*SIN(6.283185307179586*T/24))*A(1)\n"
        "$ERROR\nY=F+EPS(1)\n$THETA 0.1\n$OMEGA 0.1\n$SIGMA 1\n$SIM (1) ONLYSIM\n"
    )
    Path("d.csv").write_text("1,0,100,12,1,.\n1,5,.,.,.,50\n")
    model, study = bqlsim.load_nonmem("r.ctl", lloq=1)
    exact = 100 * left_after(0, 5) / (1 - left_after(0, 12))
    for own in (model, model_from(model.text)):
        assert bqlsim.predict(own, study)["pred"].item() == pytest.approx(exact, rel=1e-5)
    assert "only if the equations repeat with II" in str(bqlsim.check(model, study, replicates=9))


def test_under_that_rule_the_time_after_dose_is_the_real_one():
    text = equations(CIRCADIAN, "tad() + 0 * central + 1e-30 * central", "lag[central] = 2").text
    table = records("ID TIME AMT II SS\n1 0 100 12 1\n1 1 . . .\n1 3 . . .")
    assert predictions(
        model_from(f'steady_state = "repeat_interval"\n{text}'), table
    ) == pytest.approx([11, 1])


TERMS = {
    "A": ("{x}", lambda x, y: x),
    "B": ("{x} / (KM + {x})", lambda x, y: x / (0.02 + x)),
    "C": ("{x} * {y}", lambda x, y: x * y),
    "D": ("{x} * {y} ** 1.7 / (1 + {y} ** 1.7)", lambda x, y: x * y**1.7 / (1 + y**1.7)),
    "E": ("{x} * ({y} > 3)", lambda x, y: x * (y > 3)),
}


@settings(max_examples=12)
@given(st.integers(0, 10**6))
def test_generated_systems_of_flows_against_scipy(seed):
    """Each flow moves an amount on, or copies it, at a rate that another compartment modulates."""
    random, flows = np.random.default_rng(seed), []
    lines = [[f"-0.05 * x{i}"] for i in range(4)]
    for source in [0, 1, 2, *random.integers(4, size=3)]:
        target = source + 1 if len(flows) < 3 else int(random.integers(4))
        kind = "A" if len(flows) < 3 and random.random() < 0.3 else random.choice(list(TERMS))
        # Only the dosed compartment may switch a flow, and not its own, so that nothing slides.
        kind, other = ("B" if source == 0 and kind != "A" else kind), 0
        target, rate = max(target, 1), float(10 ** random.uniform(-1.5, 1))
        term = f"{rate!r} * {TERMS[kind][0].format(x=f'x{source}', y=f'x{other}')}"
        lines[source].append(f"-{term}")
        lines[target].append(term)
        flows.append((source, target, other, rate, TERMS[kind][1]))

    def rates(x, _):
        x = np.maximum(x, 0)
        slopes = -0.05 * x
        for source, target, other, rate, term in flows:
            slopes[source] -= (flow := rate * term(x[source], x[other]))
            slopes[target] += flow
        return slopes

    times = [0, 0.5, 3, 12, 48]
    exact = integrate.odeint(rates, [20, 0, 0, 0], times, rtol=1e-12, atol=1e-20, mxstep=10**6)
    exact = exact[1:] @ [0, 1e-3, 1, 10]
    dynamics = "\n".join(f"d_dt[x{i}] = {' + '.join(own)}" for i, own in enumerate(lines))
    model = equations(dynamics, "1e-3 * x1 + x2 + 10 * x3")
    actual = predictions(model, single_dose(times[1:], amount=20, KM=0.02))
    assert actual == pytest.approx(exact, rel=1e-4, abs=1e-10 * exact.max())


@pytest.mark.parametrize(
    "free",
    [
        "0.5 * (central - R - K + sqrt((central - R - K) ** 2 + 4 * K * central))",
        "(sqrt(4 * K * central + (R + K - central) ** 2) - R - K + central) / 2",
        "0.5 * (central - K - R) + 0.5 * ((central - R - K) ** 2 + 4 * central * K) ** 0.5",
    ],
)
def test_binding_at_equilibrium_keeps_its_digits(free):
    # What is free solves c + R c / (K + c) = central, in which nothing cancels.
    times = np.array([0.0, 2, 10, 40, 60])
    model = equations("d_dt[central] = -central", y=free)
    c = predictions(model, single_dose(times, R=5.0, K=0.05))
    np.testing.assert_allclose(c + 5 * c / (0.05 + c), 100 * np.exp(-times), rtol=1e-12)
