"""A model bound to a study: a walker, and the means to explain its failures."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from bqlsim.arrays import Floats
from bqlsim.engine.binding import Binding
from bqlsim.engine.design import Observations, build_design
from bqlsim.engine.failures import explain_failure
from bqlsim.engine.program import program_for
from bqlsim.engine.walker import LaneFailure, Numerics, Walker

Value = TypeVar("Value")


class Deferred(Generic[Value]):
    """Stays pickled until it is used. Polars is not safe after a fork, and counts need none."""

    def __init__(self, value: Value | bytes) -> None:
        self._value = value

    def get(self) -> Value:
        if isinstance(self._value, bytes):
            self._value = pickle.loads(self._value)
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        return Deferred, (
            self._value if isinstance(self._value, bytes) else pickle.dumps(self._value),
        )


class Engine:
    def __init__(
        self, binding: Binding, observed: Observations, numerics: Numerics, likelihood: bool = False
    ) -> None:
        """With `likelihood`, the value at each observed record is its result's log-likelihood."""
        program = program_for(binding.model, binding.switched, numerics.solver, likelihood)
        self.walker = Walker(
            program, build_design(program, binding, observed), observed.rows, numerics
        )
        self._binding = Deferred(binding)

    @property
    def binding(self) -> Binding:
        return self._binding.get()

    @contextmanager
    def explaining(self) -> Iterator[Walker]:
        """Turns a failure of the walker, here or in a worker, into an error for the user."""
        try:
            yield self.walker
        except LaneFailure as failure:
            raise explain_failure(self.walker.program, self.binding, *failure.args) from None

    def typical_values(self) -> Floats:
        with self.explaining() as walker:
            return walker.typical_values()
