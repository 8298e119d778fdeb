"""The names that a model's generated code may use."""

import math

from bqlsim_kernels import elementary, memory, runge_kutta, simd, special
from bqlsim_kernels.tracing import lifted, traced

_FUNCTIONS = {
    elementary: (
        *("exp", "log", "sqrt", "power", "expm1", "log1p", "tanh", "lgamma"),
        *("tan", "asin", "acos", "atan"),
        *("less", "equal", "choose", "pick", "minimum", "maximum", "positive", "floored"),
    ),
    special: ("erfc", "sin", "cos"),
    simd: ("absolute", "floor", "splat", "narrow", "wide"),
    memory: ("doubt_within", "times"),
}
NAMES = {
    **{name: lifted(getattr(x, name)) for x, names in _FUNCTIONS.items() for name in names},
    **{"inf": math.inf, "nan": math.nan, "runge_kutta": runge_kutta, "traced": traced},
}
