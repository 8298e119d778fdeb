"""Reading large studies, and checking another tool's simulations beside vpc."""

import subprocess

import numpy as np
import polars as pl
import pytest

import bqlsim
import peers
from measuring import WORKLOADS, copies, peak_megabytes, seconds, workload

EDGES = [0, 0.35, 0.75, 1.5, 3, 5, 7, 10, 14, 20, 30, 42, 60]
VPC = """
suppressMessages({{library(vpc); library(data.table)}})
obs <- as.data.frame(fread("{0}/obs.csv")); sim <- as.data.frame(fread("{0}/sim.csv"))
cat(system.time(vpc_cens(sim, obs, lloq = 0.1, bins = c({1}), vpcdb = TRUE))[["elapsed"]])
"""


def test_time_and_memory_up_to_a_million_records(report, tmp_path):
    model, study, options = workload("oral1")
    figures = []
    for times in (38, 383):
        copies(study.records, times).write_csv(path := tmp_path / "study.csv", null_value=".")
        taken = seconds(
            lambda path=path: bqlsim.check(
                model, bqlsim.load_study(path), **options, replicates=16
            ),
            rounds=1,
        )
        figures.append(
            (taken, peak_megabytes("check", WORKLOADS / "oral1.toml", path, "--replicates", 16))
        )
    report("a million records: seconds to read and prepare", figures[1][0])
    report("a million records: peak MB", figures[1][1])
    report("ten times the records: times the time", figures[1][0] / figures[0][0], at_most=12)
    report("ten times the records: times the memory", figures[1][1] / figures[0][1], at_most=10)


def write_tables(folder, replicates):
    model, study, _ = workload("oral1")
    observed = (
        copies(study.records, 2)
        .filter(pl.col("ID") <= 250)
        .with_columns(MDV="EVID", DV=pl.col("DV").fill_null(0.01))
    )
    study = bqlsim.load_study(observed.drop("BLQ", "LLOQ"), lloq=0.1)
    values = pl.DataFrame(bqlsim.simulate(model, study, replicates=replicates, seed=1).read_all())
    samples = observed.filter(EVID=0).select("ID", "TIME", "DV", "MDV")
    samples.write_csv(folder / "obs.csv")
    table = samples[np.tile(np.arange(samples.height), replicates)]
    table.with_columns(DV=values["y"].round_sig_figs(5)).write_csv(folder / "sim.csv")
    study.records.write_csv(folder / "study.csv")
    return study


def test_three_thousand_samples_by_a_thousand_replicates(report, tmp_path):
    study = write_tables(tmp_path, 1000)
    ours = seconds(
        lambda: bqlsim.check_simulated(study, tmp_path / "sim.csv", bins=EDGES).summary()
    )
    report("3,000 samples x 1,000 replicates from CSV: seconds", ours)
    if not peers.is_installed("vpc"):
        pytest.skip("needs vpc")
    (tmp_path / "vpc.R").write_text(VPC.format(tmp_path.as_posix(), ", ".join(map(str, EDGES))))
    printed = subprocess.run([*peers.RSCRIPT, tmp_path / "vpc.R"], capture_output=True, check=True)
    report(
        "the same: times vpc_cens (its reading not timed)",
        float(printed.stdout.split()[-1]) / ours,
        at_least=10,
    )


def test_memory_does_not_grow_with_a_tables_replicates(report, tmp_path):
    peaks = []
    for replicates in (1000, 4000):
        write_tables(tmp_path, replicates)
        peaks.append(
            peak_megabytes(
                "check-simulated", tmp_path / "study.csv", tmp_path / "sim.csv", "--lloq", 0.1
            )
        )
    report(
        "a table of 4,000 replicates over one of 1,000: peak memory",
        peaks[1] / peaks[0],
        at_most=1.2,
    )
