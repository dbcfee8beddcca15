"""How the CPU kernels are compiled and spread over threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba

from jcpb_yolo.runtime import CPU_THREADS

# Everything but "reassoc", which would undo subtracting centres first and so blur far-off boxes.
_FAST_MATH = {"nnan", "ninf", "nsz", "arcp", "contract"}
_WORK_PER_THREAD = 200_000  # pairs; below this, starting a thread costs more than it saves

inlined = numba.njit(inline="always", error_model="numpy", fastmath=_FAST_MATH)


def kernel(function: Callable[..., object]) -> Any:
    options = {"nogil": True, "error_model": "numpy", "fastmath": _FAST_MATH}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the install nor the home folder can be written, so each process compiles
        return numba.njit(**options)(function)


def over_rows(work: Callable[[slice], None], rows: int, pairs: int) -> None:
    """Run `work` on slices of `rows`, on several threads if there are enough `pairs`.

    Plain threads, because numba's own pool is unsafe under fork or when two threads call it at once.
    """
    threads = min(CPU_THREADS, numba.config.NUMBA_NUM_THREADS, pairs // _WORK_PER_THREAD, rows)
    if threads < 2:
        work(slice(0, rows))
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, [slice(rows * i // threads, rows * (i + 1) // threads) for i in range(threads)]))
