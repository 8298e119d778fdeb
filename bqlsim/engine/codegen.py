"""Generates a model's kernels from its expressions.

Each value is computed in the outermost stage that has what it needs, and handed on through a
row of the frame. No name or text from the model file appears in the generated source.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable

from bqlsim.model.expression import Expression, Varies, in_order

DATA, SETUP, SUBJECT, INDIVIDUAL, OBSERVATION = (
    "data",  # once per record, by NumPy, before any simulation
    "setup",  # once per tile
    "subject",  # once per subject
    "individual",  # whenever a covariate that it reads, or an occasion, changes
    "observation",  # once per sample
)
STAGES = (SETUP, SUBJECT, INDIVIDUAL, OBSERVATION)

_INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_MOVING = Varies.STATE | Varies.TIME | Varies.RESIDUAL | Varies.DOSE
_HEADER = """import math
from bqlsim_kernels.elementary import *
from bqlsim_kernels.simd import absolute, floor, splat, sqrt
"""


class Generator:
    """Collects what each function must compute, then writes the source."""

    def __init__(
        self,
        first_free_row: int,
        locate: Callable[[str, Expression], str],
        read_by_individual: Iterable[Expression],
    ) -> None:
        """`locate` gives the code by which a function reads a leaf, other than a column."""
        self.next_row = first_free_row
        self.constants: dict[int, float] = {}
        self.data: dict[Expression, int] = {}  # each one's column in the table of data
        self.individual_data: set[int] = set()
        self._locate = locate
        self._individual_leaves = set(in_order(read_by_individual))
        self._stages: dict[Expression, str | None] = {}
        self._handed_on: dict[Expression, int] = {}
        self._lines: dict[str, list[str]] = {stage: [] for stage in STAGES}
        self._stores: dict[str, list[str]] = defaultdict(list)
        self._names: dict[str, dict[Expression, str]] = defaultdict(dict)

    def keep(self, row: int, value: Expression) -> None:
        """Make a row of the frame hold a value that is constant between records."""
        if value.operation == "constant":
            self.constants[row] = value.value
        else:
            stage = self._stage(value)
            self.write(INDIVIDUAL if stage in (DATA, None) else str(stage), f"frame[{row}]", value)

    def write(self, function: str, target: str, value: Expression) -> None:
        self._stores[function].append(f"{target} = {self._name(function, value)}")

    @property
    def functions(self) -> list[str]:
        return list(self._lines)

    def source(self) -> str:
        functions = []
        for name, lines in self._lines.items():
            body = "\n    ".join([*lines, *self._stores[name]] or ["pass"])
            functions.append(f"def {name}(frame, inputs, rows):\n    {body}\n")
        return "\n\n".join([_HEADER, *functions])

    def _stage(self, root: Expression) -> str | None:
        """None where a value must be computed by whichever function needs it."""
        for node in in_order([root], stop_at=self._stages.__contains__):
            if node not in self._stages:
                self._stages[node] = self._own_stage(node)
        return self._stages[root]

    def _own_stage(self, node: Expression) -> str | None:
        if node.varies & _MOVING:
            return None
        if node.varies == Varies.DATA:
            if node.operands and all(self._suits_individual(x) for x in node.operands):
                self._individual_leaves.add(node)
            return DATA
        if node.varies & (Varies.DATA | Varies.OCCASION | Varies.HISTORY):
            return INDIVIDUAL if all(map(self._suits_individual, node.operands)) else None
        return SUBJECT if node.varies & Varies.SUBJECT else SETUP

    def _suits_individual(self, node: Expression) -> bool:
        """A column that only the observation reads must not make `individual` run again."""
        stage = self._stages[node]
        return node in self._individual_leaves if stage == DATA else stage is not None

    def _name(self, function: str, root: Expression) -> str:
        """Emit whatever `function` still lacks to have this value in a variable."""
        self._stage(root)
        names, lines = self._names[function], self._lines.setdefault(function, [])

        def is_computed_here(node: Expression) -> bool:
            return bool(node.operands) and self._stages[node] in (function, None)

        for node in in_order([root], stop_at=lambda x: x in names or not is_computed_here(x)):
            if node in names:
                continue
            if not is_computed_here(node):
                code = self._fetch(function, node)
            elif node.operation == "named":
                names[node] = names[node.operands[0]]
                continue
            elif node.operation == "choose" and self._is_one_number(function, node.operands[0]):
                test, chosen, other = node.operands
                code = f"pick(inputs[{self.data[test]}], {names[chosen]}, {names[other]})"
            else:
                code = _operation(node.operation, [names[operand] for operand in node.operands])
            names[node] = f"x{len(lines)}"
            lines.append(f"{names[node]} = {code}")
        return names[root]

    def _is_one_number(self, function: str, node: Expression) -> bool:
        return function in STAGES and self._stages[node] == DATA

    def _fetch(self, function: str, node: Expression) -> str:
        stage = self._stages[node]
        if not node.varies and not node.operands:
            return f"splat({_literal(node.value if node.operation == 'constant' else math.nan)})"
        if stage == DATA and function in STAGES:
            column = self.data.setdefault(node, len(self.data))
            if function == INDIVIDUAL:
                self.individual_data.add(column)
            return f"splat(inputs[{column}])"
        # `individual` overwrites a carried value's row, so others get a copy of the old value.
        is_overwritten = node.operation == "carried" and function != INDIVIDUAL
        if stage != DATA and not node.operands and not is_overwritten:
            return self._locate(function, node)
        if node not in self._handed_on:
            self._handed_on[node], self.next_row = self.next_row, self.next_row + 1
            self.keep(self._handed_on[node], node)
        return f"frame[{self._handed_on[node]}]"


def _literal(value: float) -> str:
    return repr(value).replace("inf", "math.inf").replace("nan", "math.nan")


def _operation(operation: str, operands: list[str]) -> str:
    if operation in _INFIX:
        return f" {_INFIX[operation]} ".join(operands)
    return f"-{operands[0]}" if operation == "negate" else f"{operation}({', '.join(operands)})"
