"""How a check groups its samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from bqlsim.stats.groups import Names


@dataclass(frozen=True)
class Grouping:
    """Keywords of `check`, which describes them."""

    bins: Sequence[float] | Literal["auto", "nominal"] | None = None
    by: Names = None
    axis: str = "time"
    cuts: Mapping[str, int | Sequence[float]] | None = None
    predose: bool | None = None
    exclude: Any = None
