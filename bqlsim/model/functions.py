"""The functions and operators that equations may use, in terms of expression operations."""

import ast
import math
from collections.abc import Callable
from functools import partial, reduce

from bqlsim.model.expression import ONE, Expression, apply, choose, power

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
