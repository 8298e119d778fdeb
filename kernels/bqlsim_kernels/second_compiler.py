"""A second process that fills the cache while the first compiles. Numba uses one core in each.

It takes the same kernels in the opposite order, until the two meet. Nothing depends on it: whatever
it fails to cache, the first process compiles itself.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

from bqlsim_kernels.compilation import Kernel


def compile_on_two_cores(kernels: Sequence[Kernel]) -> None:
    """Does nothing unless there is work to share."""
    missing = (x for x in dict.fromkeys(kernels) if not x.is_loaded)
    shared = [x for x in missing if x.is_importable and not x.is_cached]
    if len(shared) < 2:
        return
    with suppress(OSError), _started(shared[:0:-1]) as second:
        try:
            for kernel in kernels:
                if kernel in shared[1:] and all(x.is_cached for x in shared if x != kernel):
                    second.wait()  # it is at work on this last one
                kernel.compiled()
        finally:
            second.kill()


def _started(kernels: Sequence[Kernel]) -> subprocess.Popen[bytes]:
    # Not by multiprocessing, which would run the user's script again.
    return subprocess.Popen(
        [str(sys.executable), "-P", "-m", __name__, pickle.dumps(kernels).hex()],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def _end_with_the_first() -> None:
    os.read(sys.stdin.fileno(), 1)  # which returns once the first process has gone
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_first, daemon=True).start()
    for kernel in pickle.loads(bytes.fromhex(sys.argv[1])):
        if not kernel.is_cached:
            kernel.compiled()
