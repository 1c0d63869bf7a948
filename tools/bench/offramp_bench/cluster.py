"""Runs ../nodes/ranks.c under mpirun, each rank a node of its own, and checks its output."""

import contextlib
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from . import BenchError, verify
from .machine import Daemon, Machine, wait_until_gone
from .workloads import Workload

POLL_S = 0.002
TIMEOUT_S = 600
MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}


@dataclass(frozen=True)
class Job:
    writer: str  # the program is bench_ranks_<writer>
    ranks: int
    block: Workload  # of one rank
    phase: str = "resting"
    compress: str = "none"
    slots: bool = True
    environment: dict[str, str] = field(default_factory=dict)

    @property
    def whole(self) -> Workload:
        planes, *rest = self.block.shape
        return replace(self.block, shape=(self.ranks * planes, *rest))


class Step(NamedTuple):
    held_s: float
    durable_s: float  # from its beginning


class Outcome(NamedTuple):
    steps: list[Step]
    took_s: float
    file_bytes: int  # of the last step
    daemons: int


@contextlib.contextmanager
def launched(machine: Machine, job: Job, directory: Path) -> Iterator["subprocess.Popen[str]"]:
    (directory / "offramp.toml").write_text(
        f"[daemon]\nslots = {str(job.slots).lower()}\n"
        f'[output]\ndirectory = "."\ncompress = "{job.compress}"\n'
    )
    block = job.block
    command = [shutil.which("mpirun.openmpi") or "mpirun", "--oversubscribe", "--bind-to", "none"]
    command += ["-n", str(job.ranks), str(machine.bin / f"bench_ranks_{job.writer}")]
    command += [job.compress, job.phase, str(block.compute_s), str(int(job.writer == "hdf5"))]
    command += map(str, [block.steps, block.variables, *block.shape])
    with subprocess.Popen(
        command,
        cwd=directory,
        # The runtime folder has the logs of this job's daemons alone.
        env=machine.environment
        | MPI_ENVIRONMENT
        | job.environment
        | {"OFFRAMP_RUNTIME_DIR": str(directory / "runtime")},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def watch_manifest(process: "subprocess.Popen[str]", manifest: Path) -> list[float]:
    """When each step was first seen to be durable. Asking the library would cost the ranks time."""
    seen_s: list[float] = []
    deadline_s = time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline_s:
        has_ended = process.poll() is not None
        count = manifest.read_bytes().count(b'"durable"') if manifest.exists() else 0
        seen_s += [time.monotonic()] * (count - len(seen_s))
        if has_ended:
            return seen_s
        time.sleep(POLL_S)
    raise BenchError(f"the job has not ended in {TIMEOUT_S} s")


def members(directory: Path, count: int) -> Daemon:
    """The daemons that have logged their part in a run of so many."""
    log = "".join(path.read_text() for path in directory.glob("runtime/*.log"))
    found = re.findall(rf"\[(\d+)\] info: run 'bench': node \w+ is member \d+ of {count},", log)
    if len(set(found)) != count:
        raise BenchError(f"{len(set(found))} daemons took part, where {count} should")
    return Daemon([int(pid) for pid in found])


def run(machine: Machine, job: Job) -> Outcome:
    with machine.empty_directory() as directory:
        started_s = time.monotonic()
        with launched(machine, job, directory) as process:
            seen_s = watch_manifest(process, directory / "bench.manifest.jsonl")
            lines = process.communicate()[0].splitlines()
        took_s = time.monotonic() - started_s
        if process.returncode != 0:
            raise BenchError(f"{job.writer} on {job.ranks} ranks: status {process.returncode}")
        spans = [[float(word) for word in line.split()] for line in lines]
        daemons = Daemon([])
        if job.writer == "offramp":
            daemons = members(directory, job.ranks)
            wait_until_gone(daemons)
            subprocess.run(
                [machine.bin / "offramp", "verify", directory], check=True, capture_output=True
            )
            pairs = zip(spans, seen_s, strict=True)
            steps = [Step(held_s, at_s - began_s) for (began_s, held_s, _), at_s in pairs]
        else:
            steps = [Step(held_s, synced_s) for _, held_s, synced_s in spans]
        codec = "gzip" if job.compress == "deflate" else None
        verify.hdf5(directory, job.whole, job.block.steps, codec)
        file_bytes = verify.step_file(directory, job.block.steps - 1).stat().st_size
    return Outcome(steps, took_s, file_bytes, len(daemons.pids))
