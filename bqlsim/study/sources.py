"""Reads a study from a file or from another library's table."""

import os
from pathlib import Path
from typing import Any

import polars as pl

from bqlsim.errors import InputError
from bqlsim.files import decode, read_bytes
from bqlsim.study.delimited import read_delimited
from bqlsim.study.table import Table, typed

MOST_BYTES, MOST_RECORDS = 2_000_000_000, 10_000_000


def read_table(source: Any) -> Table:
    if isinstance(source, str | os.PathLike):
        table = read_delimited(decode(read_bytes(Path(source), MOST_BYTES), source), str(source))
    else:
        table = Table(_in_memory(source), "the study table")
    if not 0 < len(table) <= MOST_RECORDS:
        raise InputError(
            f"{table.source} has {len(table):,} records; a study has from 1 to {MOST_RECORDS:,}."
        )
    return Table(typed(table.frame), table.source, table.lines)


def _in_memory(source: Any) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy().collect()
    if hasattr(source, "select_dtypes"):  # pandas, whose object columns may mix text and numbers
        source = source.astype(dict.fromkeys(source.select_dtypes(object, "string"), "string"))
    try:
        return pl.DataFrame(source)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(f"Give a path, or a Polars, pandas or Arrow table: {error}") from error
