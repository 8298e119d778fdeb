"""How kernels are compiled, and where the machine code is kept."""

import hashlib
import logging
import os
import sys
import tempfile
import threading
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import event
from numba.core.codegen import get_host_cpu_features
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath: it makes `NaN < limit` true, which would count a failure as BQL. Kernels never
# allocate, so reference counting (NRT) is off as well.
_OPTIONS = {"error_model": "numpy", "_nrt": False}
_INTERNAL = {**_OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_lock = threading.RLock()


class _Announcer(event.Listener):  # type: ignore[misc]
    """Logs, once, that there will be a wait. Loading from the cache runs no compiler pass."""

    done = False

    def on_start(self, _: object) -> None:
        if not self.done:
            self.done = True
            logging.getLogger("bqlsim").info("Compiling; later runs will start at once.")

    def on_end(self, _: object) -> None:
        pass


_announcer = _Announcer()


def inline(function: Function) -> Function:
    """Compile a small helper into each of its callers."""
    return cast(Function, register_jitable(forceinline=True, **_INTERNAL)(function))


def kernel(function: Function) -> Function:
    """Compile a helper that only other kernels call."""
    return cast(Function, register_jitable(**_INTERNAL)(function))


def entry_point(function: Callable[..., Any], signature: Any) -> Any:
    """Compile, or load from the cache, a kernel that Python calls without the GIL."""
    with _cache_folder_set() as cached:
        options = {**_OPTIONS, "nogil": True, "no_cfunc_wrapper": True}
        return numba.njit(signature, cache=cached, **options)(function)


@cache
def callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile, or load from the cache, a kernel that others call through its `address`."""
    with _cache_folder_set() as cached:
        stored = cached and Path(function.__code__.co_filename).exists()
        return numba.cfunc(signature, cache=stored, **_OPTIONS)(function)


def load_generated(source: str) -> types.ModuleType:
    """Turn generated source into a module whose functions `callback` can cache."""
    name = "bqlsim_model_" + hashlib.sha256(source.encode()).hexdigest()[:24]
    with _lock:
        if name not in sys.modules:
            module = types.ModuleType(name)
            exec(compile(source, _store_source(name, source), "exec"), module.__dict__)
            sys.modules[name] = module  # Numba finds a cached function's globals by this name
        return sys.modules[name]


def _store_source(name: str, source: str) -> str:
    folder = cache_folder()
    if folder is None:
        return f"<{name}>"
    path = folder / f"{name}.py"
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False, encoding="utf-8") as draft:
            draft.write(source)
        os.replace(draft.name, path)
    return str(path)


@cache
def cache_folder() -> Path | None:
    """The folder for compiled code, or None where it cannot be written.

    Numba notices no change to a callee in another file, so the name hashes all kernel sources.
    It hashes the processor too. Each cache file then has one possible content and is renamed
    into place, so concurrent starts need no lock.
    """
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(path.read_bytes())
    target = (numba.config.CPU_NAME, numba.config.CPU_FEATURES, get_host_cpu_features())
    digest.update(repr((numba.__version__, sys.version, target)).encode())
    root = os.environ.get("BQLSIM_CACHE_DIR") or platformdirs.user_cache_dir("bqlsim")
    folder = Path(root).absolute() / digest.hexdigest()[:16]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"room")
    except OSError:
        return None
    return folder


@contextmanager
def _cache_folder_set() -> Iterator[bool]:
    """Numba's cache folder is a process-wide setting, so it is ours only while we compile."""
    with _lock:
        folder, previous = cache_folder(), numba.config.CACHE_DIR
        numba.config.CACHE_DIR = str(folder or previous)
        try:
            with event.install_listener("numba:run_pass", _announcer):
                yield folder is not None
        finally:
            numba.config.CACHE_DIR = previous
