"""Changes from outside and events of the ranks' own, which all ranks see at the same step."""

import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
from support.daemons import stalled, stopped, wait_for_waiting_ranks
from support.data import assert_same, stored
from support.nodes import Field, cluster, pids
from support.ranks import JOINED, Job
from support.sandbox import mpirun, wait_until

CONFIG = """
[parameters]
nx = 4
dt = 0.5

[events.remeshed]
scope = "barrier"

[[output]]
name = "sim"
every = 4

[[output]]
name = "checkpoint"
on = "save"
"""


def steps_of(sandbox, output):
    return [r["step"] for r in sandbox.manifest("sim-output", output) if "state" in r]


def steer(sandbox, *words):
    return json.loads(sandbox.offramp(*words, "--json").stdout)["after_step"]


def real(rank, name):
    return rank._result_of("offramp_get_real_parameter", rank.run, name, dtype="f8")


def is_signalled(rank, event):
    return bool(rank._result_of("offramp_is_signalled", rank.run, event, dtype="i4"))


def test_a_change_holds_from_the_step_after_the_furthest_rank_and_is_recorded(sandbox):
    with cluster(sandbox, "aab", CONFIG) as job:
        field = Field(job, [0, 1, 2, 3])
        field.step(0)
        for number in 1, 2:
            field.step(number, ranks=[2])
        assert steer(sandbox, "set", "dt", "0.25") == 2
        assert steer(sandbox, "signal", "save") == 2
        assert steer(sandbox, "set", "output.sim.every", "3") == 2
        for number in range(1, 8):
            ranks = [0, 1] if number < 3 else [0, 1, 2]
            field.step(number, ranks)
            for n in ranks:
                assert real(job[n], "dt") == (0.5 if number < 3 else 0.25)
                assert is_signalled(job[n], "save") == (number == 3)
    assert steps_of(sandbox, "sim") == [0, 3, 6]
    assert steps_of(sandbox, "checkpoint") == [3]
    with h5py.File(sandbox.dir / "sim-output/checkpoint-00000003.h5") as file:
        assert_same(file["u"][...], field.values(3))
    with h5py.File(sandbox.dir / "sim-output/sim-00000006.h5") as file:
        assert np.asarray(file.attrs["offramp_steering"]).astype(str).item().splitlines() == [
            "step 3: set dt 0.25",
            "step 3: signal save",
            "step 3: set output.sim.every 3",
        ]


def test_begin_step_waits_only_while_the_daemons_have_yet_to_agree(sandbox):
    with cluster(sandbox, "ab", CONFIG) as job:
        field = Field(job, [0, 1, 2])
        field.step(0)
        daemons = pids(sandbox)
        with stopped(daemons["a"]), stopped(daemons["b"]):
            job.later(field.step, 1).result(timeout=20)
        with stopped(daemons["b"]):
            job[0].signal("save")
            wait_until(lambda: "event 'save' fires" in sandbox.log(), "the event")
            stepping = job.later(field.step, 2, [0])
            with pytest.raises(TimeoutError):
                stepping.result(timeout=0.3)
        stepping.result()
        field.step(2, [1])
        field.step(3)
    assert steps_of(sandbox, "checkpoint") == [2]


def test_wrong_changes_are_refused_by_name(sandbox):
    assert "no run is going" in sandbox.offramp("signal", "save", check=False).stderr
    with Job(sandbox, config=CONFIG) as job:
        for words, cause in [
            (["set", "dtt", "1"], "did you mean 'dt'"),
            (["set", "nx", "1.5"], "takes a whole number"),
            (["set", "dt", "fast"], "takes a number"),
            (["set", "output.sim.every", "-1"], "from 0 up"),
            (["signal", "a,b"], "event name"),
            (["move", "thin", "node"], "no filter 'thin'"),
            (["signal", "save", "--run", "other"], "no run 'other'"),
        ]:
            result = sandbox.offramp(*words, check=False)
            assert result.returncode == 1 and cause in result.stderr, result
        with Job(sandbox, name="second"):
            result = sandbox.offramp("signal", "save", check=False)
            assert result.returncode == 2 and "--run" in result.stderr
            assert steer(sandbox, "set", "dt", "-2", "--run", "sim-output") is None
        with job[0].step(0):
            assert real(job[0], "dt") == -2


