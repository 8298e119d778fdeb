"""Where a model's inputs lie in the kernels' frame."""

from collections.abc import Mapping, Sequence

from bqlsim.engine.staging import COMPILED_STAGES
from bqlsim.model.expression import Expression
from bqlsim_kernels import layout

_INPUT_VECTORS = ("amount", "slope", "tolerance")  # as the adaptive solver passes them


class Frame:
    def __init__(
        self,
        compartments: Sequence[str],
        states: int,
        parameters: Sequence[str],
        carried: Sequence[str],
        further_sizes: Mapping[str, int],
    ) -> None:
        """`compartments` are in the engine's order: first the `states` that it solves."""
        self.compartments, self._states = list(compartments), states
        self._parameters = {name: column for column, name in enumerate(parameters)}
        self._carried = list(carried)
        sizes = {
            **dict.fromkeys(layout.COMPARTMENT_BLOCKS, len(compartments) + 1),
            "dose_time": layout.ROWS_PER_TIME * (len(compartments) + 1),
            "parameters": len(parameters),
            "carried": len(carried),
            "replicates": 1,
            **further_sizes,
        }
        self.first_rows, self.first_free_row = stacked(sizes, layout.AMOUNTS)

    def row_of(self, node: Expression) -> int:
        """The row of a leaf that the kernels supply."""
        rows = self.first_rows
        match node.operation:
            case "parameter":
                return rows["parameters"] + self._parameters[node.value]
            case "amount":
                return layout.AMOUNTS + self._place_of(node.value)
            case "dose_time" | "dose_amount" | "scale":
                return rows[node.operation] + self._place_of(node.value)
            case "carried":
                return rows["carried"] + self._carried.index(node.value)
            case "time":
                return layout.STAGE_TIME
            case "latest_y":
                return layout.Y
            case "margin":
                return layout.MARGIN
            case "root_slack":
                return layout.ROOT_SLACK
            case "inflow":
                return int(rows["inflow"] + node.value)
        return int(rows[node.operation + "s"] + node.value)

    def code_for(self, function: str, node: Expression) -> str:
        """How a generated function reads such a leaf."""
        if node.operation in ("residual_normal", "right_side"):
            return f"rows[{node.value}]"
        if node.operation == "input":
            return f"inputs[{node.value}]"
        if node.operation == "time":
            return f"times(frame)[{layout.STAGE_TIME}]"
        if node.operation == "dose_time":
            return f"times(frame + {self.first_rows['dose_time']})[{self._place_of(node.value)}]"
        if node.operation in _INPUT_VECTORS and function not in COMPILED_STAGES:
            first = _INPUT_VECTORS.index(node.operation) * self._states
            return f"inputs[{first + self._place_of(node.value)}]"
        return f"frame[{self.row_of(node)}]"

    def _place_of(self, compartment: str | None) -> int:
        return [*self.compartments, None].index(compartment)


def stacked(sizes: Mapping[str, int], row: int) -> tuple[dict[str, int], int]:
    """Each block's first row, from `row` on, and the row after the last block."""
    first_rows = {}
    for name, size in sizes.items():
        first_rows[name], row = row, row + size
    return first_rows, row
