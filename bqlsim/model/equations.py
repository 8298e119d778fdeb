"""Turns a model's equations into expressions. Their text is parsed and never executed."""

import ast
import inspect
import itertools
import textwrap
import warnings
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import reduce

from bqlsim.errors import InputError, suggestion
from bqlsim.model.expression import (
    NAN,
    ONE,
    ZERO,
    Expression,
    Varies,
    apply,
    choose,
    constant,
    leaf,
    named,
)
from bqlsim.model.functions import COMPARISONS, FUNCTIONS, OPERATORS

MOST_NESTING = 250

# What `individual` can set per compartment, and the value where it does not.
MODIFIERS = {"lag": ZERO, "bioavailability": ONE, "rate": NAN, "duration": NAN, "initial": ZERO}

_DOSE_FUNCTIONS = ("tad", "last_dose")
_TARGETS = {"individual": tuple(MODIFIERS), "dynamics": ("d_dt",), "observation": ()}
_OUT_OF_REACH = {
    "individual": Varies.STATE | Varies.RESIDUAL,
    "dynamics": Varies.RESIDUAL,
    "observation": Varies(0),
}

Variables = dict[str | tuple[str, str], Expression]  # a name, or a pair such as ("lag", "depot")


@dataclass(frozen=True)
class Block:
    """The equations under one key of a model file."""

    key: str
    text: str
    source: str
    first_line: int

    def place(self, line: int | None) -> str:
        return f"{self.source}, line {self.first_line + (line or 1) - 1} ({self.key})"

    def statements(self) -> list[ast.stmt]:
        too_deep = f"equations may nest {MOST_NESTING} levels deep. Split them into steps."
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(textwrap.dedent(self.text))
        except SyntaxError as error:
            shown = (error.text or "").strip()[:120]
            raise InputError(f"{self.place(error.lineno)}: {error.msg}: {shown}") from None
        except (RecursionError, MemoryError):
            raise InputError(f"{self.place(1)}: {too_deep}") from None
        level: list[ast.AST] = [tree]
        for _ in range(MOST_NESTING):
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        if level:
            raise InputError(f"{self.place(getattr(level[0], 'lineno', 1))}: {too_deep}")
        return tree.body


def compartments_in(dynamics: Block) -> list[str]:
    """Compartments are numbered in the order of their `d_dt` lines."""
    targets = [
        (node.lineno, node.col_offset, node.slice.id)
        for statement in dynamics.statements()
        for node in ast.walk(statement)
        if isinstance(node, ast.Subscript)
        and isinstance(node.ctx, ast.Store)
        and isinstance(node.slice, ast.Name)
    ]
    return list(dict.fromkeys(name for *_, name in sorted(targets)))


