"""Sparse products on `Lanes`, driven by index lists that the caller builds from the pattern."""

from bqlsim_kernels.compilation import inline
from bqlsim_kernels.memory import Rows, integers_at
from bqlsim_kernels.simd import Lanes, splat


@inline
def product_entry(program: int, entry: int, left: Rows, right: Rows) -> Lanes:
    """One entry of a sparse product.

    `program` is the address of int32s. Numbers `entry` and `entry + 1` of them bound a run of
    (row of `left`, row of `right`) pairs in the same array.
    """
    indices = integers_at(program)
    total = splat(0.0)
    at, end = indices[entry], indices[entry + 1]
    while at < end:
        total += left[indices[at]] * right[indices[at + 1]]
        at += 2
    return total