def test_a_free_running_job_calls_its_functions_and_stops_at_one_step_on_all_ranks(box):
    text = """
import itertools, json, os, offramp
from mpi4py import MPI
comm = MPI.COMM_WORLD
os.environ["OFFRAMP_NODE"] = "abc"[comm.rank]
calls = []
with offramp.Run("sim", "offramp.toml", comm=comm) as run:
    for event in "remeshed", "poke", "own":
        run.bind(event, lambda *_, event=event: calls.append([event, number]))
    for number in itertools.count():
        with run.step(number, 0.0):
            if number == comm.rank:
                run.signal("remeshed")
            if number == 3:
                run.signal("own")
        if number % 50 == 49:
            comm.barrier()
        if run.is_signalled("stop"):
            break
everyone = comm.gather([number, calls])
if comm.rank == 0:
    print(json.dumps(everyone))
"""
    box.config(CONFIG.replace("every = 4", "every = 1000000"))
    command = [*mpirun(3), sys.executable, "-c", text]
    with subprocess.Popen(command, env=box.env, stdout=subprocess.PIPE, text=True) as job:
        try:
            wait_until(lambda: "'remeshed' fires" in box.log(), "the barrier")
            poked = [steer(box, "signal", "poke") + 1 for _ in range(10)]
            last = steer(box, "signal", "stop") + 1
            everyone = json.loads(job.communicate(timeout=60)[0])
        finally:
            job.terminate()
    assert everyone == [everyone[0]] * 3 and everyone[0][0] == last
    calls = everyone[0][1]
    assert [step for event, step in calls if event == "poke"] == poked
    assert ["own", 3] in calls and [event for event, _ in calls].count("remeshed") == 1


def test_a_filter_moves_between_node_and_stager_and_the_files_stay_the_same(sandbox):
    config = '[daemon]\nnodes = 1\n[[filter]]\nname = "fast"\nwhere = "speed > 0.9"\n'
    count = 50_000

    def pulled():
        (stager,) = [daemon for daemon in sandbox.statuses() if daemon["stager"]]
        return stager["runs"][0]["peers"]["pulled_bytes"]

    moved = []
    with cluster(sandbox, "ab", config) as job:
        variables = [rank.define("speed", "f8", [JOINED]) for rank in job]
        for number, place in enumerate(["node", "stager", "node"]):
            sandbox.offramp("move", "fast", place)
            speeds = np.random.default_rng(number).random((2, count))
            before = pulled()
            for rank, var in zip(job, variables, strict=True):
                with rank.step(number):
                    rank.write_block(var, None, [count], speeds[rank.number].copy())
            job.each(lambda rank: rank.flush(-1.0))
            moved.append((pulled() - before) / speeds.nbytes)
            assert_same(stored(sandbox, number, "speed"), speeds[speeds > 0.9])
    assert moved == pytest.approx([0.1, 1, 0.1], abs=0.03)


def test_a_parameter_that_is_set_reaches_triggers_and_filters_on_stagers(sandbox):
    config = """
        daemon = { nodes = 1 }
        parameters = { least = 1000.0, cut = 2 }
        output = { when = "max(x) > least" }
        filter = { where = "x > cut", run_on = "stager" }
    """
    with cluster(sandbox, "ab", config) as job:
        variables = [rank.define("x", "f8", [JOINED]) for rank in job]
        for number, change in enumerate([[], ["least", "0.5"], ["cut", "6"]]):
            if change:
                steer(sandbox, "set", *change)
            for rank, var in zip(job, variables, strict=True):
                with rank.step(number):
                    rank.write_block(var, None, [5], np.arange(5.0) + 5 * rank.number)
    assert steps_of(sandbox, "sim") == [1, 2]
    assert stored(sandbox, 1, "x").tolist() == [3, 4, 5, 6, 7, 8, 9]
    assert stored(sandbox, 2, "x").tolist() == [7, 8, 9]


def test_load_is_shed_while_the_solver_waits_and_recorded(sandbox):
    config = '[daemon]\narena = "4MiB"\n[output]\nshed = true\n'
    with Job(sandbox, config=config) as job:
        field = Field(job, [0, 256], [0, 512])
        with stalled(sandbox, 0):
            writing = job.later(lambda: [field.step(number) for number in range(5)])
            wait_for_waiting_ranks(sandbox)
        writing.result()
        for number in range(5, 60):
            field.step(number)
            job[0].flush(-1.0)
    sizes = []
    for number in range(60):
        with h5py.File(sandbox.dir / f"sim-output/sim-{number:08}.h5") as file:
            u = file["u"]
            stride = u.attrs.get("offramp_stride", [1, 1])
            assert_same(u[...], field.values(number)[:: stride[0], :: stride[1]])
            sizes.append(u.size)
    assert sizes[0] == sizes[-1] == 256 * 512 > min(sizes)
