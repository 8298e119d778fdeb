"""What a check found, in plain words."""

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from bqlsim.errors import listing
from bqlsim.provenance import BIASED, FAILED
from bqlsim.stats.groups import BIN

if TYPE_CHECKING:
    from bqlsim.result import Result

_MOST_DRIVERS, _MOST_SUSPECTS = 6, 4
_ALMOST_NEVER = 1e-3


def group_name(row: dict[str, Any], by: list[str], axis: str | None) -> str:
    parts = [f"{name} = {row[name]}" for name in by if name in row]
    parts += [f"{axis} {row['bin_start']:g} to {row['bin_end']:g}"] if axis else []
    return ", ".join(parts) or "overall"


def drivers(result: "Result") -> pl.DataFrame:
    """The groups and margins that are most extreme, if the check rejects the model."""
    test, groups, found = result.global_test, result.groups, []
    if result.rejected and groups.observed is not None and test.observed is not None:
        ranks, expected = test.ranks(groups.observed), test.reference.mean()
        places = [(margin, int(row)) for margin, rows in test.margins for row in rows]
        for at in np.flatnonzero(ranks < max(test.critical_rank, ranks.min() + 1)):
            margin, row = places[at]
            axis = result.provenance.axis.replace("Time", "time") if margin.binned else None
            name = group_name(margin.keys.row(row, named=True), groups.by, axis)
            found.append(
                (name, test.reference.sizes[at], test.observed[at], expected[at], ranks[at])
            )
    schema = {
        "group": pl.String,
        "n": pl.Int64,
        "observed": pl.Int64,
        "expected": pl.Float64,
        "rank": pl.Int64,
    }
    frame = pl.DataFrame(found, schema=schema, orient="row").with_columns(
        excess=pl.col("observed") - pl.col("expected")
    )
    return frame.sort("rank", -pl.col("excess").abs())


def surprising(samples: pl.DataFrame, replicates: int) -> pl.Series:
    """Whether each sample has a status that the model almost never gives it."""
    probability = pl.col("probability")
    own = (
        pl.when(pl.col("status") == "below")
        .then(probability)
        .when(pl.col("status") != "planned")
        .then(1 - probability)
    )
    return samples.select((own * replicates + 0.5) / (replicates + 1) < _ALMOST_NEVER).to_series()


def headline(result: "Result") -> str:
    p_value, interval = result.p_value, result.p_value_interval
    if p_value is None or interval is None:
        return "No verdict: the study has no results to compare."
    shown = f"global p = {p_value:.2g}; Monte Carlo interval {interval[0]:.2g} to {interval[1]:.2g}"
    level = f"{result.global_test.alpha * 100:g}% level"
    if result.provenance.is_conditional:
        outcome = "differ from" if result.rejected else "are in line with"
        return f"Conditionally, BQL rates {outcome} the subjects' own fits (uncalibrated {shown})."
    if interval[0] <= result.global_test.alpha < interval[1]:
        leaning = "rejected" if result.rejected else "not rejected"
        return (
            f"Undecided: the model is {leaning} at the {level}, but more replicates could change "
            f"that ({shown})."
        )
    if result.rejected:
        return (
            f"The model is rejected at the {level}: it does not reproduce the BQL rates ({shown})."
        )
    return (
        f"The model is not rejected at the {level}: the BQL rates are consistent with it ({shown})."
    )


def explain(result: "Result") -> list[str]:
    """The headline, then whatever lies behind it."""
    lines = [
        headline(result),
        *(note for note in result.notes if note.startswith((BIASED, FAILED))),
    ]
    if result.p_value is None:
        return lines
    for row in result.drivers().head(_MOST_DRIVERS).iter_rows(named=True):
        direction = "more" if row["excess"] > 0 else "fewer"
        lines.append(
            f"{row['group']}: {row['observed']}/{row['n']} BQL, {abs(row['excess']):.1f} "
            f"{direction} than the {row['expected']:.1f} expected."
        )
    samples = result.samples()
    if (rare := samples.filter("surprising")).height:
        places = (
            f"ID {i} at {time:g} ({status})"
            for i, time, status in rare.select("id", "time", "status").rows()
        )
        lines.append(
            f"The model almost never gives {rare.height:,} samples their status: "
            f"{listing(places, 5)}."
        )
    if result.rejected and (subject := _sole_cause(result, samples)) is not None:
        lines.append(
            f"The rejection rests on one subject, ID {subject}: with typical results there, it "
            "would not stand."
        )
    return lines + _runs(result)


def _sole_cause(result: "Result", samples: pl.DataFrame) -> object:
    """The subject, if any, whose likeliest statuses in place of the real ones undo a rejection."""
    test, observed = result.global_test, result.groups.observed
    is_below, probability = pl.col("status") == "below", pl.col("probability")
    changes = (
        samples.drop_nulls("group")
        .with_columns(change=(probability > 0.5).cast(pl.Int64) - is_below)
        .filter(pl.col("change") != 0)
    )
    surprise = -(pl.min_horizontal(probability, 1 - probability) + 0.5 / result.replicates).log()
    suspects = changes.group_by("subject").agg(
        pl.first("id"), "group", "change", surprise=(surprise - 1).sum()
    )
    suspects = suspects.sort("surprise", "subject", descending=True).head(_MOST_SUSPECTS)
    if observed is None or suspects.is_empty():
        return None
    studies = [
        observed + np.bincount(groups, change, len(observed)).astype(np.int64)
        for groups, change in suspects.select("group", "change").rows()
    ]
    p_values = test.p_values(studies)
    return suspects["id"][int(p_values.argmax())] if p_values.max() > test.alpha else None


def _runs(result: "Result") -> list[str]:
    by, runs = result.groups.by, []

    def side(row: dict[str, Any]) -> tuple[Any, ...]:
        return (
            *(row[name] for name in by),
            row["outside"] and ("more" if row["excess"] > 0 else "fewer"),
        )

    for (*_, direction), members in itertools.groupby(result.summary().iter_rows(named=True), side):
        if direction and len(rows := list(members)) > 1:
            span = rows[0] | {BIN[1]: rows[-1][BIN[1]]}
            name = group_name(span, by, result.provenance.axis.replace("Time", "time"))
            runs.append(
                f"{name}: {len(rows)} adjacent bins all have {direction} BQL results than their "
                "range."
            )
    return runs[:_MOST_DRIVERS] + [f"There are {len(runs) - _MOST_DRIVERS} more such runs."] * (
        len(runs) > _MOST_DRIVERS
    )
