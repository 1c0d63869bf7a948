"""How a daemon starts, where it runs, whom it serves and when it leaves."""

import contextlib
import itertools
import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from support.daemons import (
    arena_bytes,
    descriptor_count,
    private_bytes,
    stalled,
    started_daemon,
    stat,
    status_number,
    stopped,
    threads,
    wait_for_log,
    wait_for_waiting_ranks,
)
from support.data import assert_same, noise, states, stored
from support.nodes import Field
from support.ranks import CONFIG, DAEMON, JOINED, PARTIAL, STORAGE, TIMEOUT, Job, fails
from support.sandbox import wait_until

MIB = 2**20
CPUS = sorted(os.sched_getaffinity(0))


def write_step(rank, step=0, value=7):
    with rank.step(step):
        rank.write_block(rank.define("u", "i4", [JOINED]), None, [1], np.int32([value]))


def values(sandbox, step=0, name="sim", directory=None):
    return stored(sandbox, step, "u", output=name, directory=directory or f"{name}-output").tolist()


def core_of(cpu):
    siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
    spans = [[int(edge) for edge in span.split("-")] for span in siblings.split(",")]
    return {number for span in spans for number in range(span[0], span[-1] + 1)}


two_cores = pytest.mark.skipif(set(CPUS) <= core_of(CPUS[0]), reason="this machine has one core")


def affinities(pid):
    found = []
    for thread in threads(pid):
        with contextlib.suppress(ProcessLookupError):  # io_uring's workers come and go
            found.append(os.sched_getaffinity(thread))
    return found


def test_a_run_starts_a_daemon_that_holds_nothing_of_it_and_leaves_with_it(sandbox):
    with Job(sandbox, 2) as job:
        (daemon,) = sandbox.daemons()
        assert os.getsid(daemon) != os.getsid(job[0].pid)
        assert os.readlink(f"/proc/{daemon}/cwd") == "/"
        with stopped(daemon):
            held = {os.readlink(fd) for fd in Path(f"/proc/{daemon}/fd").iterdir()}
        assert not [name for name in held if name.startswith(("pipe:", "/dev/pts", str(job.log)))]
        job.each(write_step)
        job.close()
        sandbox.wait_for_daemons_to_leave()  # though the ranks still live
        assert not list(sandbox.runtime.glob("*.sock"))
    assert job.log.read_text() == ""
    assert values(sandbox) == [7, 7]


def test_the_library_starts_no_thread_handles_no_signal_and_keeps_nothing_after_close(sandbox):
    def traces(pid):
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        signals = [line for line in lines if line.startswith(("SigBlk", "SigIgn", "SigCgt"))]
        return signals, threads(pid), Path(f"/proc/{pid}/task/{pid}/children").read_text()

    with Job(sandbox, open=False) as job:
        pid = job[0].pid
        before, descriptors = traces(pid), descriptor_count(pid)
        for step in range(20):  # each open may meet the last one's daemon as it leaves
            job.open()
            write_step(job[0], step)
            assert traces(pid) == before
            job.close()
        assert (descriptor_count(pid), arena_bytes(pid)) == (descriptors, 0)
    assert states(sandbox) == dict.fromkeys(range(20), "durable")


def test_a_daemon_that_is_slow_to_start_is_waited_for(sandbox):
    slow = sandbox.dir / "slow"
    slow.write_text('#!/bin/sh\nsleep 1\nexec "$REAL" "$@"\n')
    slow.chmod(0o755)
    with Job(sandbox, 2, env={"OFFRAMP_DAEMON": slow, "REAL": sandbox.bin / "offrampd"}) as job:
        job.each(write_step)
    assert values(sandbox) == [7, 7]


def test_sixteen_ranks_race_to_start_one_daemon_and_piped_output_ends_with_the_job(sandbox):
    piped = ["bash", "-o", "pipefail", "-c", '"$@" 2>&1 | cat', "bash"]
    with contextlib.ExitStack() as other_job:
        with Job(sandbox, 16, prefix=piped, open=False) as job:
            job.each(lambda rank: rank.open(f"sim{rank.number}", alone=True))
            assert sandbox.status()["run_count"] == 16
            wait_until(lambda: len(sandbox.daemons()) == 1, "the losers to leave")
            job.each(lambda rank: write_step(rank, value=rank.number))
            job.close()
            job.open()
            job.each(lambda rank: write_step(rank, value=rank.number))
            other_job.enter_context(Job(sandbox, name="other"))
        assert job.status == 0 and len(sandbox.daemons()) == 1
    assert [values(sandbox, name=f"sim{n}") for n in range(16)] == [[n] for n in range(16)]
    assert values(sandbox) == list(range(16))


