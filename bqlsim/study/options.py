"""How a study is to be read, where its file does not say or contradicts itself."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Literal, get_args, get_origin, get_type_hints

from bqlsim.errors import InputError, suggestion

Limit = float | Mapping[Any, float] | None


@dataclass(frozen=True)
class StudyOptions:
    """The keywords of `load_study`, which describes them."""

    lloq: Limit = None
    uloq: Limit = None
    limit_from: Literal["option", "column", "result", None] = None
    status_from: Literal["flag", "value", None] = None
    lloq_scale: Literal["log", "linear", None] = None
    ties: Literal["dose_first", "sample_first", None] = None
    compartments: Mapping[Any, str] | None = None
    exclude: Any = None

    def __post_init__(self) -> None:
        for name, hint in get_type_hints(StudyOptions).items():
            value = getattr(self, name)
            if get_origin(hint) is Literal and value not in get_args(hint):
                choices = filter(None, get_args(hint))
                raise InputError(f"{name}={value!r} is unknown. {suggestion(str(value), choices)}")
        for name, limit in (("lloq", self.lloq), ("uloq", self.uloq)):
            numbers = (
                limit.values() if isinstance(limit, Mapping) else [limit] * (limit is not None)
            )
            if not all(isinstance(x, Real) and math.isfinite(x) for x in numbers):
                raise InputError(f"{name}={limit!r} must be a number, or one for each analyte.")


STUDY_OPTIONS = tuple(field.name for field in fields(StudyOptions))


def label(value: object) -> str:
    """A cell or a key as text, so that 1, 1.0 and "1" are one analyte or compartment."""
    try:
        return f"{float(str(value)):.15g}"
    except ValueError:
        return str(value).strip().casefold()
