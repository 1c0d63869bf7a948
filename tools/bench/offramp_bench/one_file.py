"""The part "one-file": a file a step from two nodes, beside collective parallel HDF5."""

from dataclasses import replace
from statistics import median

from . import cluster
from .cluster import Job, Step
from .machine import Machine
from .report import Findings, Target, progress
from .workloads import Workload

RANKS = 2
MAX_STEPS = 5
HDF5 = "parallel HDF5"


def contenders(block: Workload, compress: str) -> dict[str, Job]:
    default = Job("offramp", RANKS, block, "busy", compress)
    return {
        HDF5: replace(default, writer="hdf5"),
        "offramp": default,
        "offramp, no slots": replace(default, slots=False),
        "offramp, no slots, resting": replace(default, slots=False, phase="resting"),
    }


def measure(machine: Machine, workload: Workload, rounds: int) -> Findings:
    planes, *rest = workload.shape
    block = replace(workload, shape=(planes // RANKS, *rest), steps=min(workload.steps, MAX_STEPS))
    findings = Findings([], [])
    for compress in ("none", "deflate"):
        jobs = contenders(block, compress)
        steps: dict[str, list[Step]] = {name: [] for name in jobs}
        file_bytes = {}
        for number in range(rounds):
            progress(f"one-file: compress = {compress}, round {number + 1} of {rounds}")
            for name in jobs if number % 2 == 0 else reversed(jobs):
                outcome = cluster.run(machine, jobs[name])
                steps[name] += outcome.steps[1:]
                file_bytes[name] = outcome.file_bytes
        held_s = {name: median(step.held_s for step in steps[name]) for name in jobs}
        durable_s = {name: median(step.durable_s for step in steps[name]) for name in jobs}
        for name in jobs:
            findings.figures.append(
                {
                    "compress": compress,
                    "contender": name,
                    "wait_ms": 1e3 * held_s[name],
                    "worst_wait_ms": 1e3 * max(step.held_s for step in steps[name]),
                    "durable_ms": 1e3 * durable_s[name],
                    "worst_durable_ms": 1e3 * max(step.durable_s for step in steps[name]),
                    "file_MB": file_bytes[name] / 1e6,
                }
            )
            if name == HDF5:
                continue
            label = f"one-file, {compress}, {name}"
            less, later = held_s[HDF5] / held_s[name], durable_s[name] / durable_s[HDF5]
            findings.targets.append(Target(f"{label}: HDF5's wait / its own", less, ">=", 20))
            findings.targets.append(Target(f"{label}: time until durable / HDF5's", later, "<=", 1))
    return findings