@two_cores
def test_every_thread_of_the_daemon_stays_on_a_core_that_no_rank_is_bound_to(sandbox):
    with Job(sandbox, prefix=["taskset", "-c", CPUS[-1]]) as job:
        for step in range(3):
            with job[0].step(step):
                job[0].write(job[0].define("u", "f8", [2**20]), noise([2**20]))
        job[0].flush(-1.0)
        daemon = sandbox.status()
        own = os.sched_getaffinity(daemon["pid"])
        assert own == core_of(min(own)) and CPUS[-1] not in own
        assert all(cpus <= own for cpus in affinities(daemon["pid"]))
        assert os.getpriority(os.PRIO_PROCESS, daemon["pid"]) == os.nice(0)
        assert not daemon["low_priority"] and f"pinned to CPU {daemon['cpus']}" in sandbox.log()


@two_cores
def test_with_no_free_core_the_daemon_runs_at_low_priority_and_says_so(sandbox):
    with Job(sandbox, 2, open=False) as job:
        os.sched_setaffinity(job[0].pid, CPUS[:1])
        os.sched_setaffinity(job[1].pid, set(range(os.cpu_count())) - {CPUS[0]})
        job.open()
        job.each(write_step)
        job[0].flush(-1.0)
        daemon = sandbox.status()
        assert daemon["low_priority"] and "low priority" in sandbox.offramp("status").stdout
        assert {stat(thread)[16] for thread in threads(daemon["pid"])} == {"10"}
    assert "no core is free of ranks: running at low priority" in sandbox.log()
    assert values(sandbox) == [7, 7]


def test_a_wanted_core_is_taken_and_one_outside_the_cpuset_is_refused_by_name(sandbox):
    outside = sandbox.config('[daemon]\ncpus = "1000"')
    words = '"1000"', "outside this job's cpuset"
    with Job(sandbox, 2, config=f'[daemon]\ncpus = "{CPUS[0]}"', open=False) as job:
        job.all_fail(lambda rank: rank.open("sim", outside), CONFIG, *words)
        job.open()
        assert all(cpus == {CPUS[0]} for cpus in affinities(sandbox.status()["pid"]))
    sandbox.wait_for_daemons_to_leave()
    for command in (
        ["offramp", "check", outside],
        ["offramp", "run", "--cpus", "1000", "--", "touch", "ran"],
        ["offrampd", "--cpus", "1000"],
    ):
        result = sandbox.run(sandbox.bin / command[0], *command[1:], check=False, timeout_s=20)
        assert result.returncode != 0 and all(word in result.stderr for word in words)
    assert not (sandbox.dir / "ran").exists()


def test_a_run_needs_no_privilege(sandbox):
    """Without its capabilities, root may do only what any owner of these files may."""
    prefix = ["setpriv", "--no-new-privs", *["--bounding-set=-all"] * (os.geteuid() == 0)]
    with Job(sandbox, 2, prefix=prefix) as job:
        assert (
            "CapEff:\t0000000000000000"
            in Path(f"/proc/{sandbox.status()['pid']}/status").read_text()
        )
        field = Field(job, [0, 4, 9])
        field.step(0)
    assert_same(stored(sandbox, 0, "u"), field.values(0))


def test_with_no_cores_end_step_returns_only_when_the_step_is_durable(sandbox):
    with Job(sandbox, 2, config="[daemon]\ncores = 0") as job:
        with stalled(sandbox, 0):
            ends = [job.later(write_step, rank) for rank in job]
            wait_for_waiting_ranks(sandbox, 2)
            assert not any(end.done() for end in ends)
        for end in ends:
            end.result()
        for step in range(1, 4):
            job.each(lambda rank, step=step: write_step(rank, step, step + rank.number))
            assert states(sandbox)[step] == "durable" and values(sandbox, step) == [step, step + 1]
        assert not sandbox.status()["low_priority"]
    assert "output is synchronous" in sandbox.log()


