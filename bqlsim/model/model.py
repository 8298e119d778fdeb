"""The model, whatever its source."""

from dataclasses import dataclass, field
from typing import Any, Literal

from bqlsim.model.effects import EffectBlock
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
    column_places: dict[str, str]  # where each study column is first read
    compiled: dict[Any, Any] = field(default_factory=dict)  # the engine's programs for it

    def __repr__(self) -> str:
        return f"<Model {self.source}: {', '.join(self.compartments) or 'no compartments'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Expressions are unique within a process, so another process rebuilds them.
        from bqlsim.model.file import parse_model

        return parse_model, (self.text, self.source)
