"""The normal tail and the rhythms, on `Lanes`. A library call for each lane would cost far more."""

import math

from bqlsim_kernels.compilation import inline
from bqlsim_kernels.elementary import exp
from bqlsim_kernels.simd import (
    Lanes,
    absolute,
    anywhere,
    by_precision,
    floor,
    is_screen,
    lane_by_lane,
    lesser,
    polynomial,
    where,
)

# Chebyshev fits for each precision: of (1 + 2x) exp(x**2) erfc(x) in (x - 4) / (x + 4), after
# Shepherd and Laframboise (Math. Comp. 36, 1981), and of (sin(r) / r - 1) / r**2 in r**2.
# fmt: off
_SCALED_ERFC = (
    -1.907388627007971e-09, -1.3952812123042382e-08, -7.796210935750394e-09, 1.1597564919712835e-07,
    6.326381936013845e-08, -8.356886054802244e-07, 3.006053020270926e-07, 5.718067004785881e-06,
    -1.1224293594679385e-05, -2.4403160497192634e-05, 0.0001506220523230599,
    -0.00019925553476007838, -0.0007577732963739462, 0.005031969765051122, -0.016197734065502876,
    0.03716751556105671, -0.0663303658110103, 0.09373283499690535, -0.10103906603637362,
    0.0680970542547336, 0.015379652102621091, -0.13962111684056286, 1.2329951186255526,
)
_SCALED_ERFC_SINGLE = (
    0.004603514553063845, -0.017734903456770663, 0.03672477679130579, -0.0658296064456499,
    0.09393150554988196, -0.10109910063847498, 0.06807481510154442, 0.015382509557327067,
    -0.1396205284894201, 1.2329950910207892,
)
_SINE = (
    2.731365867494017e-15, -7.643963965925357e-13, 1.6058977114074673e-10, -2.505210761393476e-08,
    2.7557319219139183e-06, -0.00019841269841254885, 0.008333333333333316, -0.16666666666666666,
)
_SINE_SINGLE = (
    2.6346380339276336e-06, -0.0001982270293678013, 0.008333241864074139, -0.16666665961027893,
)
# fmt: on

_library_sin, _library_cos = lane_by_lane(math.sin), lane_by_lane(math.cos)


@inline
def erfc(x: Lanes) -> Lanes:
    """Its relative error is that which the rounding of x causes anyway."""
    size = lesser(by_precision(27.3, 10.1), absolute(x))
    q = (size - 4.0) / (size + 4.0)
    scaled = polynomial(q, _SCALED_ERFC_SINGLE) if is_screen() else polynomial(q, _SCALED_ERFC)
    tail = exp(-size * size) * scaled / (1.0 + 2.0 * size)
    return where(x < 0, 2.0 - tail, tail)


@inline
def _shifted_sine(x: Lanes, shift: float) -> Lanes:
    """sin(x + shift * pi). Pi comes in three parts, the first two with exact products."""
    whole = floor(x * (1 / math.pi) + (shift + 0.5))
    turns = whole - shift
    r = x - turns * by_precision(3.1415926534682512, 3.140625)
    r -= turns * by_precision(1.215420101260793e-10, 9.675025939941406e-4)
    r -= turns * by_precision(4.044532497591901e-21, 1.5099580252808664e-7)
    r = where(floor(0.5 * whole) == 0.5 * whole, r, -r)
    z = r * r
    return r + r * z * (polynomial(z, _SINE_SINGLE) if is_screen() else polynomial(z, _SINE))


@inline
def sin(x: Lanes) -> Lanes:
    value, is_far = _shifted_sine(x, 0.0), absolute(x) > by_precision(1e6, 8e3)
    return where(is_far, _library_sin(x), value) if anywhere(is_far) else value


@inline
def cos(x: Lanes) -> Lanes:
    value, is_far = _shifted_sine(x, 0.5), absolute(x) > by_precision(1e6, 8e3)
    return where(is_far, _library_cos(x), value) if anywhere(is_far) else value
