"""Where a model's own code jumps, so that a small error of the screen could change much.

The equations' jumps are left out: the solver finds each, and the amounts do not jump there.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from bqlsim.model.expression import ZERO, Expression, Varies, apply, choose, in_order, leaf
from bqlsim_kernels.layout import ROUNDING_MARGIN

_WHOLE_NUMBERS = ("less", "equal", "floor")
_RANDOM = Varies.SUBJECT | Varies.OCCASION | Varies.RESIDUAL


class _Error(IntEnum):
    """What the screen's value of an expression may suffer from."""

    NONE = 0
    ROUNDED_INPUT = 1  # equal values stay equal
    ROUNDING = 2
    SOLVER = 3


@dataclass(frozen=True)
class Jump:
    node: Expression
    gap: Expression  # which is zero at the jump
    margin: Expression


def jumps(roots: Sequence[Expression]) -> Iterator[Jump]:
    errors: dict[Expression, _Error] = {}
    sizes: dict[Expression, Expression] = {}
    for node in in_order(roots):
        errors[node], sizes[node] = _error_of(node, errors), _size_of(node, sizes)
        compared = node.operands[:1] if node.operation == "choose" else node.operands
        error = max((errors[x] for x in compared), default=_Error.NONE)
        if node.varies == Varies.DATA or not error:  # NumPy works out the first kind
            continue
        if node.operation == "floor":
            gap = compared[0] - apply("floor", compared[0] + 0.5)
        elif node.operation in ("less", "equal"):
            gap = compared[0] - compared[1]
        elif node.operation == "choose" and error >= _Error.ROUNDING:
            gap = compared[0]
        else:
            continue
        if error == _Error.ROUNDED_INPUT:
            gap = choose(gap, gap, math.inf)
        size = sum((sizes[x] for x in compared if x.operation != "constant"), ZERO)
        yield Jump(
            node, gap, size * (leaf("margin") if error == _Error.SOLVER else ROUNDING_MARGIN)
        )


def _error_of(node: Expression, errors: dict[Expression, _Error]) -> _Error:
    if node.operation in _WHOLE_NUMBERS or not node.varies:
        return _Error.NONE
    if node.operands:
        return max(errors[x] for x in node.operands[node.operation == "choose" :])
    if node.varies & Varies.STATE:
        return _Error.SOLVER
    return _Error.ROUNDING if node.varies & _RANDOM else _Error.ROUNDED_INPUT


def _size_of(node: Expression, sizes: dict[Expression, Expression]) -> Expression:
    """As if nothing cancelled, since that is what the error is a share of."""
    x = [sizes[operand] for operand in node.operands]
    match node.operation:
        case "add" | "subtract":
            return x[0] + x[1]
        case "multiply":
            return x[0] * x[1]
        case "divide":
            return x[0] / apply("absolute", node.operands[1])
        case "negate" | "named" | "absolute":
            return x[0]
        case "choose":
            return choose(node.operands[0], x[1], x[2])
        case "log":  # a share of the operand is that much of the logarithm, even where it is zero
            return apply("absolute", node) + 1
    return apply("absolute", node)
