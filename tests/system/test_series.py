"""Which steps the XDMF file lists, through restarts, crashes and faults."""

import contextlib

from support.data import assert_same, noise, states
from support.ranks import PARTIAL, Failure, Job, fails
from support.xdmf import NODES, Viewer, put


def field(step, run=0):
    return noise([2 + run, 3, 4], seed=step)


def advance(rank, steps, run=0, names=("u",)):
    for step in steps:
        with rank.step(step, step / 4):
            for name in names:
                put(rank, name, field(step, run))
        rank.flush(-1.0)


def assert_series(sandbox, runs, name="u"):
    """runs has, for each step that must be listed, the run that wrote it."""
    viewer = Viewer(sandbox)
    assert viewer.times == [step / 4 for step in runs]
    for step, run in runs.items():
        assert_same(viewer.grid(step / 4).on[NODES][name], field(step, run).ravel())


def test_the_series_follows_the_run_and_its_restarts(sandbox):
    with Job(sandbox) as job:
        for step in range(5):
            advance(job[0], [step])
            assert_series(sandbox, dict.fromkeys(range(step + 1), 0))
    with Job(sandbox) as job:
        job[0].resume(1)
        assert_series(sandbox, dict.fromkeys(range(5), 0))
        advance(job[0], [3], run=1)
        assert_series(sandbox, {0: 0, 1: 0, 3: 1})
    with Job(sandbox, config="[output]\nxdmf = false") as job:
        advance(job[0], [1, 2], run=2)
    assert_series(sandbox, {0: 0})
    with Job(sandbox) as job, job[0].step(0):
        put(job[0], "nothing to show", noise([3]))
    assert not list(sandbox.dir.glob("sim-output/*xdmf*"))


def test_only_the_steps_that_are_kept_and_whole_are_listed(sandbox):
    config = "[output]\nkeep_last = 2"
    with Job(sandbox, config=config) as job:
        for step in range(4):
            advance(job[0], [step])
            assert_series(sandbox, dict.fromkeys(range(max(step - 1, 0), step + 1), 0))
    with Job(sandbox, config=config) as job:
        advance(job[0], [4], run=1)
        with contextlib.suppress(Failure), job[0].step(5):
            put(job[0], "u", field(5, 1))
            put(job[0], "twice", noise([2]), index=[0, 0])
        with fails(PARTIAL):
            job[0].close()
    assert states(sandbox)[5] == "partial"
    assert_series(sandbox, {3: 0, 4: 1})


def test_a_long_series_is_not_copied_for_each_step_and_loses_none_in_a_crash(sandbox):
    names = [letter * 1000 for letter in "abcde"]
    xdmf, backlog = (sandbox.dir / "sim-output" / n for n in ("sim.xdmf", ".sim.xdmf.backlog"))

    def advance_to_a_backlog(rank, step):
        while step < 30 or not backlog.exists():
            assert step < 200
            advance(rank, [step], names=names)
            step += 1
        assert 20 < len(Viewer(sandbox).times) < step
        return step

    with Job(sandbox) as job:
        count = advance_to_a_backlog(job[0], 0)
        (daemon,) = sandbox.daemons()
        sandbox.kill_daemon(daemon)
        job.kill()
    sandbox.wait_for_daemons_to_leave()
    with backlog.open("a") as file:
        file.write(f"<!--step {count}--><Grid Name=")
    with Job(sandbox) as job:
        assert len(Viewer(sandbox).times) == count
        count = advance_to_a_backlog(job[0], count)
    assert_series(sandbox, dict.fromkeys(range(count), 0), names[0])
    assert list(xdmf.parent.glob("*xdmf*")) == [xdmf]


def test_an_xdmf_file_that_cannot_be_written_costs_no_step_and_catches_up(sandbox):
    with Job(sandbox) as job:
        advance(job[0], [0])
        obstacle = sandbox.dir / "sim-output/.sim.xdmf.tmp"
        obstacle.mkdir()
        advance(job[0], [1, 2])
        assert_series(sandbox, {0: 0})
        obstacle.rmdir()
    assert states(sandbox) == dict.fromkeys(range(3), "durable")
    assert "sim.xdmf is out of date for now" in sandbox.log()
    assert_series(sandbox, dict.fromkeys(range(3), 0))
