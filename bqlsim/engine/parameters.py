"""The parameter vectors that the kernels take: fixed effects, then Cholesky factors."""

import re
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
        self._column_of = {name: i for i, name in enumerate(fixed)}
        self.names = list(fixed)
        self._terms: dict[
            str, tuple[int, int, int]
        ] = {}  # the block that it is drawn in, row, column
        self._factor_columns: list[tuple[int, slice]] = []
        leaders = {block.names[0]: number for number, block in enumerate(model.blocks)}
        for block in model.blocks:
            number, first = leaders[block.same_as or block.names[0]], len(self.names)
            for row, column in block.entries:
                self._terms[block.term(row, column)] = self._terms[block.term(column, row)] = (
                    number,
                    row,
                    column,
                )
            self.names += [factor_name(block, *entry) for entry in block.entries]
            self._factor_columns.append((number, slice(first, len(self.names))))
        factors = [_factors(block, block.covariance[None]) for block in model.blocks]
        self.default = np.hstack([np.array([list(fixed.values())]), *factors])

    def canonical(self, given: str) -> str:
        """The model's own name for a parameter, which may also go by NONMEM's."""
        name = str(given).replace(" ", "")
        if name in self.model.parameters:
            return name
        name = re.sub(r"^THETA\(?(\d+)\)?$", r"theta\1", name)
        if match := re.fullmatch(r"(OMEGA|SIGMA)\((\d+),(\d+)\)", name):
            a, b = (f"{'eta' if match[1] == 'OMEGA' else 'eps'}{n}" for n in match.groups()[1:])
            name = f"var({a})" if a == b else f"cov({a},{b})"
        if name in self._terms:
            number, row, column = self._terms[name]
            return self.model.blocks[number].term(row, column)
        if name not in self.model.parameters:
            hint = suggestion(name, self.model.values)
            raise InputError(f"{given!r} is no parameter of {self.model.source}. {hint}")
        return name

    def covariances(self, values: Mapping[str, Floats]) -> dict[int, Floats]:
        """For each block that these values, under canonical names, change: a matrix per row."""
        stacks: dict[int, Floats] = {}
        for name in (name for name in values if name in self._terms):
            number, row, column = self._terms[name]
            if number not in stacks:
                stacks[number] = np.repeat(
                    self.model.blocks[number].covariance[None],
                    max(map(len, values.values())),
                    axis=0,
                )
            stacks[number][:, row, column] = stacks[number][:, column, row] = values[name]
        return stacks

    def table(self, changes: Mapping[str, Any] | None) -> Floats:
        """`changes` maps names to numbers, or to arrays of one length."""
        if not changes:
            return self.default
        values: dict[str, Floats] = {}
        for given, cells in changes.items():
            name, numbers = self.canonical(given), _numbers(given, cells)
            if name in values and not np.allclose(values[name], numbers):
                raise InputError(f"{given!r} is another name for {name}, but has other values.")
            values[name] = numbers
        table = np.repeat(self.default, max(map(len, values.values())), axis=0)
        for name in values.keys() & self.model.parameters:
            table[:, self._column_of[name]] = values[name]
        if stacks := self.covariances(values):
            factors = {
                number: _factors(self.model.blocks[number], x) for number, x in stacks.items()
            }
            for number, columns in self._factor_columns:
                table[:, columns] = factors.get(number, table[:, columns])
            for name in self._column_of.keys() & self._terms:
                number, row, column = self._terms[name]
                if number in stacks:
                    table[:, self._column_of[name]] = stacks[number][:, row, column]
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
    if not len(values) or values.ndim > 1 or not np.isfinite(values).all():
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
