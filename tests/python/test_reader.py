"""Reader on the files of real runs."""

import shutil
import sys
import tracemalloc

import numpy as np
import pytest

import offramp

pytestmark = [pytest.mark.release_only, pytest.mark.usefixtures("box")]

CUBE = np.arange(4 * 5 * 6, dtype="f4").reshape(4, 5, 6)


def write(config=None, joined=None, **arrays):
    with offramp.Run("sim", config) as run, run.step(0, 0):
        for name, array in arrays.items():
            run.define(name, array.dtype, array.shape).write(array)
        for name, array in (joined or {}).items():
            run.define(name, array.dtype, (offramp.JOINED, *array.shape[1:])).write(array)


def test_a_step_gives_each_kind_of_variable_with_its_description():
    with offramp.Run("sim") as run:
        run.set_attribute("/", "title", "größe")
        run.define("x", "f8", 6, dimensions="x", constant=True).write(range(6))
        u = run.define("fluid/u", "f4", CUBE.shape, units="K", dimensions="z, y, x")
        run.set_attribute("fluid", "gamma", 1.4)
        patches = run.define("patches", "i4", (0,), per_rank=True, units="m")
        for number in (10, 20):
            with run.step(number, number / 4):
                u.write(CUBE + number)
                run.define("energy", "f8").write(number * 2)
                run.define("note", str).write("größe ")
                for size in range(1, 13):
                    patches.write_block(None, range(size))

    with offramp.Reader("sim-output") as reader:
        assert [(step.number, step.time) for step in reader] == [(10, 2.5), (20, 5.0)]
        step = reader.step(20)
        assert sorted(step) == ["energy", "fluid/u", "note", "patches", "x"]
        u = step["fluid/u"]
        np.testing.assert_array_equal(np.asarray(u), CUBE + 20, strict=True)
        assert (u.dimensions, u.attrs["units"], u.counts) == (("z", "y", "x"), "K", None)
        assert "DIMENSION_LIST" not in u.attrs
        assert (step["note"], float(step["energy"]), list(step["x"])) == ("größe ", 40, [*range(6)])
        assert step["energy"] == 40
        assert (step.attrs["title"], step.attrs_of("fluid")) == ("größe", {"gamma": 1.4})
        assert [len(block) for block in step["patches"].blocks(0)] == [*range(1, 13)]
        assert step["patches"].attrs["units"] == "m"
        with pytest.raises(offramp.ArgumentError, match="wrote 12 blocks"):
            step["patches"][0]
        with pytest.raises(KeyError, match="step 20 has no variable 'y'; it has energy"):
            step["y"]
    with pytest.raises(offramp.StateError, match="is closed"):
        u[0]
    with offramp.Reader("sim-output", ["fluid", "e*", "no?e", "!note"]) as reader:
        assert sorted(reader.step(10)) == ["energy", "fluid/u"]
        with pytest.raises(KeyError, match="not among the variables"):
            reader.step(10)["x"]


KEYS = [
    *np.s_[(), ..., -1, 1:3, ::-1, 3:1, 9:, 3::-2, [], [3, 0, 0, -1], None, True],
    np.s_[1, 2, 3],
    np.s_[..., 4:0:-3],
    np.s_[1, ..., None, 2],
    np.s_[0, :, [1, 3]],
    np.s_[[0, 2], [1, 4]],
    np.s_[:, [True, False, True, False, False]],
    CUBE[..., 0] > 40,
]


def test_indexing_is_numpys_also_on_filtered_rows(monkeypatch):
    monkeypatch.setattr("offramp._file.SLAB_BYTES", 400)
    rows = np.concatenate([CUBE, -CUBE - 1])[[4, 0, 1, 5, 6, 7, 2, 3]]
    write(cube=CUBE, joined={"rows": rows})
    with offramp.Reader("sim-output", where="rows[0, 0] >= 0") as reader:
        for array in reader.step(0).values():
            for key in KEYS:
                np.testing.assert_array_equal(array[key], CUBE[key], strict=True)
            for key in (4, [-5], (0, 0, 0, 0), 0.5, "a", [True], (..., ...)):
                with pytest.raises(IndexError):
                    array[key]


def test_a_slice_reads_only_its_part():
    write(u=np.arange(2**21, dtype="f8").reshape(2048, -1))
    with offramp.Reader("sim-output") as reader:
        tracemalloc.start()
        part = reader.step(0)["u"][100:102, ::512]
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert part.tolist() == [[102400, 102912], [103424, 103936]]
    assert peak_bytes < 2**20


