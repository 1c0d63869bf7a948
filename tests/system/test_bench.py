"""The benchmark runs, reports every target, and refuses wrong output. Speed is not judged here."""

import json
import math
import sys
from pathlib import Path

import pytest

BENCH = Path(__file__).resolve().parents[2] / "tools/bench"


def bench(sandbox, *arguments, build=None, **options):
    command = [sys.executable, "-m", "offramp_bench", "--build", build or sandbox.bin.parent]
    # psync is the one engine that no container blocks.
    command += ["--quick", "--directory", ".", "--fio-engine", "psync", *arguments]
    return sandbox.run(*command, env={"PYTHONPATH": str(BENCH)}, **options)


def test_every_part_reports_its_targets_and_leaves_no_files(sandbox):
    report = json.loads(bench(sandbox, "--json", "--workload=small", "--workload=fusion").stdout)

    values = {target["name"]: target["value"] for target in report["targets"]}
    assert len(values) == 4 + 5 + 2 + 2 + 6
    assert all(math.isfinite(value) and value >= 0 for value in values.values())
    assert {target["met"] for target in report["targets"]} == {None}
    median_ms = {(r["workload"], r["contender"]): r["median_ms"] for r in report["figures"]["wait"]}
    assert values["small: offramp / memcpy"] == pytest.approx(
        median_ms["small", "offramp"] / median_ms["small", "memcpy"]
    )
    assert values["daemon: MiB beyond the arena"] > 1
    assert values["drain: the daemon's core-seconds a GB"] > 0
    codecs = {(r["data"], r["setting"]): r for r in report["figures"]["codecs"]}
    assert values["LAMMPS: deflate's ratio / gzip's"] == pytest.approx(
        codecs["LAMMPS", "deflate 1"]["ratio"] / codecs["LAMMPS", "HDF5 shuffle + gzip 4"]["ratio"]
    )
    assert [row["data"] for row in codecs.values() if row["relative_error"]] == ["heat", "LAMMPS"]
    assert not list(sandbox.dir.iterdir())


def test_one_part_prints_only_its_own_table(sandbox):
    printed = bench(sandbox, "--part", "drain").stdout

    assert "| drain: offramp / fio with psync " in printed
    assert "not judged" in printed
    assert "memcpy" not in printed


def test_a_contender_with_one_wrong_byte_fails_the_benchmark(sandbox):
    writer = sandbox.dir / "build/bin/bench_memcpy"
    writer.parent.mkdir(parents=True)
    writer.write_text(
        f"#!{sys.executable}\n"
        "import pathlib, subprocess, sys\n"
        f"subprocess.run([{str(sandbox.bin / 'bench_memcpy')!r}, *sys.argv[1:]], check=True)\n"
        "copy = bytearray(pathlib.Path('bench.raw').read_bytes())\n"
        "copy[-8] ^= 1\n"
        "pathlib.Path('bench.raw').write_bytes(copy)\n"
    )
    writer.chmod(0o755)

    result = bench(sandbox, "--workload=small", build="build", check=False)

    assert result.returncode == 1
    assert "v199 of step 2 is not what the solver computed" in result.stderr
    assert not result.stdout
