"""A result as one self-contained HTML page, and as a notebook cell."""

import base64
import io
from functools import cache
from typing import TYPE_CHECKING, Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from bqlsim.output.text import MOST_ROWS, account, caption, further_tables, rates_table

if TYPE_CHECKING:
    from bqlsim.result import Result

_MOST_ROWS = 5000


@cache
def _templates() -> Environment:
    loader = PackageLoader("bqlsim.output")
    return Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def png_of(result: "Result", **options: Any) -> bytes:
    result.plot(**options).savefig(image := io.BytesIO(), format="png", dpi=170)
    return image.getvalue()


def _in_detail(summary: pl.DataFrame) -> pl.DataFrame:
    def percent(low: float | None, high: float | None) -> str:
        return "" if low is None or high is None else f"{low:.1%} to {high:.1%}"

    def number(value: float | None) -> str:
        return "" if value is None else f"{value:.2g}"

    rows = list(summary.head(_MOST_ROWS).iter_rows(named=True))
    table = rates_table(summary.head(_MOST_ROWS))
    details = {
        "simultaneous band": [percent(row["band_lower"], row["band_upper"]) for row in rows],
        "P(as few)": [number(row["p_at_most"]) for row in rows],
        "P(as many)": [number(row["p_at_least"]) for row in rows],
        "variance / binomial": [number(row["variance_ratio"]) for row in rows],
    }
    return table.drop("verdict").hstack(pl.DataFrame(details)).hstack([table["verdict"]])


def _common(result: "Result") -> dict[str, Any]:
    headline, *reasons = result.verdict.split("\n")
    notes = [note for note in result.notes if note not in reasons]
    return {
        "result": result,
        "headline": headline,
        "reasons": reasons,
        "notes": notes,
        "caption": caption(result),
        "account": account(result.provenance.totals),
    }


def notebook_html(result: "Result") -> str:
    table = rates_table(result.summary().head(MOST_ROWS))
    return _templates().get_template("notebook.html").render(table=table, **_common(result))


def report_html(result: "Result", figure: bytes) -> str:
    """`figure` is the main figure, as PNG."""
    groups, samples = result.groups, result.samples()
    summaries = {"Overall": result.summary([], binned=False)}
    summaries |= {
        f"By {name}": result.summary(name, binned=False)
        for name in groups.by
        if name not in groups.analytes
    }
    summaries[f"By {result.provenance.axis.replace('Time', 'time')}"] = result.summary([])
    if set(groups.by) - set(groups.analytes):
        summaries["Every group"] = result.summary()
    rare = samples.filter("surprising").select(
        "row",
        "id",
        "time",
        "status",
        "value",
        "limit",
        pl.col("probability").round(5).alias("probability of BQL"),
    )
    return (
        _templates()
        .get_template("report.html")
        .render(
            figure=base64.b64encode(figure).decode(),
            tables={title: _in_detail(summary) for title, summary in summaries.items()}
            | further_tables(result, _MOST_ROWS),
            most_rows=_MOST_ROWS,
            reasons_table=samples.group_by("status", "reason")
            .len("samples")
            .sort("status", "reason"),
            left_out=samples.filter(pl.col("group").is_null())
            .select("row", "id", "time", "status", "reason")
            .head(_MOST_ROWS),
            rare=rare.head(_MOST_ROWS),
            **_common(result),
        )
    )