def test_runs_of_one_name_in_two_directories_share_a_daemon_and_one_may_end(sandbox):
    for name in "ab":
        (sandbox.dir / name).mkdir()
    with Job(sandbox, 2, cwd=sandbox.dir / "a") as first:
        with Job(sandbox, cwd=sandbox.dir / "b") as second:
            assert [run["name"] for run in sandbox.status()["runs"]] == ["sim", "sim"]
            first.each(lambda rank: write_step(rank, 0, 1))
            write_step(second[0], 0, 2)
        with Job(sandbox, name="crash") as third:
            third[0].begin_step(0, 0.0)
            third.kill()
        first.each(lambda rank: write_step(rank, 1, 3))
    assert [values(sandbox, step, directory="a/sim-output") for step in (0, 1)] == [[1, 1], [3, 3]]
    assert values(sandbox, directory="b/sim-output") == [2]


def test_one_runs_stalled_storage_does_not_hold_up_another_run(sandbox):
    with Job(sandbox) as slow, Job(sandbox, name="quick") as quick, stalled(sandbox, 0):
        for step in range(3):
            write_step(slow[0], step)
            write_step(quick[0], step)
        quick.close()
        assert len(states(sandbox, "quick", "quick-output")) == 3 and states(sandbox) == {}


@pytest.mark.parametrize("job_id", ["", "another"], ids=["one_daemon", "two_daemons"])
def test_a_second_run_in_one_directory_is_refused_with_the_name_of_the_first(sandbox, job_id):
    (sandbox.dir / "alias").symlink_to("sim-output")
    config = '[output]\ndirectory = "alias"'
    with (
        Job(sandbox) as first,
        Job(sandbox, name="late", config=config, env={"OFFRAMP_JOB": job_id}, open=False) as second,
    ):
        with fails(STORAGE, "sim-output is in use", "run 'sim'", f"process {first[0].pid}"):
            second.open()
        write_step(first[0])
        first.close()
        second.open()
    assert values(sandbox) == [7]


def test_each_job_and_node_name_has_a_daemon_of_its_own(sandbox):
    places = [{}, {"SLURM_JOB_ID": "12"}, {"OFFRAMP_NODE": "n1"}, {"OFFRAMP_NODE": "../n 2"}]
    with contextlib.ExitStack() as jobs:
        for number, env in enumerate(places):
            jobs.enter_context(Job(sandbox, name=f"sim{number}", env=env))
        daemons = json.loads(sandbox.offramp("status", "--json").stdout)
        assert sorted(daemon["pid"] for daemon in daemons) == sorted(sandbox.daemons())
    nodes = {daemon["runs"][0]["name"]: daemon["node"] for daemon in daemons}
    host = os.uname().nodename
    assert nodes == {"sim0": host, "sim1": host, "sim2": "n1", "sim3": "../n 2"}


def test_a_runtime_folder_may_be_longer_than_a_sockets_path(sandbox):
    sandbox.env["OFFRAMP_RUNTIME_DIR"] = str(sandbox.runtime / ("long name " * 20))
    with Job(sandbox) as job:
        write_step(job[0])
        assert sandbox.status()["run_count"] == 1
    assert values(sandbox) == [7]


def test_a_daemon_that_already_runs_keeps_its_settings_and_logs_the_difference(sandbox):
    with (
        Job(sandbox, config='[daemon]\narena = "8MiB"'),
        Job(sandbox, name="b", config='[daemon]\narena = "1GiB"\ncores = 2') as second,
    ):
        write_step(second[0])
        assert sandbox.status()["arena"]["bytes"] == 8 * MIB
    assert "run 'b' asks for cores = 2 and arena = 1 GiB" in sandbox.log()
    assert "keeps cores = 1, arena = 8 MiB" in sandbox.log()


@pytest.mark.parametrize(
    ("flags", "env"),
    [(["--arena", "8MiB"], {"OFFRAMP_ARENA": "4MiB"}), ([], {"OFFRAMP_ARENA": "8MiB"})],
    ids=["flag", "environment"],
)
def test_a_daemon_started_by_hand_keeps_what_it_was_given(sandbox, flags, env):
    with started_daemon(sandbox, *flags, env=env), Job(sandbox, config='[daemon]\narena = "1GiB"'):
        assert sandbox.status()["arena"]["bytes"] == 8 * MIB
    assert "arena = 1 GiB" in sandbox.log() and "arena = 8 MiB" in sandbox.log()


def test_a_daemon_started_by_hand_stays_between_runs_and_gives_their_memory_back(sandbox):
    with started_daemon(sandbox) as daemon:
        before = None
        for step in range(3):
            with Job(sandbox) as job:
                write_step(job[0], step)
            wait_until(lambda: arena_bytes(daemon.worker) == 0, "the segments to be freed")
            before = before or descriptor_count(daemon.worker)
        wait_until(lambda: descriptor_count(daemon.worker) <= before, "descriptors to be closed")
        assert sandbox.status()["arena"]["granted_bytes"] == 0
        rival = sandbox.run(sandbox.bin / "offrampd", check=False)
        assert rival.returncode == 2 and "already serves" in rival.stderr
    assert daemon.returncode == 0 and not list(sandbox.runtime.glob("*.sock"))


