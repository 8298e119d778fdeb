"""The parameter vectors that the kernels take: fixed effects, then Cholesky factors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bqlsim.arrays import Floats
from bqlsim.engine.randomness import factor_name
from bqlsim.errors import InputError, suggestion
from bqlsim.model.effects import EffectBlock, are_valid, cholesky
from bqlsim.model.expression import leaves
from bqlsim.model.model import Model


class ParameterSpace:
    """Builds tables with one parameter vector per row, from the model's values and changes."""

    def __init__(self, model: Model) -> None:
        self.model = model
        # A variance term is a parameter too where the equations read it.
        read = {node.value for node in leaves(model.expressions, "parameter")}
        fixed = {
            n: value for n, value in model.values.items() if n in model.parameters or n in read
        }
        self.names = list(fixed)
        self._terms: dict[str, tuple[int, int, int]] = {}  # block, row and column
        self._factor_columns: list[slice] = []
        factors = []
        for number, block in enumerate(model.blocks):
            for row, column in block.entries:
                self._terms[block.term(row, column)] = (number, row, column)
                self._terms[block.term(column, row)] = (number, row, column)
            first = len(self.names)
            self.names += [factor_name(block, *entry) for entry in block.entries]
            self._factor_columns.append(slice(first, len(self.names)))
            factors.append(_factors(block, block.covariance[None]))
        self._column_of = {name: i for i, name in enumerate(fixed)}
        self.default = np.hstack([np.array([list(fixed.values())]), *factors])

    def table(self, changes: Mapping[str, Any] | None) -> Floats:
        """`changes` maps names to numbers, or to arrays of one length."""
        if not changes:
            return self.default
        values = {name.replace(" ", ""): _numbers(name, given) for name, given in changes.items()}
        table = np.repeat(self.default, max(map(len, values.values())), axis=0)
        covariances: dict[int, Floats] = {}
        for name, value in values.items():
            if name in self.model.parameters:
                table[:, self._column_of[name]] = value
            elif name in self._terms:
                number, row, column = self._terms[name]
                if number not in covariances:
                    original = self.model.blocks[number].covariance
                    covariances[number] = np.repeat(original[None], len(table), axis=0)
                covariances[number][:, row, column] = covariances[number][:, column, row] = value
            else:
                hint = suggestion(name, [*self._column_of, *self._terms])
                raise InputError(f"{name!r} is no parameter of {self.model.source}. {hint}")
        for number, stack in covariances.items():
            table[:, self._factor_columns[number]] = _factors(self.model.blocks[number], stack)
        for name, index in self._column_of.items():
            if name in self._terms and self._terms[name][0] in covariances:
                number, row, column = self._terms[name]
                table[:, index] = covariances[number][:, row, column]
        return table

    def without_variability(self, table: Floats) -> Floats:
        typical = table.copy()
        typical[:, len(self._column_of) :] = 0
        return typical


def _numbers(name: str, given: Any) -> Floats:
    try:
        values = np.array(given, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError):
        values = np.array([np.nan])
    if not np.isfinite(values).all():
        raise InputError(f"Parameter {name!r} must be a finite number in every row.")
    return values


def _factors(block: EffectBlock, covariances: Floats) -> Floats:
    if not (valid := are_valid(covariances)).all():
        raise InputError(
            f"The covariance of {', '.join(block.names)} is not positive semi-definite with the "
            f"values given (row {np.argmin(valid)}, counting from 0)."
        )
    rows, columns = zip(*block.entries, strict=True)
    return cholesky(covariances)[:, rows, columns]
