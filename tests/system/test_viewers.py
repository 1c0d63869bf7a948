"""The files of a real run on three ranks, opened with the tools that scientists use."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray
from support.sandbox import TIMEOUT_S, wait_until

pytestmark = pytest.mark.release_only

STEPS = [0, 10, 20]
NOTES = {0: "größe ", 10: "", 20: "two\nlines"}
X, Y = np.arange(200) / 4, np.arange(70) * 2.0
ENGINES = ["netcdf4", "h5netcdf"]

SIMULATION = f"""
import numpy as np, offramp
from mpi4py import MPI

comm = MPI.COMM_WORLD
x, y = np.arange(200) / 4, np.arange(70) * 2.0
first, end = [0, 10, 45, 70][comm.rank : comm.rank + 2]
with offramp.Run("sim", "offramp.toml", comm=comm) as run:
    def field(name, dtype, **more):
        block = dict(start=(first, 0), count=(end - first, 200))
        return run.define(name, dtype, (70, 200), dimensions="y, x", **block, **more)

    run.set_attribute("/", "title", "größe")
    temperature = field("temperature", "f4", units="K", attrs=dict(limits=[0.5, 2.0], order=4))
    pressure, depth = field("fluid/pressure", "f8"), field("depth", "i4", constant=True)
    run.set_attribute("fluid", "gamma", 1.4)
    depth.write((y[first:end, None] + 4 * x).astype("i4"))
    ids = run.define("id", "i8", [offramp.JOINED], dimensions="particle")
    if comm.rank == 0:
        for name, values in dict(x=x, y=y).items():
            axis = run.define(name, "f8", len(values), dimensions=name, units="m", constant=True)
            axis.write_block(0, values)
    for step in {STEPS}:
        with run.step(step, step / 4):
            values = step + 100 * y[first:end, None] + x
            temperature.write(values.astype("f4"))
            pressure.write(-values)
            ids.write(np.arange(comm.rank) + 10 * comm.rank + step)
            if comm.rank == 0:
                run.define("energy", "f8").write(step + 0.5)
                run.define("note", str).write({NOTES}[step])
                matrix = run.define("bare/matrix", "u2", (2, 3))
                matrix.write_block((0, 0), [[1, 2, 3], [4, 5, step]])
"""


def field(step):
    return step + 100 * Y[:, None] + X


def expected(step):
    return {
        "x": X,
        "y": Y,
        "time": np.array([step / 4]),
        "temperature": field(step).astype("f4"),
        "depth": (Y[:, None] + 4 * X).astype("i4"),
        "id": np.array([10, 20, 21]) + step,
        "energy": np.array(step + 0.5),
        "fluid/pressure": -field(step),
        "bare/matrix": np.array([[1, 2, 3], [4, 5, step]], "u2"),
    }


@pytest.fixture
def python(sandbox, build):
    """The Python command, with the sandbox set up for it to use the build under test."""
    sandbox.env |= {
        "OFFRAMP_LIBRARY": str(build / "lib/libofframp.so"),
        "PYTHONPATH": str(Path(__file__).resolve().parents[2] / "client/python"),
        "MPI4PY_MPIABI": "openmpi",
    }
    return sys.executable


@pytest.fixture(scope="module")
def made():
    return {}


@pytest.fixture(params=["none", "deflate"])
def files(request, made, sandbox, python, tmp_path_factory):
    """Each step's file. The run is made once, and its directory is moved before anyone reads."""
    if request.param not in made:
        sandbox.config(f'[output]\ncompress = "{request.param}"\n')
        sandbox.mpirun(3, python, "-m", "mpi4py", "-c", SIMULATION)
        moved = shutil.move(sandbox.dir / "sim-output", tmp_path_factory.mktemp("moved") / "a b")
        made[request.param] = {step: moved / f"sim-{step:08}.h5" for step in STEPS}
        with h5py.File(made[request.param][0]) as file:
            assert file["temperature"].compression == {"deflate": "gzip"}.get(request.param)
    return made[request.param]


def test_h5py_reads_values_text_attributes_and_scales(files):
    for step, path in files.items():
        with h5py.File(path) as file:
            for name, values in expected(step).items():
                np.testing.assert_array_equal(file[name][...], values, name, strict=True)
            assert file["note"].asstr()[()] == NOTES[step]
            assert (file.attrs["step"], file.attrs["title"]) == (step, "größe")
            attrs = file["temperature"].attrs
            assert (attrs["units"], list(attrs["limits"]), attrs["order"]) == ("K", [0.5, 2], 4)
            assert [axis[0].name for axis in file["fluid/pressure"].dims] == ["/y", "/x"]


