"""The part "particles": examples/particles with no output, with its analysis inline, and with
offramp, at 110 MB a step and a step a second."""

import re
from pathlib import Path
from statistics import median

import h5py
import numpy as np

from . import BenchError
from .codecs import run
from .machine import Daemon, Machine, wait_until_gone
from .report import Findings, Row, Target, progress

CONFIG = Path(__file__).resolve().parents[3] / "examples/particles/particles.toml"
ATTRIBUTES = ["id", "x", "y", "z", "vx", "vy", "vz"]
OUTPUTS = ["none", "inline", "offramp"]
STEP_BYTES = 110_000_000


def solve(machine: Machine, directory: Path, output: str, *arguments: object) -> list[float]:
    """The seconds in all, in the steps, and in output."""
    config = directory / "particles.toml"
    config.write_text(f'[daemon]\ncpus = "{machine.spare_cpu}"\n{CONFIG.read_text()}')
    words = "--output", output, "--config", config, *arguments
    printed = run(machine, directory, machine.solver_cpu, "particles", *words)
    wait_until_gone(Daemon(machine.worker_pids()))
    return [float(seconds) for seconds in re.findall(r"(\S+) s$", printed, re.MULTILINE)]


def check_alike(directory: Path, steps: int) -> None:
    for step in range(steps):
        rows = np.fromfile(directory / f"particles-inline/{step}-0.raw", "i8")
        counts = np.fromfile(directory / f"particles-inline/{step}-counts.raw", "i8")
        with h5py.File(directory / f"particles-output/particles-{step:08}.h5") as file:
            own_rows = np.concatenate([file[name][:].view("i8") for name in ATTRIBUTES])
            own_counts = [file[f"{name}/counts"][:].ravel() for name in ("energy", "phase_space")]
        # The inline code may round a value at a bin's very edge to the other side.
        if not np.array_equal(rows, own_rows) or abs(np.concatenate(own_counts) - counts).sum() > 2:
            raise BenchError(f"offramp and the inline analysis differ in step {step}")


def measure(machine: Machine, rounds: int, quick: bool) -> Findings:
    count, steps = (5000, 2) if quick else (STEP_BYTES // (8 * len(ATTRIBUTES)), 20)
    with machine.empty_directory() as directory:
        trial_s = solve(machine, directory, "none", "--count", count, "--steps", 1, "--pushes", 20)
    pushes = 2 if quick else max(round(20 / trial_s[1]), 1)
    arguments = "--count", count, "--steps", steps, "--pushes", pushes
    times: dict[str, list[list[float]]] = {output: [] for output in OUTPUTS}
    for number in range(rounds):
        progress(f"particles: round {number + 1} of {rounds}")
        with machine.empty_directory() as directory:
            for turn in range(len(OUTPUTS)):
                output = OUTPUTS[(number + turn) % len(OUTPUTS)]
                times[output].append(solve(machine, directory, output, *arguments))
            check_alike(directory, steps)
    medians = {output: list(map(median, zip(*times[output], strict=True))) for output in OUTPUTS}
    bare_s = medians["none"][0]
    figures: list[Row] = [
        {
            "output": output,
            "total_s": total_s,
            "least_s": min(each[0] for each in times[output]),
            "most_s": max(each[0] for each in times[output]),
            "step_ms": 1e3 * steps_s / steps,
            "held_ms": 1e3 * held_s / steps,
            "above_none_%": 100 * (total_s / bare_s - 1),
        }
        for output, (total_s, steps_s, held_s) in medians.items()
    ]
    ratio = medians["offramp"][0] / bare_s
    return Findings(figures, [Target("particles: time / that with no output", ratio, "<=", 1.03)])
