"""Keeps machine code between runs. Whatever is wrong with the cache costs only a compilation."""

import hashlib
import os
import pickle
import re
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import caching
from numba.core.codegen import get_host_cpu_features

from bqlsim_kernels.sources import sources_digest

_MOST_VERSIONS, _MOST_IDLE_SECONDS = 8, 30 * 24 * 3600
_VERSION = re.compile(r"[0-9a-f]{16}")
_OUR_FILE = re.compile(r".*\.nb[ci](\.tmp\.\w+)?|bqlsim_model_\w+\.py")
_CHECKSUM_BYTES = 32


@cache
def cache_folder() -> Path:
    """The folder for this version of the kernels. It need not exist, or be writable.

    Numba notices no change to a callee in another file, so the name hashes all kernel sources.
    It hashes the processor too. Each cache file then has one possible content and is renamed
    into place, so concurrent starts need no lock.
    """
    target = (numba.config.CPU_NAME, numba.config.CPU_FEATURES, get_host_cpu_features())
    version = repr((sources_digest(), numba.__version__, sys.version, target))
    root = os.environ.get("BQLSIM_CACHE_DIR") or platformdirs.user_cache_dir("bqlsim")
    folder = Path(root).absolute() / hashlib.sha256(version.encode()).hexdigest()[:16]
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        os.utime(folder)
        prune(folder)
    return folder


def prune(current: Path) -> None:
    """Remove the versions that have lain idle. Others may belong to another environment."""
    others = [x for x in current.parent.iterdir() if _VERSION.fullmatch(x.name) and x != current]
    last_used = {x: x.stat().st_mtime for x in others if x.is_dir() and not x.is_symlink()}
    for rank, folder in enumerate(sorted(last_used, key=last_used.__getitem__, reverse=True), 1):
        if rank >= _MOST_VERSIONS or time.time() - last_used[folder] > _MOST_IDLE_SECONDS:
            for inner, _, names in os.walk(folder, topdown=False):
                with suppress(OSError):  # a folder that holds anything else stays
                    for name in filter(_OUR_FILE.fullmatch, names):
                        Path(inner, name).unlink()
                    os.rmdir(inner)


class _CheckedFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """Damaged machine code would crash, or compute something else, so it has a checksum."""

    def _load_index(self) -> Any:
        try:
            return super()._load_index()
        except Exception:  # a damaged pickle can raise anything
            return {}

    def _load_data(self, name: str) -> Any:
        content = Path(self._data_path(name)).read_bytes()
        payload, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
        return pickle.loads(payload) if checksum == _checksum(name, payload) else None

    def _save_data(self, name: str, data: Any) -> None:
        payload = self._dump(data)
        with self._open_for_write(self._data_path(name)) as file:
            file.write(payload + _checksum(name, payload))


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


class FunctionCache(caching.NullCache):  # type: ignore[misc]
    """For a function with one signature in each variant, whose module and name say what it is."""

    def __init__(self, function: Any, variant: str) -> None:
        name = f"{function.__module__.rpartition('.')[2]}.{function.__qualname__}.{variant}"
        self._files = _CheckedFiles(str(cache_folder()), name, source_stamp=None)

    def exists(self) -> bool:
        return os.path.exists(self._files._index_path)

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        payload = self._files.load(str(signature))
        return payload and numba.core.compiler.CompileResult._rebuild(context, *payload)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not compiled.library.has_dynamic_globals:
            with suppress(OSError):  # it may be read-only or full
                cache_folder().mkdir(parents=True, exist_ok=True)
                self._files.save(str(signature), compiled._reduce())
