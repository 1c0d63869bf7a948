"""The parts "model" and "published": `offramp advise` against runs here, and on a paper's case."""

import contextlib
import json
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

from . import BenchError, verify
from .machine import Daemon, Machine, wait_until_gone
from .report import Findings, Row, Target, progress
from .workloads import Workload

PLACEMENTS = ("synchronous", "cores", "nodes")


@dataclass(frozen=True)
class Case:
    name: str
    variables: int
    planes: int  # of 128 by 128 doubles
    work: int  # as in ../writers/paced.c
    steps: int
    codec: str = "none"

    @property
    def workload(self) -> Workload:
        return Workload(self.name, self.variables, (self.planes, 128, 128), self.steps, 0, 0)


# The model sees traces of this run, with a dedicated core and with a stager, and of no other.
FITTED = Case("fitted", variables=4, planes=64, work=10, steps=10)
CASES = (
    Case("light", variables=2, planes=48, work=25, steps=12),
    Case("heavy", variables=6, planes=96, work=30, steps=12),
    Case("storage-bound", variables=4, planes=192, work=0, steps=16),
    Case("compressed", variables=3, planes=128, work=30, steps=12, codec="deflate"),
)


def advise(machine: Machine, **figures: object) -> Any:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in figures.items()]
    return json.loads(
        subprocess.check_output([machine.bin / "offramp", "advise", "--json", *flags])
    )


def solve(machine: Machine, case: Case, mode: str, directory: Path) -> float:
    numbers = [machine.solver_cpu, case.work, case.steps, case.variables, *case.workload.shape]
    command = [str(machine.bin / "bench_paced"), mode, *map(str, numbers)]
    return float(subprocess.check_output(command, cwd=directory, env=machine.environment))


@contextlib.contextmanager
def stager(machine: Machine, directory: Path) -> Iterator[None]:
    """The spare core stands in for a dedicated node."""
    flags = ["--quiet", "--stager", "--cores=1", f"--cpus={machine.spare_cpu}"]
    with subprocess.Popen(
        [machine.bin / "offrampd", *flags, "--rendezvous=stagers"],
        cwd=directory,
        env=machine.environment | {"OFFRAMP_NODE": "stager"},
    ) as process:
        try:
            yield
        finally:
            process.terminate()


def run(machine: Machine, case: Case, placement: str, directory: Path) -> float:
    """The seconds from the first sweep until all is durable, which is then read back."""
    settings = {
        "synchronous": "cores = 0",
        "cores": f'cores = 1\ncpus = "{machine.spare_cpu}"',
        "nodes": f'cores = 0\ncpus = "{machine.solver_cpu}"\nnodes = 1\nrendezvous = "stagers"',
    }
    arena_bytes = 4 * case.workload.step_bytes + (1 << 20)
    (directory / "offramp.toml").write_text(
        f"[daemon]\n{settings[placement]}\narena = {arena_bytes}\n"
        f'[output]\ndirectory = "."\ncompress = "{case.codec}"\n'
    )
    with stager(machine, directory) if placement == "nodes" else contextlib.nullcontext():
        took_s = solve(machine, case, "write", directory)
        daemons = Daemon(machine.worker_pids())
    wait_until_gone(daemons)
    if (directory / "bench.manifest.jsonl").read_text().count('"durable"') != case.steps:
        raise BenchError(f"{case.name}, {placement}: not every step is durable")
    codec = "gzip" if case.codec == "deflate" else None
    verify.hdf5_step(directory, case.workload, case.steps - 1, codec)
    return took_s


def serve_cost(machine: Machine, fitted: Case, trace: Path) -> float:
    """How much longer the solver computes while a stager pulls from its core, for each GB."""
    with machine.empty_directory() as staged:
        run(machine, fitted, "nodes", staged)
        with_s, without_s = (
            float(advise(machine, trace=each, ranks_per_node=1)["figures"]["interval_s"])
            for each in (staged, trace)
        )
    return max(with_s - without_s, 0) / (fitted.workload.step_bytes / 1e9)


def predict(machine: Machine, case: Case, trace: Path, cost: float) -> dict[str, float]:
    with machine.empty_directory() as directory:
        interval_s = solve(machine, replace(case, steps=5), "none", directory) / 5
    figures = {"trace": trace, "ranks_per_node": 1, "cores": 1, "stagers": 1, "steps": case.steps}
    figures |= {"interval": interval_s, "variables": case.variables}
    figures |= {"bytes_per_rank": case.workload.step_bytes, "serve_cost": cost}
    # With a stager, the two cores are two nodes of one.
    return {
        placement: advise(machine, cores_per_node=1 if placement == "nodes" else 2, **figures)[
            "compared"
        ][placement]["run_s"]
        for placement in PLACEMENTS
    }


def check_case(machine: Machine, case: Case, fitted: Case, rounds: int) -> list[Row]:
    """Each round has its own trace, since a virtual disk's rate drifts."""
    fitted = replace(fitted, codec=case.codec)
    predicted_s: list[dict[str, float]] = []
    measured_s: dict[str, list[float]] = {placement: [] for placement in PLACEMENTS}
    for number in range(rounds):
        progress(f"model: {case.name}, round {number + 1} of {rounds}")
        with machine.empty_directory() as trace:
            run(machine, fitted, "cores", trace)
            predicted_s.append(predict(machine, case, trace, serve_cost(machine, fitted, trace)))
        for placement, times_s in measured_s.items():
            with machine.empty_directory() as directory:
                times_s.append(run(machine, case, placement, directory))
    rows: list[Row] = []
    for placement, times_s in measured_s.items():
        forecast_s = median(each[placement] for each in predicted_s)
        rows.append(
            {
                "case": case.name,
                "placement": placement,
                "predicted_s": forecast_s,
                "measured_s": median(times_s),
                "least_s": min(times_s),
                "most_s": max(times_s),
                "error_percent": 100 * (forecast_s / median(times_s) - 1),
            }
        )
    return rows


def measure(machine: Machine, rounds: int, quick: bool) -> Findings:
    def sized(case: Case) -> Case:
        return replace(case, planes=4, work=1, steps=3) if quick else case

    cases = CASES[-1:] if quick else CASES
    rows = [
        row for case in cases for row in check_case(machine, sized(case), sized(FITTED), rounds)
    ]
    worst = max(abs(float(row["error_percent"] or 0)) for row in rows)
    return Findings(rows, [Target("model: the worst error in run time, percent", worst, "<=", 15)])


def published(machine: Machine) -> Findings:
    """Dorier et al., Cluster 2012. Its two rates are the only figures that are fitted."""
    rows: list[Row] = []
    for cores, interval_s in [(2304, 120), *((9216, s) for s in (15, 30, 60, 120, 240, 480, 960))]:
        job = {"nodes": cores // 12, "ranks_per_node": 12, "bytes_per_rank": "24MB", "cores": 1}
        job |= {"interval": interval_s, "storage_rate": "13.1GB", "crowded_rate": "9.7GB"}
        advice = advise(machine, **job)
        compared = advice["compared"]
        ideal_hours = cores / 12 * interval_s * advice["figures"]["steps"] / 3600
        rows.append(
            {
                "cores": cores,
                "interval_s": interval_s,
                "output_percent": 100 * advice["output_share"],
                **{f"{p}_cost": compared[p]["node_hours"] / ideal_hours for p in PLACEMENTS},
                "slots": "on" if compared["cores"]["slots"] else "off",
                "stagers": compared["nodes"]["stagers"],
                "advice": advice["placement"],
            }
        )
    return Findings(rows, [])
