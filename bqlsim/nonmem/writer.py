"""Writes translated code as the text of a model file."""

import ast
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bqlsim.model.effects import EffectBlock
from bqlsim.nonmem import statements as tools
from bqlsim.nonmem.statements import UNSUPPORTED, Code
from bqlsim.nonmem.translation import Translation

_TABLES = {"subject": "between_subject", "occasion": "between_occasion", "residual": "residual"}


def model_text(
    run: Translation,
    code: Code,
    carried: Sequence[str],
    parameters: Mapping[str, float],
    blocks: Sequence[EffectBlock],
    columns: set[str],
    settings: Mapping[str, Any],
    bounds: Mapping[str, tuple[float, float]] | None = None,
) -> str:
    """Refuses whatever the code still reads that has no meaning here."""
    read = tools.read(code.statements)
    for node in tools.nodes(code.statements):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == UNSUPPORTED:
            raise run.error(
                node.lineno, f"{ast.literal_eval(node.args[0])} is not supported, or not defined."
            )
    known = {*run.declared.kinds, *parameters, *columns, *tools.written(code.statements), "t"}
    for name, line in sorted(read.items(), key=lambda item: item[1]):
        if name not in known:
            raise run.error(
                line, f"{name} is neither a data item nor set by the code, or is not supported."
            )

    system = run.system
    off = (
        [system.compartments[n - 1] for n in (*system.initially_off, len(system.compartments))]
        if system
        else []
    )
    settings = {
        **settings,
        "covariates": "backward",
        "initially_off": [x for x in off if _is_fed(code, x)],
    }
    lines = [
        f"{key} = {_toml(value)}" for key, value in settings.items() if value not in (None, [])
    ]
    for key, statements in code.blocks.items():
        lines += [f'\n{key} = """', *map(ast.unparse, statements), '"""'] if statements else []
    lines += ["\n[parameters]", *(f"{name} = {value!r}" for name, value in parameters.items())]
    lines += ["\n[carry_over]", *(f"{name} = 0" for name in carried)] if carried else []
    lines += (
        ["\n[bounds]", *(f"{name} = {list(x)}" for name, x in bounds.items())] if bounds else []
    )
    for block in blocks:
        lines += [f"\n[[{_TABLES[block.level]}]]", f"names = {_toml(list(block.names))}"]
        lines += [f"column = {_toml(block.column)}"] if block.column else []
        key, values = (
            ("covariance", block.covariance)
            if block.correlated
            else ("variance", np.diag(block.covariance))
        )
        lines.append(
            f'same_as = "{block.same_as}"' if block.same_as else f"{key} = {values.tolist()}"
        )
    return "\n".join(lines) + "\n"


def _is_fed(code: Code, compartment: str) -> bool:
    """A compartment that only doses fill is the same whether it starts on or off."""
    statements, live = tools.needed(code.dynamics, {f"d_dt[{compartment}]"})
    amounts = {name[5:-1] for name in tools.written(code.dynamics) if name.startswith("d_dt[")}
    return bool(statements) and live & amounts != {compartment}


def _toml(value: Any) -> str:
    if isinstance(value, list) and sum(map(len, value)) > 80:
        return "[\n" + "".join(f"    {_toml(item)},\n" for item in value) + "]"
    return json.dumps(value, ensure_ascii=False)
