"""Reads NONMEM's output files: .ext, .cov, .phi and tables."""

import re
from pathlib import Path

import polars as pl

from bqlsim.errors import InputError
from bqlsim.files import read_text

_NAME = re.compile(r"(?:[^\s,;(]|\([^)]*\))+")


def _section(lines: pl.Series, path: Path) -> pl.DataFrame | None:
    """A header and its rows. Repeats of the header are dropped; only NAME stays text."""
    lines = lines.str.strip_chars()
    lines = lines.filter((lines != "") & ~lines.str.starts_with("TABLE NO"))
    if lines.is_empty() or not lines[0][0].isalpha():
        return None
    names, rows = _NAME.findall(lines[0]), lines.filter(lines != lines[0])
    cells = rows.str.extract_all(_NAME.pattern)
    if (cells.list.len() != len(names)).any():
        raise InputError(f"{path} has rows that do not match its header. Is it cut short?")
    columns = {}
    for index, name in enumerate(names):
        text = cells.list.get(index)
        # Fortran drops the E from an exponent of three digits.
        numbers = text.str.replace(r"(\d)([-+]\d{3})$", "${1}E${2}").cast(pl.Float64, strict=False)
        columns[name.upper()] = text if name == "NAME" else numbers
    return pl.DataFrame(columns)


def read_table_file(path: Path) -> pl.DataFrame | None:
    """A $TABLE file, or None where it has no header."""
    return _section(pl.Series(read_text(path).split("\n")), path)


def read_last_step(path: Path) -> pl.DataFrame | None:
    """What the first problem's last estimation step wrote to an .ext, .cov or .phi file."""
    steps = re.split(r"(?m)^(?=TABLE NO)", read_text(path))
    own = [step for step in steps if not re.match(r".*Problem=(?!1\b)", step) and step.strip()]
    return _section(pl.Series(own[-1].split("\n")), path) if own else None