def test_ncdump_shows_dimensions_groups_and_values(files, sandbox):
    header = sandbox.run("ncdump", "-h", files[20]).stdout
    for line in [
        "y = 70 ;",
        "particle = 3 ;",
        "float temperature(y, x) ;",
        'temperature:units = "K" ;',
        "temperature:limits = 0.5, 2. ;",
        "int64 id(particle) ;",
        "double energy ;",
        ':title = "größe" ;',
        "group: fluid {",
        "double pressure(y, x) ;",
        ":gamma = 1.4 ;",
    ]:
        assert line in header
    assert "particle(particle)" not in header

    def data(name, step):
        text = sandbox.run("ncdump", "-p", "9,17", "-v", name.split("/")[-1], files[step]).stdout
        return re.search(rf"data:\s+{name.split('/')[-1]} =([^;]*);", text)[1].strip()

    for name, values in expected(20).items():
        shown = np.array(data(name, 20).split(","), float)
        np.testing.assert_array_equal(shown.astype(values.dtype), values.ravel(), name)
    assert data("note", 0) == '"größe "'


@pytest.mark.filterwarnings("ignore:The 'phony_dims' kwarg")
@pytest.mark.parametrize("engine", ENGINES)
def test_xarray_opens_a_file_and_its_groups(files, engine):
    values = expected(10)
    with xarray.open_dataset(files[10], engine=engine) as root:
        assert set(root.variables) == {name for name in values if "/" not in name} | {"note"}
        for name in set(root.variables) - {"note"}:
            np.testing.assert_array_equal(root[name].values, values[name], name, strict=True)
        assert (root.temperature.dims, root.id.dims) == (("y", "x"), ("particle",))
        assert (root.title, root.temperature.units, root.x.units) == ("größe", "K", "m")
    with xarray.open_dataset(files[10], engine=engine, group="fluid") as fluid:
        assert (fluid.pressure.dims, fluid.gamma) == (("y", "x"), 1.4)
        np.testing.assert_array_equal(fluid.pressure, values["fluid/pressure"])
    with xarray.open_datatree(files[10], engine=engine) as tree:
        assert tree["fluid"].pressure.sel(y=2, x=0.5) == -210.5
        np.testing.assert_array_equal(tree["bare/matrix"], values["bare/matrix"])


@pytest.mark.filterwarnings("ignore:In a future version of xarray")
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("as_documented", [False, True])
def test_open_mfdataset_gives_dimensions_coordinates_and_a_time_axis(files, engine, as_documented):
    # Today's defaults do, and the manual's argument must also do under those that xarray announces.
    options = {"data_vars": "all"} if as_documented else {}
    pattern = str(files[0].parent / "sim-*.h5")
    with (
        xarray.set_options(use_new_combine_kwarg_defaults=as_documented),
        xarray.open_mfdataset(pattern, engine=engine, **options) as series,
    ):
        assert series.temperature.dims == ("time", "y", "x")
        assert set(series.indexes) == {"time", "y", "x"}
        assert list(series.time.values) == [0, 2.5, 5]
        np.testing.assert_array_equal(series.temperature, [field(step) for step in STEPS])
        assert series.temperature.sel(time=2.5, y=2, x=0.5) == 210.5
        assert list(series.energy.values) == [0.5, 10.5, 20.5]
        assert list(series.note.values) == list(NOTES.values())


def test_a_file_held_open_in_h5py_disturbs_neither_the_run_nor_its_holder(sandbox, python):
    sandbox.config("[output]\nkeep_last = 2\n")
    code = """if True:
        import offramp
        with offramp.Run("sim", "offramp.toml") as run:
            u = run.define("u", "i8", 10_000)
            for step in range(4):
                with run.step(step, step):
                    u.write(range(step, step + 10_000))
                if step == 0:
                    input()
    """
    first = sandbox.dir / "sim-output/sim-00000000.h5"
    command = [python, "-c", code]
    with subprocess.Popen(command, cwd=sandbox.dir, env=sandbox.env, stdin=subprocess.PIPE) as job:
        wait_until(first.exists, "the first step")
        with h5py.File(first) as held:
            job.communicate(b"\n", TIMEOUT_S)
            assert job.returncode == 0 and not first.exists()
            np.testing.assert_array_equal(held["u"], range(10_000))
    with h5py.File(first.with_name("sim-00000003.h5")) as last:
        np.testing.assert_array_equal(last["u"], range(3, 10_003))
