"""The functions of the model language, on `Lanes`.

All of them pass NaN on. Truth values are 1, 0 or NaN, so that no comparison can turn a failed
simulation into a number.
"""

import math

import numpy as np

from bqlsim_kernels import simd
from bqlsim_kernels.compilation import inline
from bqlsim_kernels.simd import (
    Lanes,
    anywhere,
    by_precision,
    convert,
    floor,
    greater,
    is_screen,
    lane_by_lane,
    lesser,
    narrow,
    polynomial,
    recast,
    splat,
    where,
)

# Chebyshev fits of 2 exp(r), and of the series in log((1 + s) / (1 - s)), for each precision.
# fmt: off
_DOUBLED_EXP = (
    5.021043400944149e-08, 5.525274213139271e-07, 5.5114510800412844e-06, 4.960300862757108e-05,
    0.00039682539749641254, 0.002777777786502956, 0.016666666666652272, 0.08333333333314613,
    0.3333333333333334, 1.000000000000001, 2.0, 2.0,
)
_DOUBLED_EXP_SINGLE = (0.00278672874, 0.0167263511, 0.0833329299, 0.33333154, 1.0, 2.0, 2.0)
_LOG_SERIES = (
    0.14616449685043406, 0.15331721600556042, 0.18182889125261723, 0.2222221113479508,
    0.28571428625975487, 0.39999999999899505, 0.666666666666667,
)
_LOG_SERIES_SINGLE = (0.295799495, 0.399887805, 0.66666685)
# fmt: on

asin, acos, atan = lane_by_lane(math.asin), lane_by_lane(math.acos), lane_by_lane(math.atan)
tan, tanh, lgamma = lane_by_lane(math.tan), lane_by_lane(math.tanh), lane_by_lane(math.lgamma)
expm1, log1p = lane_by_lane(math.expm1), lane_by_lane(math.log1p)


@inline
def _less_log2_times(x: Lanes, whole: Lanes) -> Lanes:
    """Log 2 comes in two parts, the first so short that its product is exact."""
    x -= whole * by_precision(0.6931471803691238, 0.693359375)
    return x - whole * by_precision(1.9082149292705877e-10, -2.12194440e-4)


@inline
def exp(x: Lanes) -> Lanes:
    """Within 2 units in the last place. The least results become zero, never subnormal."""
    x = lesser(by_precision(710.0, 89.0), greater(by_precision(-708.3, -87.3), x))
    # Adding this leaves the biased exponent of 2**(k - 1) in the low bits, k being x / log 2
    # rounded. The halving lets the largest results through and turns the smallest into zero.
    rounder = by_precision(1.5 * 2.0**52 + 1022, 1.5 * 2.0**23 + 126)
    shifted = x * 1.4426950408889634 + rounder
    r = _less_log2_times(x, shifted - rounder)
    doubled = polynomial(r, _DOUBLED_EXP_SINGLE) if is_screen() else polynomial(r, _DOUBLED_EXP)
    return doubled * recast(recast(shifted) << by_precision(52, 23))


@inline
def _unless_overflowed(x: Lanes) -> Lanes:
    """In the screen infinity becomes NaN, for it may stand for a number whose root is modest."""
    return x + 0.0 * x if is_screen() else x


@inline
def sqrt(x: Lanes) -> Lanes:
    return simd.sqrt(_unless_overflowed(x))


@inline
def log(x: Lanes) -> Lanes:
    """Within 2 units in the last place; minus infinity at zero."""
    digits, sqrt_half = by_precision(52, 23), recast(splat(math.sqrt(0.5)))
    subnormal = x < by_precision(2.0**-1022, 2.0**-126)
    offset = recast(where(subnormal, x * 2.0**54, x)) - sqrt_half
    # AVX2 cannot convert 64-bit integers, but the exponent fits in 32 bits.
    exponent = narrow(convert(offset >> digits, np.int32)) - where(subnormal, 54.0, 0.0)
    f = recast((offset & ((1 << digits) - 1)) + sqrt_half) - 1.0
    s = f / (f + 2.0)
    z = s * s
    series = polynomial(z, _LOG_SERIES_SINGLE) if is_screen() else polynomial(z, _LOG_SERIES)
    result = _less_log2_times(f - s * (f - z * series), -exponent)
    special = where(x == 0, -np.inf, where(x < 0, np.nan, _unless_overflowed(x)))
    return where((x > 0) & (x < np.inf), result, special)


@inline
def power(base: Lanes, exponent: Lanes, log_of_size: Lanes) -> Lanes:
    """base ** exponent, given log(abs(base)) so that the caller can hoist the logarithm."""
    result = exp(exponent * log_of_size)
    if anywhere(~(base > 0)):
        half = exponent * 0.5
        sign = where(floor(exponent) == exponent, where(floor(half) == half, 1.0, -1.0), np.nan)
        result = where(base < 0, result * sign, result)
        result = where((base == 0) & (exponent == 0), 1.0, result)
    return result


@inline
def less(left: Lanes, right: Lanes) -> Lanes:
    return where(left < right, 1.0, where(left >= right, 0.0, np.nan))


@inline
def equal(left: Lanes, right: Lanes) -> Lanes:
    return where(left == right, 1.0, where((left < right) | (left > right), 0.0, np.nan))


@inline
def choose(condition: Lanes, chosen: Lanes, other: Lanes) -> Lanes:
    return where(condition == 0, other, where(condition == condition, chosen, np.nan))


@inline
def pick(condition: float, chosen: Lanes, other: Lanes) -> Lanes:
    """`choose` on a condition that all lanes share, at the cost of a predictable branch."""
    return other if condition == 0 else chosen if condition == condition else splat(np.nan)


@inline
def minimum(left: Lanes, right: Lanes) -> Lanes:
    return where(left == left, lesser(left, right), left)


@inline
def maximum(left: Lanes, right: Lanes) -> Lanes:
    return where(left == left, greater(left, right), left)


@inline
def positive(x: Lanes) -> Lanes:
    """A volume: anything that is not positive fails the simulation wherever it is used."""
    return where(x > 0, x, np.nan)


@inline
def floored(x: Lanes, slack: Lanes) -> Lanes:
    """Zero for what is negative by no more than the slack."""
    return where((x < 0) & ~(x < -slack), 0.0, x)
