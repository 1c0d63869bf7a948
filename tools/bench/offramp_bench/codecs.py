"""The part "codecs": speed and ratio on the two examples' own files, beside HDF5's gzip."""

import json
import subprocess
from pathlib import Path
from typing import Any

from . import BenchError
from .machine import Machine
from .report import Findings, Row, Target, progress

DROPLET = Path(__file__).resolve().parents[3] / "examples/lammps/droplet.in"
# New velocities, so that the copies of the droplet have no values in common.
MORE_DROPLETS = "replicate 3 3 3\nvelocity all create 1.2 31415 loop geom\n"

GZIP, DEFLATE = "HDF5 shuffle + gzip 4", "deflate 1"
LOSSY_RATIO = 6


def run(machine: Machine, directory: Path, cpu: int, program: str, *arguments: object) -> str:
    result = subprocess.run(
        [str(word) for word in ("taskset", "-c", cpu, machine.bin / program, *arguments)],
        cwd=directory,
        env=machine.environment,
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        raise BenchError(f"{program} failed: {result.stderr.strip()}")
    return result.stdout


def measure_files(machine: Machine, example: list[Any], quick: bool) -> list[dict[str, Any]]:
    with machine.empty_directory() as directory:
        (directory / "droplets.in").write_text(
            DROPLET.read_text() + ("" if quick else MORE_DROPLETS)
        )
        run(machine, directory, machine.solver_cpu, *example)
        # Step 0 is a lattice or a formula, and would flatter every codec.
        files = sorted(directory.glob("*-output/*.h5"))[1:]
        lossy = [
            word for bits in range(1, 41, 20 if quick else 1) for word in ("--keep-bits", bits)
        ]
        rows: list[dict[str, Any]] = json.loads(
            run(machine, directory, machine.spare_cpu, "bench_codecs", "--json", *lossy, *files)
        )
        return rows


def measure(machine: Machine, quick: bool) -> Findings:
    size, steps = (16, 20) if quick else (96, 400)
    examples = {
        "heat": ["heat", "--size", size, "--steps", steps, "--every", steps // 2],
        "LAMMPS": ["lammps_atoms", "droplets.in", steps, steps // 4],
    }
    figures: list[Row] = []
    targets = []
    for data, example in examples.items():
        progress(f"codecs: {data}")
        rows = {row["setting"]: row for row in measure_files(machine, example, quick)}
        rounded = [row for name, row in rows.items() if name.startswith(f"{DEFLATE}, keep_bits")]
        # The most bits that reach the ratio, or else the fewest.
        lossy = [rounded[0], *(row for row in rounded if row["ratio"] >= LOSSY_RATIO)][-1]
        for row in [*(row for name, row in rows.items() if "keep_bits" not in name), lossy]:
            keys = ["setting", "ratio", "MB/s", "relative_error"]
            figures.append({"data": data} | {key: row[key] for key in keys})
        speed, ratio = (rows[DEFLATE][key] / rows[GZIP][key] for key in ("MB/s", "ratio"))
        targets += [
            Target(f"{data}: deflate's speed / gzip's", speed, ">=", 8),
            Target(f"{data}: deflate's ratio / gzip's", ratio, ">=", 0.95),
            Target(f"{data}: the ratio of {lossy['setting']}", lossy["ratio"], ">=", LOSSY_RATIO),
        ]
    return Findings(figures, targets)
