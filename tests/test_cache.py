"""Whatever is wrong with the compile cache costs a compilation, and nothing else."""

import ctypes
import errno
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest

from bqlsim_kernels import caching, compilation, memory
from bqlsim_kernels.layout import WIDTH

SOURCE = "def fill(frame, inputs, rows):\n    frame[0, 0] = 42.0\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(caching, "cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache"


def was_cached():
    """Builds and calls a kernel, as a new process would."""
    function = compilation.load_generated(SOURCE, {}).fill
    compiled = compilation.Kernel(function, memory.stage_arguments)._as_c()
    frame = np.zeros(WIDTH)
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(compiled.address)(frame.ctypes.data, 0, 0)
    assert frame[0] == 42
    return bool(compiled.cache_hits)


# Prints which of two kernels came from the cache, and so from the second process.
TWO_KERNELS = """
import pathlib, sys
from bqlsim_kernels import confirming, counting
from bqlsim_kernels.compilation import Kernel
from bqlsim_kernels.second_compiler import compile_on_two_cores
sys.executable = sys.argv[1]
sys.path.append(pathlib.Path.home())
kernels = [
    Kernel(counting.count, counting.count_arguments, is_entry_point=True),
    Kernel(confirming.correct, confirming.correct_arguments, is_entry_point=True),
]
compile_on_two_cores(kernels)
print([len(x.compiled().stats.cache_hits) for x in kernels])
"""


@pytest.mark.parametrize(("python", "hits"), [(sys.executable, [0, 1]), ("no-such-file", [0, 0])])
def test_a_second_process_shares_the_compiling_if_it_can_start(tmp_path, monkeypatch, python, hits):
    monkeypatch.setenv("BQLSIM_CACHE_DIR", str(tmp_path))
    printed = subprocess.check_output([sys.executable, "-c", TWO_KERNELS, python], text=True)
    assert printed.strip() == str(hits)


def flipped(content):
    number = np.float64(42).tobytes()
    return content.replace(number, np.float64(43).tobytes()) if number in content else content[::-1]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[: len(x) // 2], flipped])
def test_a_damaged_file_is_compiled_again(folder, suffix, damage):
    assert [was_cached(), was_cached()] == [False, True]
    (path,) = folder.glob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert [was_cached(), was_cached()] == [False, True]


def test_a_deleted_cache_is_made_again(folder):
    was_cached()
    shutil.rmtree(folder)
    assert [was_cached(), was_cached()] == [False, True]


def test_a_full_disk_only_stops_the_caching(folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert [was_cached(), was_cached()] == [False, False]
    assert not list(folder.iterdir())


def test_idle_versions_are_pruned_and_nothing_else(tmp_path):
    def version(name, days, *files):
        (tmp_path / name / "inner").mkdir(parents=True)
        for file in ("inner/walk.1.nbc", "walk.nbi", *files):
            (tmp_path / name / file).touch()
        os.utime(tmp_path / name, (time.time() - days * 86_400,) * 2)

    version("a" * 16, 31)
    version("b" * 16, 31, "thesis.txt")
    version("projects", 99)
    for days in range(10):
        version(str(days) * 16, days)
    caching.prune(tmp_path / ("0" * 16))
    left = sorted(path.name for path in tmp_path.iterdir())
    assert left == [*(str(days) * 16 for days in range(8)), "b" * 16, "projects"]
    assert [path.name for path in (tmp_path / ("b" * 16)).iterdir()] == ["thesis.txt"]
    assert (tmp_path / "projects/walk.nbi").exists()