@dataclass
class Translator:
    """Follows the blocks in order, keeping each variable's value so far as an expression."""

    variables: Variables
    compartments: list[str]
    variance_terms: Collection[str]
    column_places: dict[str, str] = field(default_factory=dict)  # where each is first read
    _block: Block = field(init=False)

    def run(self, block: Block) -> None:
        self._block = block
        self._run(block.statements())

    def _error(self, node: ast.AST, message: str) -> InputError:
        return InputError(f"{self._block.place(getattr(node, 'lineno', None))}: {message}")

    def _not_allowed(self, node: ast.AST) -> InputError:
        shown = ast.unparse(node).splitlines()[0][:80]
        return self._error(
            node,
            f"`{shown}` is not allowed. Equations consist of assignments, arithmetic, "
            "comparisons, if/elif/else and mathematical functions.",
        )

    def _run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            match statement:
                case ast.Assign(targets=[target], value=value):
                    self._assign(target, self._value(value))
                case ast.AugAssign(target=target, op=operator, value=value):
                    combined = ast.copy_location(ast.BinOp(target, operator, value), statement)
                    self._assign(target, self._value(combined))
                case ast.If(test=test, body=chosen, orelse=other):
                    self._branch(self._value(test), chosen, other)
                case ast.Pass():
                    pass
                case _:
                    raise self._not_allowed(statement)

    def _branch(self, test: Expression, chosen: list[ast.stmt], other: list[ast.stmt]) -> None:
        before, outcomes = self.variables, []
        for statements in (chosen, other):
            self.variables = dict(before)
            self._run(statements)
            outcomes.append(self.variables)
        self.variables = {}
        for key in outcomes[0] | outcomes[1]:
            a, b = (outcome.get(key) or self._unassigned(key) for outcome in outcomes)
            self.variables[key] = a if a is b else self._labelled(key, choose(test, a, b))

    def _unassigned(self, key: str | tuple[str, str]) -> Expression:
        if isinstance(key, tuple):
            return MODIFIERS.get(key[0]) or leaf("unset", f"{key[0]}[{key[1]}]")
        return leaf("column" if key in self.column_places else "unset", key)

    def _labelled(self, key: str | tuple[str, str], value: Expression) -> Expression:
        if self._block.key != "individual":
            return value
        return named(key if isinstance(key, str) else f"{key[0]}[{key[1]}]", value)

    def _assign(self, target: ast.expr, value: Expression) -> None:
        key = self._key(target)
        present = self.variables.get(key)
        is_effect = present and present.operation.endswith("_effect") and present.value == key
        if key == "t" or key in self.compartments or is_effect:
            raise self._error(
                target,
                f"{key!r} is time, a compartment or a random effect, and cannot be assigned. "
                "Use another name.",
            )
        self.variables[key] = self._labelled(key, value)

    def _key(self, target: ast.expr) -> str | tuple[str, str]:
        match target:
            case ast.Name(id=name):
                return name
            case ast.Subscript(value=ast.Name(id=kind), slice=ast.Name(id=compartment)):
                allowed = _TARGETS[self._block.key]
                if kind not in allowed:
                    hint = suggestion(kind, allowed)
                    raise self._error(target, f"{kind}[...] cannot be set here. {hint}")
                if compartment not in self.compartments:
                    hint = suggestion(compartment, self.compartments)
                    raise self._error(target, f"{compartment!r} is no compartment. {hint}")
                return kind, compartment
        raise self._not_allowed(target)

    def _value(self, node: ast.expr) -> Expression:
        match node:
            case ast.Constant(value=int(number) | float(number)):
                if abs(number) > 1e308:
                    raise self._error(node, "a number is too large.")
                return constant(number)
            case ast.Name():
                return self._name(node)
            case ast.Subscript() if (key := self._target_read(node)) is not None:
                return self.variables[key]
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self._value(operand)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self._value(operand)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return choose(self._value(operand), 0, 1)
            case ast.BinOp(op=ast.BitXor()):
                raise self._error(node, "write a power as `**`, not `^`.")
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in OPERATORS:
                a, b = self._value(left), self._value(right)
                if isinstance(operator, ast.Div) and isinstance(right, ast.Name):
                    b = _as_volume(a, b)
                return OPERATORS[type(operator)](a, b)
            case ast.BoolOp(op=operator, values=operands):
                combine = _both if isinstance(operator, ast.And) else _either
                return reduce(combine, map(self._value, operands))
            case ast.Compare(left=first, ops=operators, comparators=others):
                pairs = zip(operators, itertools.pairwise([first, *others]), strict=True)
                return reduce(_both, (self._compare(node, op, *pair) for op, pair in pairs))
            case ast.IfExp(test=test, body=chosen, orelse=other):
                return choose(self._value(test), self._value(chosen), self._value(other))
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return self._call(node, name, arguments)
        raise self._not_allowed(node)

    def _target_read(self, node: ast.Subscript) -> tuple[str, str] | None:
        if isinstance(node.value, ast.Name) and isinstance(node.slice, ast.Name):
            key = (node.value.id, node.slice.id)
            return key if key in self.variables else None
        return None

    def _name(self, node: ast.Name) -> Expression:
        if node.id == "t":
            return leaf("record_time" if self._block.key == "individual" else "time")
        value = self.variables.get(node.id)
        if value is None:
            self.column_places.setdefault(node.id, self._block.place(node.lineno))
            return leaf("column", node.id)
        if value.varies & _OUT_OF_REACH[self._block.key]:
            kind = "a residual effect" if value.varies & Varies.RESIDUAL else "a compartment"
            raise self._error(node, f"{node.id!r} is {kind}, which cannot be used here.")
        return value

    def _compare(
        self, node: ast.expr, operator: ast.cmpop, left: ast.expr, right: ast.expr
    ) -> Expression:
        match operator, left, right:
            case ast.In() | ast.NotIn(), _, ast.Tuple(elts=options) | ast.List(elts=options):
                tests = [self._compare(node, ast.Eq(), left, option) for option in options]
                same = reduce(_either, tests, ZERO)
            case ast.Eq() | ast.NotEq(), ast.Constant(value=str()), ast.Name():
                return self._compare(node, operator, right, left)
            case ast.Eq() | ast.NotEq(), ast.Name() as name, ast.Constant(value=str(text)):
                if self._name(name).operation != "column":
                    raise self._error(node, "text can be compared with a study column only.")
                same = leaf("has_text", (name.id, text))
            case _ if type(operator) in COMPARISONS:
                return COMPARISONS[type(operator)](self._value(left), self._value(right))
            case _:
                raise self._not_allowed(node)
        return same if isinstance(operator, ast.In | ast.Eq) else ONE - same

    def _call(self, node: ast.expr, name: str, arguments: list[ast.expr]) -> Expression:
        if name in _DOSE_FUNCTIONS:
            return self._about_last_dose(node, name, arguments)
        if name in ("var", "cov"):
            term = ast.unparse(node).replace(" ", "")
            if term not in self.variance_terms:
                raise self._error(node, f"no {term}. {suggestion(term, self.variance_terms)}")
            return leaf("parameter", term)
        if name not in FUNCTIONS:
            hint = suggestion(name, [*FUNCTIONS, *_DOSE_FUNCTIONS])
            raise self._error(node, f"unknown function {name!r}. {hint}")
        try:
            inspect.signature(FUNCTIONS[name]).bind(*arguments)
        except TypeError:
            raise self._error(node, f"{name} cannot take {len(arguments)} arguments.") from None
        return FUNCTIONS[name](*map(self._value, arguments))

    def _about_last_dose(self, node: ast.expr, name: str, arguments: list[ast.expr]) -> Expression:
        if self._block.key == "individual":
            raise self._error(node, f"use {name}() in `dynamics` or `observation`, not here.")
        compartment = ", ".join(map(ast.unparse, arguments)) or None
        if compartment and compartment not in self.compartments:
            raise self._error(node, f"{name}() takes a compartment's name, or nothing for any.")
        if name == "tad":
            return leaf("time") - leaf("dose_time", compartment)
        return leaf("dose_amount", compartment)


def _both(first: Expression, second: Expression) -> Expression:
    return choose(first, choose(second, 1, 0), 0)


def _either(first: Expression, second: Expression) -> Expression:
    return choose(first, 1, choose(second, 1, 0))


def _as_volume(numerator: Expression, divisor: Expression) -> Expression:
    """A parameter that divides a compartment's amount is a volume, and must be positive."""
    factors = numerator.operands if numerator.operation == "multiply" else (numerator,)
    is_amount = any(factor.operation == "amount" for factor in factors)
    is_parameter = not divisor.varies & (Varies.STATE | Varies.TIME)
    return apply("positive", divisor) if is_amount and is_parameter else divisor
