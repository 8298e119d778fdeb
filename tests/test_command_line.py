"""The commands, run as a user runs them."""

import os
import signal
import subprocess
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import bqlsim
from support import PLAIN, WORKLOADS, command, samples, workload

ORAL1 = [WORKLOADS / "oral1.toml", WORKLOADS / "oral1.csv"]


def test_demo(tmp_path):
    run = command("demo", "--out", tmp_path)
    assert run.returncode == 0, run.stderr
    assert "OUTSIDE" in run.stdout
    assert (tmp_path / "check.png").read_bytes().startswith(b"\x89PNG")


def test_check_writes_what_python_computes(tmp_path):
    options = ["--bins", "0,1,4,12,60", "--by", "DOSE", "--replicates", 300, "--seed", 4]
    run = command("check", *ORAL1, *options, "--out", tmp_path)
    assert run.returncode == 0, run.stderr
    model, study, _ = workload("oral1")
    result = bqlsim.check(model, study, bins=[0, 1, 4, 12, 60], by="DOSE", replicates=300, seed=4)
    assert_frame_equal(pl.read_csv(tmp_path / "summary.csv"), result.summary(), check_dtypes=False)


def test_exit_statuses(tmp_path):
    (tmp_path / "m.toml").write_text(PLAIN.replace("MEAN + sd * eps", "log(eps)"))
    samples(DV=[1.0], LLOQ=0.5).write_csv(tmp_path / "s.csv")
    for study, status in (("s.csv", 1), ("absent.csv", 2)):
        run = command("check", tmp_path / "m.toml", tmp_path / study)
        assert (run.returncode, run.stdout) == (status, "")
        assert "Traceback" not in run.stderr


@pytest.mark.skipif(os.name == "nt", reason="sends SIGINT")
def test_progress_shows_and_ctrl_c_stops_a_long_run():
    line = [sys.executable, "-m", "bqlsim", "check", *ORAL1, "--replicates", "20000000"]
    with subprocess.Popen(
        line,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        shown = b""
        while b"replicates/s" not in shown and process.poll() is None:
            shown += process.stderr.read(1)
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130


def test_concurrent_cold_starts_share_a_cache_and_none_is_needed(tmp_path):
    (tmp_path / "file").touch()  # no folder can be made under it, even by root
    folders = [tmp_path / "cache", tmp_path / "cache", tmp_path / "file" / "cache"]
    environments = [os.environ | {"BQLSIM_CACHE_DIR": str(folder)} for folder in folders]
    line = [sys.executable, "-m", "bqlsim", "demo", "--replicates", "100"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    started = [subprocess.Popen(line, env=environment, **pipes) for environment in environments]
    outputs = [process.communicate() for process in started]
    warm = command(*line[3:], env=environments[0])
    assert [process.returncode for process in started] == [0, 0, 0]
    assert {stdout for stdout, _ in outputs} == {warm.stdout}
    assert "Compiling" in outputs[2][1]
    assert "Compiling" not in warm.stderr
