"""Splits a CSV file into cells of text, keeping each record's line number."""

import csv
from collections import Counter

import polars as pl

from bqlsim.errors import InputError
from bqlsim.study.table import Table


def read_delimited(text: str, source: str) -> Table:
    lines = pl.DataFrame({"text": text.split("\n")}).with_row_index("line", offset=1)
    lines = lines.filter(pl.col("text").str.strip_chars() != "")
    if lines.is_empty():
        raise InputError(f"{source} is empty.")
    names = [name.strip() for name in next(csv.reader([lines["text"][0]]))]
    for name, uses in Counter(names).items():
        if uses > 1:
            raise InputError(f"{source} has {uses} columns named {name!r}. Rename all but one.")
    body = lines[1:]
    widths = body["text"].str.replace_all('"[^"]*"', "").str.count_matches(",") + 1
    places = Table(body, source, body["line"].cast(pl.Int64).to_numpy())
    problem = f"the header has {len(names)} cells and this record does not."
    places.refuse((widths != len(names)).to_numpy(), None, problem)
    content, schema = "\n".join(body["text"]).encode(), dict.fromkeys(names, pl.String)
    frame = pl.read_csv(content, has_header=False, schema=schema, raise_if_empty=False)
    return Table(frame, source, places.lines)
