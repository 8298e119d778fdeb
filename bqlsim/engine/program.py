"""A model laid out in a frame, with its generated code and solver compiled."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from bqlsim.engine import sparsity
from bqlsim.engine.codegen import INDIVIDUAL, OBSERVATION, STAGES, SUBJECT, Generator
from bqlsim.engine.equations import Landmarks, equation_functions, find_landmarks
from bqlsim.engine.likelihood import log_likelihood
from bqlsim.engine.parameters import ParameterSpace
from bqlsim.engine.randomness import Residual, effect_replacements, residual_model, whole_draws
from bqlsim.engine.structure import CLOSED_FORM, EXPLICIT, STIFF, analyse
from bqlsim.model.expression import (
    ZERO,
    Expression,
    Varies,
    at_zero,
    constant,
    leaf,
    leaves,
    substitute,
)
from bqlsim.model.model import Model
from bqlsim_kernels import layout

if TYPE_CHECKING:
    from bqlsim.engine.design import Design

EFFECT_LEAVES = ("subject_effect", "occasion_effect", "residual_effect")
_METHODS = {EXPLICIT: layout.EXPLICIT_ONLY, STIFF: layout.STIFF_ONLY}


def program_for(
    model: Model, switched: Iterable[int] = (), solver: str | None = None, likelihood: bool = False
) -> "Program":
    """`switched` are the compartments that the study turns off at some time."""
    key = (frozenset(switched), solver, likelihood)
    if key not in model.compiled:
        model.compiled[key] = Program(model, *key)
    program: Program = model.compiled[key]
    return program


class Program:
    """Everything about a simulation that depends on neither the study nor parameter values."""

    def __init__(
        self, model: Model, switched: frozenset[int], solver: str | None, likelihood: bool
    ) -> None:
        self.model, self._key = model, (switched, solver, likelihood)
        rates = tuple(
            rate * leaf("switched_on", i) if i in switched else rate
            for i, rate in enumerate(model.derivatives)
        )
        self.structure = analyse(model, rates, solver)
        self.parameters = ParameterSpace(model)
        # Nothing is drawn for effects that are fixed at zero and that no equation reads.
        read = {node.value for node in leaves(model.expressions, *EFFECT_LEAVES)}
        self.blocks = [b for b in model.blocks if b.covariance.any() or read & set(b.names)]
        self.effects = effect_replacements(self.blocks)
        (y,) = substitute([model.y], self.effects)
        self.residual = (
            Residual(log_likelihood(model, y), 0) if likelihood else residual_model(model, y)
        )
        self.occasion_blocks = [block for block in self.blocks if block.level == "occasion"]
        self.occasion_sizes = np.array(
            [whole_draws(len(block.names)) for block in self.occasion_blocks], dtype=np.int64
        )
        drawn = leaves(
            (x for effect, x in self.effects.items() if effect.value in read), "subject_normal"
        )
        self.subject_normals = max((int(normal.value) + 1 for normal in drawn), default=0)

        structure, states = self.structure, self.structure.states
        sparse = sparsity.linear_programs if structure.is_exact else sparsity.elimination_programs
        self._indices, self._entries = sparse(list(structure.matrix), states)
        if structure.is_exact:
            self.landmarks, equations = Landmarks([], 0), {}
            ladder = layout.LADDER_LEVELS * len(self._entries)
            self.scratch_rows = 1 + layout.LINEAR_VECTORS * states + ladder
        else:
            self.landmarks = find_landmarks(structure.rates)
            equations = equation_functions(structure, self._entries, self.landmarks)
            vectors = layout.ODE_VECTORS + 1
            self.scratch_rows = layout.ODE_ROWS + vectors * states + len(self._entries)
        self.rows: dict[str, int] = {}
        self._generate(equations)

    def __reduce__(self) -> tuple[Any, ...]:
        return program_for, (self.model, *self._key)

    def _generate(self, equations: dict[str, list[Expression]]) -> None:
        free_row = self._place_inputs()
        kept = self._kept_values()
        kept = dict(zip(kept, substitute(kept.values(), self.effects), strict=True))
        rates = substitute(self.structure.rates if equations else (), self.effects)
        carry_over = self.model.carry_over.values()
        carried = substitute((value for _, value in carry_over), self.effects)
        generator = Generator(free_row, self._locate, [*kept.values(), *rates, *carried])
        for row, ((first, _), value) in enumerate(zip(carry_over, carried, strict=True)):
            generator.write(SUBJECT, f"frame[{self.rows['carried'] + row}]", constant(first))
            generator.write(INDIVIDUAL, f"frame[{self.rows['carried'] + row}]", value)
        for row, value in kept.items():
            generator.keep(row, value)
        generator.write(OBSERVATION, f"frame[{layout.Y}]", self.residual.y)
        for function, values in equations.items():
            for row, value in enumerate(substitute(values, self.effects)):
                generator.write(function, f"rows[{row}]", value)
        self.source, self._functions = generator.source(), generator.functions
        self.data, self.individual_data = list(generator.data), sorted(generator.individual_data)
        self.constants = np.zeros(generator.next_row)
        self.constants[list(generator.constants)] = list(generator.constants.values())

    def _place_inputs(self) -> int:
        sizes = dict.fromkeys(layout.COMPARTMENT_BLOCKS, len(self.model.compartments) + 1) | {
            "parameters": len(self.parameters.names),
            "given_draws": 1,
            "carried": len(self.model.carry_over),
            "replicates": 1,
            "subject_normals": whole_draws(self.subject_normals),
            "occasion_normals": int(self.occasion_sizes.sum()),
            "residual_normals": whole_draws(self.residual.stride),
            "matrix": len(self.structure.matrix),
            "closed_form": layout.CLOSED_FORM_ROWS,
            "landmark_distances": len(self.landmarks.distances),
        }
        row = layout.AMOUNTS
        for name, size in sizes.items():
            self.rows[name], row = row, row + size
        return row

    def _kept_values(self) -> dict[int, Expression]:
        """The rows that the dosing code and the solver read."""
        structure, modifiers = self.structure, self.model.modifiers
        typical_lags = at_zero(modifiers["lag"], "subject_effect", "occasion_effect")
        blocks = {
            **{
                kind: [values[i] for i in structure.order]
                for kind, values in (modifiers | {"typical_lag": tuple(typical_lags)}).items()
            },
            "source": structure.sources,
            "matrix": structure.matrix.values() if structure.is_exact else (),
        }
        return {
            layout.LEAST_RATE: structure.least_rate,
            **{self.rows[k] + i: x for k, values in blocks.items() for i, x in enumerate(values)},
            **{self.rows["closed_form"] + i: x for i, x in structure.closed_form.items()},
        }

    def row_of(self, node: Expression) -> int:
        """The frame's row for a leaf that the kernels supply."""
        match node.operation:
            case "parameter":
                return self.rows["parameters"] + self.parameters.names.index(node.value)
            case "amount" | "amount_before_step":
                return layout.AMOUNTS + self._place_of(node.value)
            case "dose_time" | "dose_amount":
                return self.rows[node.operation] + self._place_of(node.value)
            case "carried":
                return self.rows["carried"] + list(self.model.carry_over).index(node.value)
            case "time":
                return layout.STAGE_TIME
            case "inflow":
                return int(self.rows["inflow"] + node.value)
        return int(self.rows[node.operation + "s"] + node.value)

    def _place_of(self, compartment: str | None) -> int:
        names = [self.model.compartments[i] for i in self.structure.order]
        return [*names, None].index(compartment)

    def _locate(self, function: str, node: Expression) -> str:
        if node.operation in ("residual_normal", "right_side"):
            return f"rows[{node.value}]"
        if node.operation == "factor":
            return f"inputs[{node.value}]"
        if node.operation == "amount" and function not in STAGES:
            return f"inputs[{self._place_of(node.value)}]"
        return f"frame[{self.row_of(node)}]"

    def _callbacks(self, steady_states: bool) -> dict[str, Any]:
        # Numba is imported only here, so that loading and validating stay quick.
        from bqlsim_kernels import adaptive, closed_form, compilation, linear, memory, settling

        module, structure = compilation.load_generated(self.source), self.structure
        callbacks = {
            name: compilation.callback(
                getattr(module, name),
                memory.STAGE_SIGNATURE if name in STAGES else memory.EQUATION_SIGNATURE,
            )
            for name in self._functions
        }
        if not structure.is_exact:
            return callbacks | adaptive.solver() | (settling.solver() if steady_states else {})
        general = linear.solver()
        if structure.solver != CLOSED_FORM:
            return callbacks | general
        callbacks |= {f"general_{name}": general[name] for name in ("advance", "repeat")}
        size = structure.states - structure.has_depot
        return callbacks | closed_form.solver(size, structure.has_depot)

    def machine(self, design: "Design") -> Any:
        """A new description of this program for the kernels. Compiles what is not cached."""
        steady_states = bool(design.records["steady_state"].any())
        fields: dict[str, Any] = {
            **self.rows,
            **{name: callback.address for name, callback in self._callbacks(steady_states).items()},
            **{name: indices.ctypes.data for name, indices in self._indices.items()},
            "compartments": len(self.model.compartments),
            "states": self.structure.states,
            "matrix_entries": len(self._entries),
            "landmark_count": len(self.landmarks.distances),
            "smooth_landmarks": self.landmarks.smooth,
            "reads_time": any(rate.varies & Varies.TIME for rate in self.structure.rates),
            "tracks_doses": not self.structure.is_exact or bool(self.model.y.varies & Varies.DOSE),
            "method": _METHODS.get(self.structure.solver, layout.EITHER_METHOD),
            "subject_effects": self.subject_normals,
            "occasion_effects": self.occasion_sizes.sum(),
            "residual_stride": self.residual.stride,
            "has_source": any(source is not ZERO for source in self.structure.sources),
            "forward": self.model.covariates == "forward",
            "least_result": np.finfo(float).min if self.model.scale == "linear" else -np.inf,
        }
        machine = np.zeros(1, dtype=layout.MACHINE)
        for name, value in fields.items():
            machine[name] = value
        return machine
