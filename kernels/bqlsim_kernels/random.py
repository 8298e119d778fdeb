"""Counter-based standard normals: Philox4x32-10 (Salmon et al. 2011), then Box-Muller.

A normal is a pure function of the seed and its address (replicate, subject, purpose, block), so
it depends on neither threads, chunks nor anything else that is simulated.
"""

import numpy as np

from bqlsim_kernels.compilation import inline, kernel
from bqlsim_kernels.memory import Rows, words
from bqlsim_kernels.simd import Lanes, convert, narrow, sqrt, view

SUBJECT_EFFECTS, RESIDUALS, FIRST_OCCASION_BLOCK = 0, 1, 2  # purposes

Words = tuple[Lanes, Lanes, Lanes, Lanes]  # of 32 bits each

_SQRT_HALF_BITS = 0x3F3504F3


@inline
def _multiply(word: Lanes, factor: int) -> tuple[Lanes, Lanes]:
    """The high and low words of the product."""
    return convert(convert(word, np.uint64) * factor >> 32, np.uint32), word * factor


@inline
def _round(state: Words, seed: int, number: int) -> Words:
    a, b, c, d = state
    low_key, high_key = seed + number * 0x9E3779B9, (seed >> 32) + number * 0xBB67AE85
    first, second = _multiply(a, 0xD2511F53), _multiply(c, 0xCD9E8D57)
    return second[0] ^ (b ^ low_key), second[1], first[0] ^ (d ^ high_key), first[1]


@inline
def _five_rounds(state: Words, seed: int, number: int) -> Words:
    # Spelled out because LLVM does not unroll a loop this wide, and then spills its state.
    state = _round(_round(_round(state, seed, number), seed, number + 1), seed, number + 2)
    return _round(_round(state, seed, number + 3), seed, number + 4)


@inline
def philox(counter: Words, seed: int) -> Words:
    """Four random words."""
    return _five_rounds(_five_rounds(counter, seed, 0), seed, 5)


@inline
def box_muller(radial: Lanes, angular: Lanes) -> tuple[Lanes, Lanes]:
    """Two normals from two random words, in single precision. They reach 6.66 in size."""
    uniform = convert(radial >> 1, np.float32) * 2.0**-31 + 2.0**-32
    offset = view(uniform, np.int32) - _SQRT_HALF_BITS
    mantissa = view((offset & 0x7FFFFF) + _SQRT_HALF_BITS, np.float32)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    z = s * s
    series = ((-0.59159899 * z - 0.79977561) * z - 1.3333337) * z - 4.0
    radius = sqrt(convert(offset >> 23, np.float32) * -1.38629436 + s * series)

    # Half the angle lies within 45 degrees of zero, where short polynomials do. Doubling it
    # covers the right half of the circle, and the spare bit of `radial` picks the side.
    x = convert(angular, np.float32) * 2.0**-32
    z = x * x
    sine = x * (((-0.00460214921 * z + 0.0796802176) * z - 0.645963478) * z + 1.57079632)
    cosine = ((-0.0204081584 * z + 0.253598571) * z - 1.23369701) * z + 0.999999972
    radius = view(view(radius, np.uint32) ^ (radial << 31), np.float32)
    first, second = (radius + radius) * sine * cosine, radius * (cosine * cosine - sine * sine)
    return narrow(first), narrow(second)


@kernel
def draw_normals(
    out: Rows, count: int, replicates: Rows, subject: int, purpose: int, block: int, seed: int
) -> None:
    """Fill `count` rows, rounded up to a multiple of four, from `block` onwards.

    `replicates` points at a row that holds each lane's replicate number as a word.
    """
    replicate = words(replicates)[0]
    zero = replicate & 0
    for row in range(0, count, 4):
        counter = (zero + subject, replicate, zero + (block + (row >> 2)), zero + purpose)
        a, b, c, d = philox(counter, seed)
        out[row], out[row + 1] = box_muller(a, b)
        out[row + 2], out[row + 3] = box_muller(c, d)
