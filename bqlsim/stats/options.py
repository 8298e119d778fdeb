"""What a check computes from its replicates."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, get_args

from bqlsim.errors import InputError, suggestion
from bqlsim.stats.ranks import QuantileMethod

MOST_QUANTILES = 20


def _is_fraction(value: object) -> bool:
    return isinstance(value, Real) and 0 < float(value) < 1


@dataclass(frozen=True)
class Statistics:
    """Keywords of `check`, which describes them."""

    level: float = 0.9
    quantile_method: QuantileMethod = "inverted_cdf"
    quantiles: Sequence[float] = ()
    prediction_corrected: bool = False
    patterns: bool = False

    def __post_init__(self) -> None:
        if not _is_fraction(self.level):
            raise InputError(f"level={self.level!r} must lie between 0 and 1, such as 0.9.")
        if self.quantile_method not in get_args(QuantileMethod):
            hint = suggestion(str(self.quantile_method), get_args(QuantileMethod))
            raise InputError(f"Unknown quantile_method {self.quantile_method!r}. {hint}")
        given: object = self.quantiles
        wanted = (
            [] if given is None else [given] if isinstance(given, Real) else list(self.quantiles)
        )
        if not all(map(_is_fraction, wanted)) or len(wanted) > MOST_QUANTILES:
            raise InputError(
                f"quantiles={given!r} must be up to {MOST_QUANTILES} fractions, such as 0.05."
            )
        if self.prediction_corrected and not wanted:
            raise InputError("Prediction correction applies to concentrations: add quantiles=.")
        object.__setattr__(self, "quantiles", tuple(sorted({float(str(p)) for p in wanted})))
        object.__setattr__(self, "level", float(self.level))

    @classmethod
    def take(cls, options: dict[str, Any]) -> "Statistics":
        """Remove our own keywords from a check's."""
        return cls(**{x.name: options.pop(x.name) for x in fields(cls) if x.name in options})

    @property
    def range_probabilities(self) -> tuple[float, float, float]:
        return (1 - self.level) / 2, 0.5, (1 + self.level) / 2
