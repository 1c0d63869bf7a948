"""The part "stream": from a writer to a reader on the same node, beside ADIOS2's SST."""

import contextlib
import subprocess
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from . import BenchError
from .contenders import ADIOS2_TUNED, Contender, started
from .machine import Daemon, Machine, wait_until_gone
from .report import Findings, Row, Target, progress
from .workloads import Workload

WARM_STEPS = 3
# Only step 0 is stored, and that is among the warm ones.
STREAM_ONLY = "every = 1000000000\n[stream]\nwait_for_readers = 1\n"
SST = "SST:NetworkInterface=lo,QueueLimit=2,QueueFullPolicy=Block"
TUNED = ADIOS2_TUNED.environment

# The reader takes the same mode. offramp's writer knows neither of these, and so copies.
COPIES = Contender("offramp", "offramp", "copy", config=STREAM_ONLY)
LEASES = Contender("offramp, leases", "offramp", "lease", config=STREAM_ONLY)
RIVALS = [
    Contender("SST", "adios2", f"{SST},DataTransport=WAN"),
    Contender("SST, tuned", "adios2", f"{SST},DataTransport=WAN,StatsLevel=0", environment=TUNED),
    Contender(
        "SST, tuned, UCX",
        "adios2",
        f"{SST},DataTransport=UCX,StatsLevel=0",
        environment=TUNED | {"UCX_TLS": "self,sm"},
    ),
]


class Round(NamedTuple):
    """CPU times are in core-seconds a GB."""

    writer: float
    daemon: float
    reader: float
    latencies_s: list[float]

    @property
    def cost(self) -> float:
        return self.writer + self.daemon + self.reader


@contextlib.contextmanager
def consumer(
    machine: Machine, contender: Contender, workload: Workload, directory: Path
) -> Iterator["subprocess.Popen[str]"]:
    """A running readers/consumer.c, on the spare core."""
    numbers = [machine.spare_cpu, workload.variables, *workload.shape]
    with subprocess.Popen(
        [machine.bin / f"bench_{contender.writer}_reader", contender.mode, *map(str, numbers)],
        cwd=directory,
        env=machine.environment | contender.environment,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
            if process.communicate(timeout=60)[0] or process.returncode != 0:
                raise BenchError(f"the reader of {contender.name} did not end with its writer")
        finally:
            process.kill()


def arrivals(reader: "subprocess.Popen[str]", count: int) -> list[list[float]]:
    assert reader.stdout
    lines = [reader.stdout.readline() for _ in range(count)]
    if not all(lines):
        raise BenchError(f"a reader ended early, with status {reader.wait()}")
    return [[float(word) for word in line.split()] for line in lines]


def run_round(machine: Machine, contender: Contender, workload: Workload) -> Round:
    with (
        machine.empty_directory() as directory,
        consumer(machine, contender, workload, directory) as reader,
        started(machine, contender, workload, directory) as solver,
    ):
        solver.steps(WARM_STEPS, workload.compute_s)
        _, reader_s = arrivals(reader, WARM_STEPS)[-1]
        daemon = Daemon([])
        if contender.writer == "offramp":
            solver.flush()
            daemon = machine.daemon()
        before_s = [solver.cpu_s(), daemon.cpu_s(), reader_s]
        steps = solver.steps(workload.steps, workload.compute_s)
        arrived = arrivals(reader, workload.steps)
        after_s = [solver.cpu_s(), daemon.cpu_s(), arrived[-1][1]]
    wait_until_gone(daemon)
    size_gb = workload.steps * workload.step_bytes / 1e9
    costs = [(after - before) / size_gb for before, after in zip(before_s, after_s, strict=True)]
    pairs = zip(steps, arrived, strict=True)
    return Round(costs[0], costs[1], costs[2], [at_s - step.began_s for step, (at_s, _) in pairs])


def row_of(rounds: list[Round]) -> dict[str, float]:
    latencies_s = [median(one.latencies_s) for one in rounds]
    return {
        "core_s_per_GB": median(one.cost for one in rounds),
        "writer": median(one.writer for one in rounds),
        "daemon": median(one.daemon for one in rounds),
        "reader": median(one.reader for one in rounds),
        "latency_ms": 1e3 * median(s for one in rounds for s in one.latencies_s),
        "best_round_ms": 1e3 * min(latencies_s),
        "worst_round_ms": 1e3 * max(latencies_s),
    }


def measure(
    machine: Machine, weather: Workload, small: Workload, rounds: int, adios2: bool
) -> Findings:
    figures: list[Row] = []
    targets = []
    contenders = [COPIES, LEASES, *RIVALS * adios2]
    for workload, key, what in [
        (weather, "core_s_per_GB", "CPU time a GB"),
        (small, "latency_ms", "latency"),
    ]:
        found: dict[str, list[Round]] = {contender.name: [] for contender in contenders}
        for number in range(rounds):
            progress(f"stream: {workload.name}, round {number + 1} of {rounds}")
            for contender in contenders if number % 2 == 0 else reversed(contenders):
                found[contender.name].append(run_round(machine, contender, workload))
        rows = {name: row_of(its_rounds) for name, its_rounds in found.items()}
        figures += [{"workload": workload.name, "contender": n, **row} for n, row in rows.items()]
        if adios2:
            ratio = rows[COPIES.name][key] / min(rows[rival.name][key] for rival in RIVALS)
            targets.append(
                Target(f"stream, {workload.name}: {what} / SST's best", ratio, "<=", 1 / 3)
            )
    return Findings(figures, targets)
