"""The model, whatever its source."""

from dataclasses import dataclass, field
from typing import Any, Literal

from bqlsim.model.effects import EffectBlock, variance_terms
from bqlsim.model.expression import Expression


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A population model, as `load_model` returns it."""

    text: str  # the model file
    source: str  # what messages call that file
    parameters: dict[str, float]
    blocks: tuple[EffectBlock, ...]
    compartments: tuple[str, ...]
    derivatives: tuple[Expression, ...]
    modifiers: dict[str, tuple[Expression, ...]]  # such as "lag", for each compartment
    y: Expression
    variables: dict[str, Expression]  # the last value of each name that the equations assign
    scale: Literal["linear", "log", "log10"]
    covariates: Literal["backward", "forward"] | None  # None where the file does not say
    carry_over: dict[str, tuple[float, Expression]]  # the first value, and each record's new one
    bounds: dict[str, tuple[float, float]]  # for draws from a covariance matrix
    truncated_at: float | None
    initially_off: tuple[str, ...]
    notes: tuple[str, ...]  # shown with every result
    column_places: dict[str, str]  # where each study column is first read
    compiled: dict[Any, Any] = field(default_factory=dict)  # the engine's programs for it

    @property
    def values(self) -> dict[str, float]:
        """The parameters and the variance terms."""
        return self.parameters | variance_terms(self.blocks)

    @property
    def expressions(self) -> list[Expression]:
        modifiers = (value for values in self.modifiers.values() for value in values)
        return [self.y, *self.derivatives, *modifiers, *self.variables.values()]

    def __repr__(self) -> str:
        return f"<Model {self.source}: {', '.join(self.compartments) or 'no compartments'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Expressions are unique within a process, so another process rebuilds them.
        from bqlsim.model.file import parse_model

        return parse_model, (self.text, self.source)
