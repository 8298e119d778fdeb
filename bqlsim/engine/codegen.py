"""Emits a model's kernels from its expressions.

A value that an outer stage computes is handed on through a row of the frame. No name or text
from the model file appears in the generated source.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bqlsim.base.arrays import Floats
from bqlsim.engine.close_calls import KEEPING_TIMES, Hazard
from bqlsim.engine.frame import Frame
from bqlsim.engine.staging import COMPILED_STAGES, Stage, Stages
from bqlsim.model.expression import Expression, Varies, in_order

_INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_PARTS_OF_THE_STEP = ("paces", "exact", "passing_on", "with_hidden_error")
_EXPLICIT_STEP = f"""def explicit_step(frame, machine, own):
    equations = runge_kutta.Equations(*{{}}, derivatives, {", ".join(_PARTS_OF_THE_STEP)})
    runge_kutta.attempt(frame, machine, own, equations)
"""
_COMPARING = ("less", "equal")


@dataclass(frozen=True, eq=False)
class Code:
    source: str  # whose KERNELS are the functions that the walk and the solver call
    constants: Floats  # a value for each row of the frame that the model uses
    data: tuple[Expression, ...]  # the columns of the table of data
    individual_data: tuple[int, ...]  # those of them that `individual` reads


class Emitter:
    """Collects what each function must compute, then writes the source."""

    def __init__(self, frame: Frame, stages: Stages) -> None:
        self._frame, self._stages, self._next_row = frame, stages, frame.first_free_row
        self._constants: dict[int, float] = {}
        self._data: dict[Expression, int] = {}
        self._individual_data: set[int] = set()
        self._handed_on: dict[Expression, int] = {}
        self._lines: dict[str, list[str]] = {stage: [] for stage in COMPILED_STAGES}
        self._stores: dict[str, list[str]] = defaultdict(list)
        self._names: dict[str, dict[Expression, str]] = defaultdict(dict)
        self._times: set[Expression] = set()

    def keep(self, row: int, value: Expression) -> None:
        """Make a row of the frame hold a value that is constant between records."""
        if value.operation == "constant":
            self._constants[row] = value.value
        else:
            stage = self._stages.of(value) or Stage.INDIVIDUAL
            self.write(Stage.INDIVIDUAL if stage == Stage.DATA else stage, f"frame[{row}]", value)

    def write(self, function: str, target: str, value: Expression) -> None:
        name = self._name(function, value)
        self._stores[function].append(f"{target} = {self._narrowed(name, value)}")

    def define(self, function: str, values: Sequence[Expression]) -> None:
        """A function of the solver's, which writes these values to its `rows`."""
        if values or function in _PARTS_OF_THE_STEP:
            self._lines[function] = []
        for row, value in enumerate(values):
            self.write(function, f"rows[{row}]", value)

    def doubt(self, hazard: Hazard) -> None:
        """Have the screen leave the lanes that are near it to the precise walk."""
        stage = self._stages.of(hazard.node) or Stage.OBSERVATION
        stage = Stage.SUBJECT if stage == Stage.SETUP else stage  # where faults are cleared
        gap, margin = (self._name(stage, x) for x in (hazard.gap, hazard.margin))
        line = f"doubt_within(frame, {gap}, {margin})"
        if line not in self._stores[stage]:
            self._stores[stage].append(line)

    def finish(self, shape: tuple[int, bool, bool]) -> Code:
        """`shape` is the leading fields of `runge_kutta.Equations`."""
        functions = []
        for name, lines in self._lines.items():
            body = "\n    ".join([*lines, *self._stores[name]] or ["pass"])
            functions.append(f"def {name}(frame, inputs, rows):\n    {body}\n")
        called = [str(name) for name in self._lines if name not in _PARTS_OF_THE_STEP]
        if "paces" in self._lines:
            functions.append(_EXPLICIT_STEP.format(shape))
            called.append("explicit_step")
        functions.append(f"KERNELS = {{x.__name__: traced(x) for x in ({', '.join(called)})}}\n")
        constants = np.zeros(self._next_row)
        constants[list(self._constants)] = list(self._constants.values())
        return Code(
            "\n\n".join(functions),
            constants,
            tuple(self._data),
            tuple(sorted(self._individual_data)),
        )

    def _name(self, function: str, root: Expression) -> str:
        """Emit whatever `function` still lacks to have this value in a variable."""
        names, lines = self._names[function], self._lines[function]

        def is_computed_here(node: Expression) -> bool:
            return bool(node.operands) and self._stages.of(node) in (function, None)

        for node in in_order([root], stop_at=lambda x: x in names or not is_computed_here(x)):
            if node in names:
                continue
            if self._is_time(node):
                self._times.add(node)
            if not is_computed_here(node):
                code = self._fetch(function, node)
            elif node.operation == "named":
                names[node] = names[node.operands[0]]
                continue
            else:
                operands = [self._operand(function, node, x) for x in node.operands]
                if node.operation == "choose" and self._is_one_number(function, node.operands[0]):
                    code = _operation(
                        "pick", [f"inputs[{self._data[node.operands[0]]}]", *operands[1:]]
                    )
                else:
                    code = _operation(node.operation, operands)
            names[node] = f"x{len(lines)}"
            lines.append(f"{names[node]} = {code}")
        return names[root]

    def _is_time(self, node: Expression) -> bool:
        if node.operation not in KEEPING_TIMES or node.varies & Varies.STATE:
            return node.operation in ("time", "dose_time")
        is_time = [x in self._times for x in node.operands]
        return any(is_time) and not (node.operation == "divide" and is_time[1])

    def _narrowed(self, name: str, node: Expression) -> str:
        return f"narrow({name})" if node in self._times else name

    def _operand(self, function: str, node: Expression, operand: Expression) -> str:
        name = self._names[function][operand]
        compares_times = node.operation in _COMPARING and not self._times.isdisjoint(node.operands)
        if not (node in self._times or compares_times):
            return self._narrowed(name, operand)
        if operand.operation == "constant":
            return f"wide({operand.value!r})"
        is_data = self._is_one_number(function, operand)
        return f"wide(inputs[{self._data[operand]}])" if is_data else name

    def _is_one_number(self, function: str, node: Expression) -> bool:
        return function in COMPILED_STAGES and self._stages.of(node) == Stage.DATA

    def _fetch(self, function: str, node: Expression) -> str:
        stage = self._stages.of(node)
        if not node.varies and not node.operands:
            return f"splat({node.value if node.operation == 'constant' else math.nan!r})"
        if stage == Stage.DATA and function in COMPILED_STAGES:
            column = self._data.setdefault(node, len(self._data))
            if function == Stage.INDIVIDUAL:
                self._individual_data.add(column)
            return f"splat(inputs[{column}])"
        # `individual` overwrites a carried value's row, so others get a copy of the old value.
        is_overwritten = node.operation == "carried" and function != Stage.INDIVIDUAL
        if stage != Stage.DATA and not node.operands and not is_overwritten:
            return self._frame.code_for(function, node)
        if node not in self._handed_on:
            self._handed_on[node], self._next_row = self._next_row, self._next_row + 1
            self.keep(self._handed_on[node], node)
        return f"frame[{self._handed_on[node]}]"


def _operation(operation: str, operands: list[str]) -> str:
    if operation in _INFIX:
        return f" {_INFIX[operation]} ".join(operands)
    return f"-{operands[0]}" if operation == "negate" else f"{operation}({', '.join(operands)})"
