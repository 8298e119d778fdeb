"""The user's filter on samples."""

from typing import Any

import numpy as np
import polars as pl

from bqlsim.arrays import Flags
from bqlsim.errors import InputError
from bqlsim.study.roles import Roles
from bqlsim.study.table import Table


def excluded_records(table: Table, roles: Roles, exclude: Any) -> Flags:
    """`exclude` is a Polars expression, or a condition in SQL such as "TIME > 48"."""
    if exclude is None:
        return np.zeros(len(table), dtype=bool)
    try:
        condition = pl.sql_expr(exclude) if isinstance(exclude, str) else exclude
        if not isinstance(condition, pl.Expr):
            raise InputError('exclude must be a Polars expression, or text such as "TIME > 48".')
        read = {name: table.require(name, "to exclude by") for name in condition.meta.root_names()}
        if outcomes := {roles["dv"], roles["flag"]} & set(read.values()):
            raise InputError(
                f"exclude reads {outcomes.pop()}. Choosing samples by their observed results would "
                "bias the check: choose them by ID, time or a covariate."
            )
        frame = table.frame.with_columns(
            table.frame[column].alias(name) for name, column in read.items()
        )
        chosen = frame.with_columns(condition.alias("\0"))["\0"]
    except pl.exceptions.PolarsError as error:
        raise InputError(f"Cannot apply exclude={exclude}: {str(error).splitlines()[0]}") from error
    if chosen.dtype != pl.Boolean:
        raise InputError(f"exclude={exclude} must be a condition, true or false for each record.")
    return chosen.fill_null(False).to_numpy()
