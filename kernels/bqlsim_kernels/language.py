"""The names that a model's generated code may use."""

import math

from bqlsim_kernels import elementary, memory, runge_kutta, simd
from bqlsim_kernels.tracing import lifted, traced

_FUNCTIONS = {
    elementary: (
        *("exp", "log", "power", "expm1", "log1p", "tanh", "erfc", "lgamma"),
        *("sin", "cos", "tan", "asin", "acos", "atan"),
        *("less", "equal", "choose", "pick", "minimum", "maximum", "positive", "floored"),
    ),
    simd: ("absolute", "floor", "sqrt", "splat", "narrow", "wide"),
    memory: ("doubt_within", "times"),
}
NAMES = {
    **{name: lifted(getattr(x, name)) for x, names in _FUNCTIONS.items() for name in names},
    **{"inf": math.inf, "nan": math.nan, "runge_kutta": runge_kutta, "traced": traced},
}
