"""The functions and operators that equations may use, in terms of expression operations."""

import ast
import math
from collections.abc import Callable
from functools import partial, reduce

from bqlsim.model.expression import ONE, ZERO, Expression, apply, choose, power

Builder = Callable[..., Expression]


def _exp(x: Expression) -> Expression:
    return apply("exp", x)


def _floor(x: Expression) -> Expression:
    return apply("floor", x)


def _truncate(x: Expression) -> Expression:
    return choose(apply("less", x, 0), -_floor(-x), _floor(x))


def _modulo(x: Expression, y: Expression) -> Expression:
    return x - y * _floor(x / y)


def _extreme(operation: str) -> Builder:
    return lambda first, second, *rest: reduce(partial(apply, operation), (second, *rest), first)


def _direct(operation: str) -> Builder:
    return lambda x: apply(operation, x)


def _polynomial(x: Expression, *coefficients: float) -> Expression:
    return reduce(lambda value, coefficient: value * x + coefficient, coefficients, ZERO)


def _probit(p: Expression) -> Expression:
    """The normal quantile function, by Acklam's approximation: good to nine digits."""
    centred, least = p - 0.5, apply("minimum", p, ONE - p)
    square, root = centred * centred, apply("sqrt", apply("log", least) * -2)
    # fmt: off
    middle = centred * _polynomial(
        square, -39.69683028665376, 220.9460984245205, -275.9285104469687, 138.357751867269,
        -30.66479806614716, 2.506628277459239,
    ) / _polynomial(
        square, -54.47609879822406, 161.5858368580409, -155.6989798598866, 66.80131188771972,
        -13.28068155288572, 1,
    )
    tail = _polynomial(
        root, -0.007784894002430293, -0.3223964580411365, -2.400758277161838, -2.549732539343734,
        4.374664141464968, 2.938163982698783,
    ) / _polynomial(
        root, 0.007784695709041462, 0.3224671290700398, 2.445134137142996, 3.754408661907416, 1
    )
    # fmt: on
    signed_tail = choose(apply("less", centred, 0), tail, -tail)
    return choose(apply("less", least, 0.02425), signed_tail, middle)


FUNCTIONS: dict[str, Builder] = {
    **{
        name: _direct(name)
        for name in (
            *("acos", "asin", "atan", "cos", "erfc", "exp", "expm1", "floor", "lgamma", "log"),
            *("log1p", "sin", "sqrt", "tan", "tanh"),
        )
    },
    "abs": _direct("absolute"),
    "ceil": lambda x: -_floor(-x),
    "int": _truncate,
    "log10": lambda x: apply("log", x) / math.log(10),
    "log2": lambda x: apply("log", x) / math.log(2),
    "pow": power,
    "min": _extreme("minimum"),
    "max": _extreme("maximum"),
    "sinh": lambda x: (apply("expm1", x) - apply("expm1", -x)) * 0.5,
    "cosh": lambda x: (_exp(x) + _exp(-x)) * 0.5,
    "erf": lambda x: ONE - apply("erfc", x),
    "phi": lambda x: apply("erfc", x * -math.sqrt(0.5)) * 0.5,
    "probit": _probit,
    "logit": lambda x: apply("log", x / (ONE - x)),
    "expit": lambda x: ONE / (_exp(-x) + 1),
}

OPERATORS: dict[type[ast.operator], Builder] = {
    ast.Add: Expression.__add__,
    ast.Sub: Expression.__sub__,
    ast.Mult: Expression.__mul__,
    ast.Div: Expression.__truediv__,
    ast.FloorDiv: lambda x, y: _floor(x / y),
    ast.Mod: _modulo,
    ast.Pow: power,
}

COMPARISONS: dict[type[ast.cmpop], Builder] = {
    ast.Lt: lambda x, y: apply("less", x, y),
    ast.Gt: lambda x, y: apply("less", y, x),
    ast.LtE: lambda x, y: ONE - apply("less", y, x),
    ast.GtE: lambda x, y: ONE - apply("less", x, y),
    ast.Eq: lambda x, y: apply("equal", x, y),
    ast.NotEq: lambda x, y: ONE - apply("equal", x, y),
}