def test_where_keeps_the_rows_for_which_it_holds():
    random = np.random.default_rng(2)
    vx, vy, position = *random.normal(0, 2, (2, 500)), random.random((500, 3))
    vx[::50] = np.nan
    small, ids = random.integers(-128, 128, 500, "i1"), np.arange(500, dtype="u8") + 2**63
    joined = {"vx": vx, "vy": vy, "ions/at": position, "small": small, "the id": ids}
    write(joined=joined, limit=np.array(1.5), cube=CUBE)
    conditions = {
        "vx*vx + vy*vy > 4": vx * vx + vy * vy > 4,
        "0.2 < ions.at[2] <= 0.5 or not vy > -3": (position[:, 2] > 0.2) & (position[:, 2] <= 0.5)
        | (vy <= -3),
        "sqrt(vx**2) > limit and max(vx, vy) / 2 < 1": (abs(vx) > 1.5) & (np.maximum(vx, vy) < 2),
        "isnan(vx)": np.isnan(vx),
        "small * small > 10000": small.astype(int) ** 2 > 10000,
        "small * 9223372036854775807 > 0": small > 0,
        "'the id' == 9223372036854775815": ids == 2**63 + 7,
        "'the id' % 7 == 0": ids % 7 == 0,
        "'the id' // 2 == 4611686018427387907": ids // 2 == 2**62 + 3,
        "where(vy > 0, hypot(vx, vy), cos(atan(vy))) < 1": ~np.isnan(vx) & (np.hypot(vx, vy) < 1)
        | (vy < 0),
        "vy > 9**9**9": np.zeros(500, bool),
    }
    for where, keep in conditions.items():
        with offramp.Reader("sim-output", ["ions", "the id", "cube"], where) as reader:
            (step,) = reader
            np.testing.assert_array_equal(step["the id"][:], ids[keep], where, strict=True)
            np.testing.assert_array_equal(step["ions/at"][:, 1], position[keep, 1], where)
            assert (step["ions/at"].counts, step["cube"].shape) == ([keep.sum()], CUBE.shape)


def test_where_says_why_it_does_not_apply():
    write(joined={"v": np.ones(3), "at": np.ones((3, 2)), "other": np.ones(4)}, cube=CUBE)
    for where, message in {
        "w > 0": "step 0 has no variable 'w'",
        "cube > 0": "neither a joined variable nor one number",
        "at > 0": r"as in at\[0\]",
        "at[2] > 0": r"has the shape \(2,\)",
        "v > other": "other numbers of rows",
        "other > 0": "gave 'v' other numbers of rows than 'other'",
    }.items():
        with pytest.raises(offramp.ArgumentError, match=message):
            offramp.Reader("sim-output", where=where).step(0)["v"]


@pytest.mark.parametrize(
    "where",
    [
        "open('made', 'w') > 0",
        "v.sum() > 0",
        "[v for v in v]",
        "(lambda: 1)() > 0",
        "(w := v) > 0",
        "v[v] > 0",
        "v is v",
        "(v > 0) & (v < 1)",
        "min(v) > 0",
        "v + 1",
        "v >",
        "1 < 2",
        "",
        "v\0 > 0",
        "-" * 900 + "v > 0",
        "v > 0" + " " * 2000,
    ],
    ids=lambda where: ascii(where[:20]),
)
def test_where_refuses_all_but_its_own_language(box, where):
    with pytest.raises(offramp.ArgumentError, match="where"):
        offramp.Reader("sim-output", where=where)
    assert not (box.dir / "made").exists()


def test_a_running_jobs_steps_are_read_as_they_come_and_after_a_move(box):
    with offramp.Run("sim", box.config("[output]\nkeep_last = 2\n")) as run:
        u = run.define("u", "i8")
        seen, reader = [], None
        for number in range(4):
            with run.step(number, 0):
                u.write(number * 10)
            run.flush()
            reader = reader or offramp.Reader("sim-output")
            reader.refresh()
            seen.append(int(reader.step(reader.numbers[-1])["u"]))
        reader.close()
    assert seen == [0, 10, 20, 30]
    shutil.move("sim-output", "else where")
    with offramp.Reader(box.dir / "else where", verify=True) as reader:
        assert [int(step["u"]) for step in reader] == [20, 30]


def test_a_partial_step_is_read_only_on_request():
    with pytest.raises(EOFError), offramp.Run("sim") as run:
        u = run.define("u", "f4", CUBE.shape)
        with run.step(0, 0):
            u.write(CUBE)
        with run.step(1, 1):
            u.write(CUBE)
            raise EOFError
    with offramp.Reader("sim-output") as reader:
        assert reader.numbers == [0]
        with pytest.raises(offramp.NotFoundError, match=r"is partial.*partial=True"):
            reader.step(1)
    with offramp.Reader("sim-output", partial=True) as reader:
        whole, partial = reader
        assert (whole.state, whole.lacks, whole.missing_ranks) == ("durable", None, [])
        assert (partial.state, partial.missing_ranks) == ("partial", [0])
        assert "rank 0" in partial.lacks
    assert list(offramp.open("sim-output", partial=True).partial) == [False, True]


@pytest.mark.parametrize("codec", ["zstd", "zfp"])
def test_a_codecs_filter_is_loaded_or_asked_for(box, codec):
    field = np.linspace(0, 1, 2**16).reshape(256, 256)
    write(box.config(f'[output]\ncompress = "{codec}"\n'), u=field)
    box.env["HDF5_PLUGIN_PATH"] = str(box.dir / "no-plugins")
    code = "import offramp, numpy; numpy.save('u', offramp.Reader('sim-output').step(0)['u'][:])"
    box.run(sys.executable, "-c", code)
    np.testing.assert_array_equal(np.load("u.npy"), field)
    code = "import sys; sys.modules['hdf5plugin'] = None; " + code
    error = box.run(sys.executable, "-c", code, check=False).stderr
    assert f"sim-00000000.h5: 'u' is compressed with {codec}" in error
    assert "install the Python package hdf5plugin" in error
