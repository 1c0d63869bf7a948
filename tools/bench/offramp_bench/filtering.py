"""The part "filter": a pushed `where` beside NumPy, on the same rows and the same core."""

import os
import time
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import BenchError
from .codecs import run
from .machine import Machine
from .report import Findings, Row, Target, progress

WHERE = "vx*vx + vy*vy > 4"
NAMES = ["x", "y", "z", "vx", "vy", "vz", "weight"]


def time_numpy(machine: Machine, arrays: dict[str, NDArray[Any]]) -> tuple[float, float]:
    """The seconds to find the rows, and to find and copy them. Rows are taken by their numbers,
    which is faster than by a mask."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {machine.spare_cpu})
    vx, vy = arrays["vx"], arrays["vy"]
    began_s = time.perf_counter()
    rows = np.flatnonzero(vx * vx + vy * vy > 4)
    found_s = time.perf_counter()
    kept = [array.take(rows) for array in arrays.values()]
    ended_s = time.perf_counter()
    del kept
    os.sched_setaffinity(0, allowed)
    return found_s - began_s, ended_s - began_s


def measure(machine: Machine, rounds: int, quick: bool) -> Findings:
    rows = 20_000 if quick else 2_000_000
    figures: list[Row] = []
    targets = []
    for dtype in "float64", "float32":
        progress(f"filter: {dtype}")
        random = np.random.default_rng(0)
        arrays = {name: random.normal(0, 1.115, rows).astype(dtype) for name in NAMES}
        with machine.empty_directory() as directory:
            for name, array in arrays.items():
                array.tofile(directory / f"{name}.raw")
            arguments = WHERE, dtype, 5 * rounds, *NAMES
            printed = run(machine, directory, machine.spare_cpu, "bench_filter", *arguments)
            holds = arrays["vx"].astype("f8") ** 2 + arrays["vy"].astype("f8") ** 2 > 4
            for name, array in arrays.items():
                if not np.array_equal(np.fromfile(directory / f"{name}.kept", dtype), array[holds]):
                    raise BenchError(f"the filter did not keep the right rows of {name}")
        own_s = [[float(word) for word in line.split()] for line in printed.splitlines()]
        compile_s, find_s, all_s = map(median, zip(*own_s, strict=True))
        numpy_s = [time_numpy(machine, arrays) for _ in range(5 * rounds)]
        numpy_find_s, numpy_all_s = map(median, zip(*numpy_s, strict=True))
        figures.append(
            {
                "type": dtype,
                "first_compile_ms": 1e3 * own_s[0][0],
                "compile_ms": 1e3 * compile_s,
                "find_ms": 1e3 * find_s,
                "NumPy_find_ms": 1e3 * numpy_find_s,
                "find_and_copy_ms": 1e3 * all_s,
                "NumPy_find_and_copy_ms": 1e3 * numpy_all_s,
            }
        )
        targets += [
            Target(f"filter, {dtype}: ms to compile", 1e3 * compile_s, "<=", 1),
            Target(f"filter, {dtype}: time to find / NumPy's", find_s / numpy_find_s, "<=", 1),
            Target(f"filter, {dtype}: with the copy / NumPy's", all_s / numpy_all_s, "<=", 1),
        ]
    return Findings(figures, targets)
