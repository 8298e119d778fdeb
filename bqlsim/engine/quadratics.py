"""Rewrites the root of a quadratic, as in binding at equilibrium, so that it keeps its digits.

Where a is negative, a + sqrt(a**2 + c) is a small difference of large numbers. In single precision
that is noise, which the solver would follow in tiny steps.
"""

from collections.abc import Iterable

from bqlsim.model.expression import Expression, apply, choose, in_order, leaves, rewrite
from bqlsim.model.polynomial import Polynomial

_SUMS = ("add", "subtract")


def without_cancellation(values: Iterable[Expression]) -> list[Expression]:
    """For evaluation only: the result has corners that cancel, which nothing need watch."""
    values = list(values)
    has_any = any(map(_square_and_rest, leaves(values, "sqrt")))
    return rewrite(values, _stable) if has_any else values


def _square_and_rest(root: Expression) -> tuple[Expression, Expression] | None:
    """a and c, if it is sqrt(a**2 + c)."""
    base = root.operands[0]
    base = base.operands[0] if base.operation == "floored" else base
    if base.operation not in _SUMS:
        return None
    left, right = base.operands
    pairs = [(left, right), (right, left)] if base.operation == "add" else [(left, -right)]
    for square, rest in pairs:
        if square.operation == "multiply" and square.operands[0] is square.operands[1]:
            return square.operands[0], rest
    return None


def _stable(node: Expression) -> Expression:
    if node.operation not in _SUMS:
        return node
    terms = in_order([node], stop_at=lambda x: x.operation not in (*_SUMS, "multiply", "negate"))
    for root in (x for x in terms if x.operation == "sqrt"):
        if (parts := _square_and_rest(root)) is None:
            continue
        whole, factor = Polynomial.of(node), frozenset({(root, 1)})
        weight = Polynomial({x - factor: k for x, k in whole.terms.items() if factor <= x})
        for a in (parts[0], -parts[0]):
            if weight.terms and not (whole - weight * Polynomial.of(a + root)).terms:
                total = root + apply("absolute", a)
                stable = apply("maximum", a, 0) * 2 + choose(total, parts[1] / total, total)
                return weight.expression() * stable
    return node
