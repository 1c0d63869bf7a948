"""The part "crowd": many real daemons on one host write a run."""

from dataclasses import replace
from statistics import median

from . import cluster
from .machine import Machine
from .report import Findings, Row, Target, progress
from .workloads import Workload


def measure(machine: Machine, workload: Workload, daemons: int) -> Findings:
    progress(f"crowd: {daemons} daemons")
    job = cluster.Job("offramp", daemons, replace(workload, steps=3), compress="deflate")
    outcome = cluster.run(machine, job)
    row: Row = {
        "daemons": outcome.daemons,
        "steps": len(outcome.steps),
        "step_MB": job.whole.step_bytes / 1e6,
        "durable_ms": 1e3 * median(step.durable_s for step in outcome.steps),
        "whole_job_s": outcome.took_s,
    }
    return Findings([row], [Target("crowd: daemons in a verified run", outcome.daemons, ">=", 64)])
