"""Each sample's status and limits."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from bqlsim.arrays import Flags, Floats
from bqlsim.errors import InputError
from bqlsim.study.events import Events
from bqlsim.study.roles import Roles
from bqlsim.study.table import Table

EVALUABLE = ("quantified", "below", "above", "planned")


@dataclass(frozen=True)
class Results:
    """What each record says of its assay result."""

    value: Floats
    marked_below: Flags
    marked_above: Flags
    is_sample: Flags


def read_marks(table: Table, roles: Roles, where: Flags) -> Floats:
    """1 below the limit, -1 above it, 0 between, NaN unmarked."""
    flag = table.numbers(roles["flag"], where)
    unknown = where & ~np.isnan(flag) & ~np.isin(flag, (-1, 0, 1))
    table.refuse(unknown, roles["flag"], "a flag is 1 (below), 0, or -1 (above).")
    return flag


def read_results(table: Table, roles: Roles, events: Events) -> Results:
    may_be_sample = np.isin(events.evid, (0, 2))
    flag = np.where(may_be_sample, read_marks(table, roles, may_be_sample), np.nan)
    marked = np.abs(flag) == 1
    value = np.where(may_be_sample, table.numbers(roles["dv"], may_be_sample & ~marked), np.nan)
    return Results(value, flag == 1, flag == -1, (events.evid == 0) | marked)


def classify(
    table: Table, roles: Roles, events: Events, results: Results, lloq: float | None
) -> pl.DataFrame:
    """One row per sample: row, status, value, limit and upper_limit."""
    value, is_sample = results.value, results.is_sample
    lower = table.numbers(roles["lloq"], is_sample)
    upper = table.numbers(roles["uloq"], is_sample)
    if lloq is not None:
        problem = f"this differs from lloq={lloq:g}. Give only one of them."
        table.refuse(is_sample & ~np.isnan(lower) & (lower != lloq), roles["lloq"], problem)
        lower = np.full(len(table), lloq)
    elif roles["lloq"] is None:
        raise InputError(f"{table.source} gives no limit. Add an LLOQ column, or pass lloq=.")

    marked = results.marked_below | results.marked_above
    has_value, hidden = ~np.isnan(value), events.hidden | (events.evid == 2)
    measured = has_value & ~marked & ~(value < lower) & ~(hidden & (value == 0))
    shown = np.bincount(events.subject, measured & ~hidden)
    left_out = (np.bincount(events.subject, measured) > 0) & (shown == 0)
    is_planned = not (marked | is_sample & has_value).any()
    status = np.select(
        [
            np.full(len(table), is_planned),
            left_out[events.subject] & hidden,
            results.marked_below,
            results.marked_above,
            ~has_value | hidden & (value == 0),
            hidden,
            value < lower,
            value > upper,
        ],
        ["planned", "excluded", "below", "above", "missing", "excluded", "below", "above"],
        "quantified",
    )
    no_limit = is_sample & np.isin(status, EVALUABLE) & np.isnan(lower)
    table.refuse(no_limit, roles["lloq"], "this sample has no limit. Fill it in, or pass lloq=.")
    columns = {"status": status, "value": value, "limit": lower, "upper_limit": upper}
    return pl.DataFrame({"row": np.arange(len(table)), **columns}, nan_to_null=True).filter(
        is_sample
    )
