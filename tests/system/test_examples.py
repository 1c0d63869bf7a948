"""The example programs' files, against answers that offramp had no part in."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
DROPLET = ROOT / "examples/lammps/droplet.in"

# The sides are prime, so that blocks are uneven, and differ, so that swapped axes show.
NX, NY, NZ = 19, 13, 17
SAVED = [0, 10, 20, 30]
HEAT = ["--size", f"{NX},{NY},{NZ}", "--steps", "32", "--every", "10"]
UNITS = {"temperature": "K", "fuel": "1", "heat_release": "K s-1"}


@pytest.fixture(scope="module")
def solution():
    """The equations of examples/heat/solver.h on the whole grid: (time, fields) for each step."""
    points = (NZ, NY, NX)
    z, y, x = np.meshgrid(*(2 * np.pi * np.arange(n) / n for n in points), indexing="ij")
    flow = [
        0.6 * np.sin(y) + 0.8 * np.cos(x),
        0.8 * np.sin(x) + np.cos(z),
        np.sin(z) + 0.6 * np.cos(y),
    ]
    dt = 1 / (80 + 1.4 * NZ + 1.8 * NY + 1.6 * NX + 4e-3 * sum(n * n for n in points))

    def transport(field, diffusivity):
        change = 0
        for axis, (n, velocity) in enumerate(zip(points, flow, strict=True)):
            behind = (field - np.roll(field, 1, axis)) * n
            ahead = (np.roll(field, -1, axis) - field) * n
            change += diffusivity * (ahead - behind) * n
            change -= velocity * np.where(velocity > 0, behind, ahead)
        return change

    burnt = np.exp(-2 * (3 + np.cos(x) + np.cos(y) + np.sin(z)))
    temperature = 300 + 1500 * burnt
    fuel = (1 - burnt) * (0.75 + 0.25 * np.sin(x) * np.sin(y))
    steps = []
    for step in range(33):
        rate = 20 * fuel * ((temperature - 300) / 1500) ** 2
        fields = {"temperature": temperature, "fuel": fuel, "heat_release": 1500 * rate}
        steps.append((step * dt, fields))
        temperature = temperature + dt * (transport(temperature, 2e-3) + 1500 * rate)
        fuel = fuel + dt * (transport(fuel, 1e-3) - rate)
    return steps


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-10)


def text(value):
    return value.decode() if isinstance(value, bytes) else value


@pytest.mark.parametrize("ranks", [1, 2, 7, 12])
def test_heat_files_hold_the_solution_on_any_number_of_ranks(sandbox, solution, ranks):
    sandbox.mpirun(ranks, sandbox.bin / "heat", *HEAT)

    files = sorted((sandbox.dir / "heat-output").glob("*.h5*"))
    assert [path.name for path in files] == [f"heat-{step:08}.h5" for step in SAVED]
    for step, path in zip(SAVED, files, strict=True):
        time, fields = solution[step]
        with h5py.File(path) as file:
            assert file.attrs["step"] == step
            assert_close(file.attrs["time"], time)
            for name, expected in fields.items():
                assert_close(file[name][...], expected)
                assert text(file[name].attrs["units"]) == UNITS[name]
                assert [axis[0].name for axis in file[name].dims] == ["/z", "/y", "/x"]


def test_heat_follows_its_config(sandbox, solution):
    config = sandbox.config(
        '[output]\ndirectory = "out"\nvariables = ["fuel"]\nevery = 20\ncompress = "deflate"\n'
    )
    sandbox.mpirun(3, sandbox.bin / "heat", *HEAT, "--config", config)

    assert [record["step"] for record in sandbox.manifest("out", "heat")] == [0, 20]
    with h5py.File(sandbox.dir / "out/heat-00000020.h5") as file:
        assert "temperature" not in file
        assert file["fuel"].compression == "gzip"
        assert_close(file["fuel"][...], solution[20][1]["fuel"])


def test_heat_without_offramp_writes_the_same_values(sandbox, solution):
    sandbox.mpirun(6, sandbox.bin / "heat", *HEAT, "--output", "hdf5")

    for step in SAVED:
        for name, expected in solution[step][1].items():
            joined = np.full((NZ, NY, NX), np.nan)
            for path in (sandbox.dir / "heat-hdf5-output").glob(f"heat-{step:08}-rank*.h5"):
                with h5py.File(path) as file:
                    (k, j, i), (nk, nj, ni) = file.attrs["start"], file[name].shape
                    joined[k : k + nk, j : j + nj, i : i + ni] = file[name]
            assert_close(joined, expected)


def test_heat_with_no_output_still_computes_and_reports(sandbox, solution):
    printed = sandbox.mpirun(2, sandbox.bin / "heat", *HEAT, "--output", "none").stdout

    mean = float(re.search(r"^mean temperature: (\S+) K at step 32$", printed, re.MULTILINE)[1])
    assert mean == pytest.approx(solution[32][1]["temperature"].mean(), abs=1e-6)
    assert re.search(r"^total time: [\d.]+ s\ntime in output: [\d.]+ s", printed, re.MULTILINE)
    assert not list(sandbox.dir.glob("*-output"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--size", "8,8"], "not '8,8'"),
        (["--every", "0"], "--every needs a whole number from 1 up"),
        (["--outptu", "none"], "'--outptu' is not an option"),
        (["--size", "1"], "2 ranks along z cannot share 1 points"),
        (["--config", "absent.toml"], "absent.toml"),
    ],
)
def test_heat_names_the_cause_of_a_refusal(sandbox, arguments, cause):
    result = sandbox.mpirun(2, sandbox.bin / "heat", *arguments, check=False)

    assert result.returncode != 0
    assert cause in result.stderr


@pytest.mark.parametrize("ranks", [1, 4])
def test_lammps_atoms_equal_lammps_own_dump(sandbox, ranks):
    (sandbox.dir / "in").write_text(
        DROPLET.read_text()
        + "dump own all custom 100 dump.* id type x y z vx vy vz proc\n"
        + "dump_modify own sort id format float %.17g\n"
    )
    sandbox.mpirun(ranks, sandbox.bin / "lammps_atoms", "in", 300, 100)

    counts = []
    for step in [0, 100, 200, 300]:
        dump = np.loadtxt(sandbox.dir / f"dump.{step}", skiprows=9)
        with h5py.File(sandbox.dir / f"atoms-output/atoms-{step:08}.h5") as file:
            assert_close(file.attrs["time"], step * 0.004)
            by_id = np.argsort(file["id"])
            np.testing.assert_array_equal(file["id"][...][by_id], dump[:, 0])
            np.testing.assert_array_equal(file["type"][...][by_id], dump[:, 1])
            np.testing.assert_array_equal(file["position"][...][by_id], dump[:, 2:5])
            np.testing.assert_array_equal(file["velocity"][...][by_id], dump[:, 5:8])
            counts.append(file["_offramp/counts/position"][...])
            owners = np.repeat(np.arange(ranks), counts[-1])
            np.testing.assert_array_equal(owners[by_id], dump[:, 8])

    if ranks > 1:
        assert counts[0].min() == 0, "the droplet should leave a rank empty at first"
        assert counts[-1][counts[0] == 0].any(), "and then move onto it"


@pytest.mark.release_only
def test_the_readers_in_each_language_follow_heat_and_read_its_files(sandbox, solution):
    programs = [[sandbox.bin / f"follow_{language}"] for language in ("c", "cpp", "fortran")]
    programs.append([sys.executable, ROOT / "examples/follow/follow.py"])
    sandbox.env["PYTHONPATH"] = str(ROOT / "client/python")
    sandbox.env["OFFRAMP_LIBRARY"] = str(sandbox.bin.parent / "lib/libofframp.so")
    config = sandbox.config('[stream]\nwait_for_readers = 4\nwhen_slow = "block"\n')
    lines = [f"step {step}: {solution[step][1]['temperature'].max():.3f}" for step in SAVED]

    with ThreadPoolExecutor(len(programs)) as pool:
        for source in ("live:heat-output", "heat-output"):
            readers = [pool.submit(sandbox.run, *each, source, "temperature") for each in programs]
            if source.startswith("live:"):
                sandbox.mpirun(2, sandbox.bin / "heat", *HEAT, "--config", config)
            for reader in readers:
                assert reader.result().stdout.splitlines() == [*lines, "skipped 0"]
