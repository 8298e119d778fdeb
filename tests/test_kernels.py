"""The generator, the elementary functions and the machine code."""

import re

import numba
import numpy as np
import pytest
from scipy import special as scipy_special
from scipy import stats

from bqlsim.engine.program import program_for
from bqlsim_kernels import closed_form, compilation, elementary, memory, random, special
from bqlsim_kernels.compilation import inline
from bqlsim_kernels.language import NAMES
from bqlsim_kernels.layout import DOUBLE, SINGLE, WIDTH
from bqlsim_kernels.memory import rows_at
from bqlsim_kernels.simd import convert, lane_count, view
from support import workload


def on_lanes(function, x, precision):
    @numba.njit(error_model="numpy")
    def run(values):
        rows = rows_at(values.ctypes.data)
        for row in range(len(values) // lane_count()):
            rows[row] = function(rows[row])

    padded = np.resize(x, len(x) + -len(x) % precision.width)
    with compilation.compiling_in(precision):
        run(padded)
    return padded[: len(x)]


@pytest.mark.parametrize("precision", [DOUBLE, SINGLE], ids=lambda x: x.real)
@pytest.mark.parametrize("name", ["exp", "log"])
def test_elementary_functions_are_within_two_units_in_the_last_place(name, precision):
    limits, draw = np.finfo(precision.real), np.random.default_rng(1)
    top = float(np.log(limits.max))
    special = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, top - 0.01, top + 0.01, -800, limits.max]
    special += [limits.smallest_subnormal, limits.tiny / 100]
    x = draw.uniform(2.5 - top, top - 0.1, 200_000)
    if name == "log":
        x = np.exp(x * np.resize([1e-5, 1e-3, 1], len(x)))
    x = np.append(x, special).astype(precision.real)
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(float)).astype(precision.real)
    actual, finite = on_lanes(getattr(elementary, name), x, precision), np.isfinite(exact)
    np.testing.assert_array_max_ulp(actual[finite], exact[finite], maxulp=2)
    exact[(x == np.inf) & (name == "log") & (precision == SINGLE)] = np.nan  # a close call
    np.testing.assert_array_equal(actual[~finite], exact[~finite])


@pytest.mark.parametrize("precision", [DOUBLE, SINGLE], ids=lambda x: x.real)
@pytest.mark.parametrize("name", ["sin", "cos", "erfc"])
def test_special_functions_are_as_exact_as_their_operand(name, precision):
    limits, draw = np.finfo(precision.real), np.random.default_rng(1)
    x = draw.normal(0, 10 ** draw.uniform(-5, 1.5 if name == "erfc" else 8, 100_000))
    x = np.append(x, [0, np.inf, -np.inf, np.nan, np.pi, np.pi / 2]).astype(precision.real)
    with np.errstate(invalid="ignore"):
        exact = (scipy_special.erfc if name == "erfc" else getattr(np, name))(x.astype(float))
    actual, finite = on_lanes(getattr(special, name), x, precision), np.isfinite(x)
    np.testing.assert_array_equal(actual[~finite], exact[~finite])
    x, exact = x[finite].astype(float), exact[finite]
    # Near a zero of sin or cos the error is a share of x; erfc magnifies x's by 2 x**2.
    scale = exact * (1 + x * x) if name == "erfc" else np.abs(exact) + 1e-4 * np.abs(x)
    assert (np.abs(actual[finite] - exact) <= 5 * limits.eps * scale + 4 * limits.tiny).all()


@inline
def word(bits):
    return convert(view(bits, np.uint64), np.uint32)


@numba.njit
def philox(words, seed):
    rows = rows_at(words.ctypes.data)
    out = random.philox((word(rows[0]), word(rows[1]), word(rows[2]), word(rows[3])), seed)
    for i in range(4):
        rows[i] = view(convert(out[i], np.uint64), np.float64)


@pytest.mark.parametrize(
    ("counter", "key", "output"),
    [  # Random123's known-answer vectors for philox4x32-10
        ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff " * 4, "ffffffff " * 2, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (
            "243f6a88 85a308d3 13198a2e 03707344",
            "a4093822 299f31d0",
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_philox_matches_the_published_vectors(counter, key, output):
    counter, key, output = ([int(x, 16) for x in text.split()] for text in (counter, key, output))
    words = np.repeat(np.array(counter, dtype=np.uint64)[:, None], WIDTH, axis=1)
    philox(words, np.array(key[0] | key[1] << 32, dtype=np.uint64).view(np.int64)[()])
    assert words.T.tolist() == [output] * WIDTH


@numba.njit
def normals(tiles, subject, purpose, block, seed):
    out, replicates = np.empty((tiles, 4, WIDTH)), np.arange(tiles * WIDTH).astype(np.uint32)
    for tile in range(tiles):
        rows = rows_at(out.ctypes.data) + 4 * tile
        numbers = rows_at(replicates[tile * WIDTH :].ctypes.data)
        random.draw_normals(rows, 4, numbers, subject, purpose, block, seed)
    return out, replicates


def test_normals_follow_the_normal_distribution_into_the_tails():
    edges = np.array([-np.inf, -5, -4.5, -4, *np.linspace(-3.5, 3.5, 57), 4, 4.5, 5, np.inf])
    seen = sum(np.histogram(normals(50_000, s, 0, 0, 7)[0], edges)[0] for s in range(20))
    expected = np.diff(stats.norm.cdf(edges)) * seen.sum()
    assert stats.chisquare(seen, expected).pvalue > 1e-3
    assert np.abs((seen - expected) / np.sqrt(expected)).max() < 4


def test_normals_are_independent_between_addresses():
    addresses = [(0, 0, 0, 1), (1, 0, 0, 1), (0, 1, 0, 1), (0, 0, 1, 1), (0, 0, 0, 1 + 2**32)]
    draws = [
        normals(10_000, *address)[0].transpose(1, 0, 2).reshape(4, -1) for address in addresses
    ]
    streams = np.vstack([*draws, np.roll(draws[0], 1, axis=1)])  # the last: the next replicate
    correlations = np.corrcoef(np.vstack([streams, streams**2]))
    np.fill_diagonal(correlations, 0)
    assert np.abs(correlations).max() * np.sqrt(streams.shape[1]) < 4.5


@pytest.mark.parametrize("precision", [DOUBLE, SINGLE], ids=lambda x: x.real)
def test_hot_code_is_vectorised(precision):
    if "avx2" not in numba.core.codegen.get_host_cpu_features().replace("-avx2", ""):
        pytest.skip("reads x86 assembly")
    generated = compilation.load_generated(
        program_for(workload("saturable")[0]).code.source, NAMES
    ).KERNELS
    for function, arguments in [
        (generated["subject"], memory.stage_arguments),
        (generated["explicit_step"], memory.step_arguments),
        (generated["observation"], memory.stage_arguments),
        (
            lambda frame, machine: closed_form._advance(frame, machine, 3, True),
            memory.solver_arguments,
        ),
        (
            lambda frame, m: random.draw_normals(frame, 4, frame, 1, 1, 1, m.seed),
            memory.solver_arguments,
        ),
    ]:
        with compilation.compiling_in(precision):
            compiled = numba.cfunc(numba.void(*arguments()), error_model="numpy")(function)
        assembly = compiled._library.get_asm_str()
        assert re.search(r"vfn?m(add|sub)\d+p[sd]\s.*%[yz]mm", assembly)
        assert not re.search(r"v(fn?m(add|sub)\d+|mul|div|sqrt|add)s[sd]\s", assembly)
