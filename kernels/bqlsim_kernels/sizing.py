"""A Numba type for machines with a given number of states, and their scratch at a given row.

A solver compiled for it reads `machine.states` and `machine.scratch` as constants. LLVM then knows
which rows overlap, and keeps values in registers.
"""

from typing import Any

import numba
from numba import types
from numba.extending import lower_getattr, models, register_model

from bqlsim_kernels.layout import MACHINE
from bqlsim_kernels.memory import ROWS, SOLVER_SIGNATURE

_MOST_STATES = 6  # larger systems gain too little to be worth a compilation each


class _SizedMachine(types.Record):  # type: ignore[misc]
    def __init__(self, states: int, scratch: int) -> None:
        plain, self.states, self.scratch = numba.from_dtype(MACHINE), states, scratch
        fields = [(name, {"type": x.type, "offset": x.offset}) for name, x in plain.fields.items()]
        super().__init__(fields, plain.size, plain.aligned)
        self.name = f"machine_{states}_{scratch}"

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return self.name, ()


register_model(_SizedMachine)(models.RecordModel)


@lower_getattr(_SizedMachine, "states")  # type: ignore[untyped-decorator]
def _states(context: Any, builder: Any, machine: _SizedMachine, value: Any) -> Any:
    return context.get_constant(types.int64, machine.states)


@lower_getattr(_SizedMachine, "scratch")  # type: ignore[untyped-decorator]
def _scratch(context: Any, builder: Any, machine: _SizedMachine, value: Any) -> Any:
    return context.get_constant(types.int64, machine.scratch)


def solver_signature(states: int, scratch: int) -> Any:
    if states > _MOST_STATES:
        return SOLVER_SIGNATURE
    return types.void(ROWS, _SizedMachine(states, scratch))