def test_sigterm_lets_runs_finish_and_refuses_new_ones(sandbox):
    with started_daemon(sandbox) as daemon:
        with Job(sandbox) as job, Job(sandbox, name="late", open=False) as late:
            daemon.terminate()
            wait_for_log(sandbox, "leaving when the runs have ended")
            with fails(DAEMON, "takes no new run"):
                late.open()
            write_step(job[0])
        assert daemon.wait(30) == 0
    assert values(sandbox) == [7]


def test_a_second_signal_ends_the_runs_but_writes_what_was_accepted(sandbox):
    with started_daemon(sandbox) as daemon, Job(sandbox) as job:
        with stalled(sandbox, 0):
            write_step(job[0])
            job[0].begin_step(1, 1.0)
            daemon.terminate()
            wait_for_log(sandbox, "leaving when the runs have ended")
            daemon.send_signal(signal.SIGINT)
            wait_for_log(sandbox, "told to stop")
            with fails(DAEMON, "told to stop"):
                job.close()
        assert daemon.wait(30) == 1
    assert states(sandbox) == {0: "durable", 1: "partial"} and values(sandbox) == [7]


def test_wrong_flags_of_the_daemon_are_named(sandbox):
    for flags in ["--arena", "1"], ["--cores", "many"], ["--colour"]:
        result = sandbox.run(sandbox.bin / "offrampd", *flags, check=False)
        assert result.returncode == 2 and flags[0] in result.stderr


@pytest.mark.release_only
def test_the_daemon_needs_under_64_mib_of_its_own_and_sleeps_when_idle(sandbox):
    def wakings(pid):
        return sum(status_number(thread, "voluntary_ctxt_switches") for thread in threads(pid))

    def sleeps_for_a_while(pid):
        before = wakings(pid)
        time.sleep(1.2)
        return wakings(pid) == before

    field = noise([64, 256, 256])
    with Job(sandbox) as job:
        var = job[0].define("u", "f8", [64, 256, 512])
        for step in range(2):
            with job[0].step(step):
                for half in 0, 256:  # which the daemon has to interleave
                    job[0].write_block(var, [0, 0, half], field.shape, field)
        job[0].flush(-1.0)
        pid = sandbox.status()["pid"]
        assert private_bytes(pid) + status_number(pid, "RssFile") * 1024 < 64 * MIB
        wait_until(lambda: sleeps_for_a_while(pid), "the daemon to sleep", timeout_s=10)
    assert_same(stored(sandbox, 1, "u"), np.dstack([field, field]))


@two_cores
def test_with_roles_one_core_compresses_and_the_other_writes(sandbox):
    writing, analysing = CPUS[0], min(set(CPUS) - core_of(CPUS[0]))
    config = f"""
        [daemon]
        cores = 2
        analysis_cores = 1
        cpus = "{writing},{analysing}"
        [output]
        compress = "deflate"
        level = 3
    """
    with Job(sandbox, config=config) as job:
        field = Field(job, [0, 4096], [0, 1024])
        pid = sandbox.status()["pid"]
        steps = itertools.count()

        def is_compressing():
            if sandbox.status()["runs"][0]["steps"]["pending"] == 0:
                field.step(next(steps))
            return {analysing} in map(os.sched_getaffinity, threads(pid))

        wait_until(is_compressing, "a worker on the analysis core")
        job[0].flush(-1.0)
        assert {frozenset(os.sched_getaffinity(t)) for t in threads(pid)} == {frozenset([writing])}
    assert_same(stored(sandbox, 0, "u"), field.values(0))


def test_a_synchronous_step_gives_up_on_a_rank_that_passed_it_over_and_loses_nothing(sandbox):
    with Job(sandbox, 2, config='[daemon]\ncores = 0\nclose_timeout = "1s"') as job:
        field = Field(job, [0, 5, 10])
        job[0].begin_step(0, 0.0)
        field.write(job[0], field.values(0))
        assert job[0].end_step() == TIMEOUT
        assert "rank 1 has not ended step 0" in job[0].error
        job[1].close()
        with fails(PARTIAL, "rank 1 never ended it"):
            job[0].close()
    assert_same(stored(sandbox, 0, "u", partial=True), field.values(0, without=[1]))
