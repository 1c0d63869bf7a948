"""`offramp drain` and `offramp stop`, whose exit status must tell the truth about the steps."""

import contextlib
import json
import subprocess
import time

from support.daemons import stalled, started_daemon, stopped
from support.data import assert_same, noise, states, stored
from support.ranks import DAEMON, Job, fails
from support.sandbox import TIMEOUT_S, wait_until
from support.terminal import offramp_on_terminal

JOB = {"SLURM_JOB_ID": "4711"}


def write_step(rank, step):
    with rank.step(step):
        rank.write(rank.define("u", "f8", [1000]), noise([1000], seed=step))


def drain(sandbox, *flags, status=0):
    result = sandbox.offramp("drain", "--json", *flags, check=False)
    assert result.returncode == status, result
    return json.loads(result.stdout)


def test_drain_keeps_its_deadline_and_then_saves_a_killed_jobs_steps(sandbox):
    with started_daemon(sandbox, env=JOB) as daemon, Job(sandbox, env=JOB) as job:
        assert drain(sandbox, "--job", "4712")["daemons"] == 0
        assert not sandbox.status()["draining"]
        with stalled(sandbox, 0):
            write_step(job[0], 0)
            job.kill()
            late = drain(sandbox, "--job", "4711", "--timeout", "1", status=3)
            assert (late["ok"], late["timed_out"], late["steps"]["pending"]) == (False, True, 1)
            assert "step 0 of output 'sim' is still being written" in late["waits_for"]
            waiting = subprocess.Popen(
                [sandbox.bin / "offramp", "drain"],
                env=sandbox.env | JOB,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            progress = waiting.stderr.readline()
            assert progress.startswith("offramp: 1 pending") and "\x1b" not in progress
        assert waiting.communicate(timeout=TIMEOUT_S)[0] == "drained: 1 durable\n"
        assert (waiting.returncode, daemon.wait(TIMEOUT_S)) == (0, 0)
    assert_same(stored(sandbox, 0, "u"), noise([1000], seed=0))


def test_drain_tells_of_a_loss_even_after_the_daemon_has_left(sandbox):
    with started_daemon(sandbox), Job(sandbox) as job:
        write_step(job[0], 0)
        job[0].begin_step(1, 1.0)
        job.kill()
        first = drain(sandbox, status=1)
    assert "step 1 of output 'sim' is partial" in first["error"]
    assert states(sandbox) == {0: "durable", 1: "partial"}
    assert drain(sandbox, status=1) == first
    with Job(sandbox, name="next"):
        pass
    assert drain(sandbox)["error"] is None


def test_drain_gives_up_on_a_stopped_daemon_and_tells_of_a_killed_one(sandbox):
    with started_daemon(sandbox) as daemon:
        with stopped(sandbox.status()["pid"]):
            result = sandbox.offramp("drain", "--timeout", "0.3", check=False)
            assert result.returncode == 3
            assert f"process {daemon.worker} does not answer" in result.stderr
            sandbox.kill_daemon(daemon.worker)
        daemon.wait(TIMEOUT_S)
    for flags in [], ["--all"], ["--all"]:
        assert "the daemon has died" in drain(sandbox, *flags, status=1)["error"]


def test_stop_saves_what_live_ranks_had_ended_and_shows_its_progress(sandbox):
    with Job(sandbox, env=JOB) as job:
        assert "serve 4711: give --job or --all" in drain(sandbox, status=2)["error"]
        with contextlib.ExitStack() as stall:
            stall.enter_context(stalled(sandbox, 0))
            write_step(job[0], 0)
            with offramp_on_terminal(sandbox, "stop", "--job", "4711", columns=50) as terminal:
                terminal.wait_for("\r[..........] 1 pending, 0 B written; run 'sim': s\x1b[K")
                stall.close()
                assert terminal.finish() == 0
                assert terminal.text().endswith("\r\x1b[K\x1b[32mdrained\x1b[0m: 1 durable\r\n")
        time.sleep(1)  # so that the next call checks on the daemon before it reads from it
        with fails(DAEMON, "told to stop", "still writes"):
            job[0].begin_step(1, 1.0)
        with fails(DAEMON, "told to stop"):
            job.close()
    assert_same(stored(sandbox, 0, "u"), noise([1000], seed=0))


def test_stop_counts_the_steps_of_a_daemon_that_offramp_run_started(sandbox):
    with Job(sandbox, prefix=[sandbox.bin / "offramp", "run", "--"]) as job:
        write_step(job[0], 0)
        result = sandbox.offramp("stop", "--job", sandbox.status()["job"])
        assert result.stdout == "drained: 1 durable\n"
        with fails(DAEMON):
            job.close()


def test_drain_all_ends_every_daemon(sandbox):
    with started_daemon(sandbox, env=JOB), started_daemon(sandbox):
        assert drain(sandbox, "--all")["daemons"] == 2
        wait_until(lambda: not sandbox.daemons(), "the daemons to leave")
    with started_daemon(sandbox, env=JOB) as daemon:
        sandbox.kill_daemon(daemon.worker)
    assert "the daemon has died" in drain(sandbox, "--all", status=1)["error"]
    assert drain(sandbox, "--all")["daemons"] == 0
    drain(sandbox, "--job", "4711", status=1)


def test_drain_refuses_what_it_cannot_mean(sandbox):
    wrong = ["--timeout=-1"], ["--timeout=soon"], ["--timeout=nan"], ["--job", ""]
    for flags in *wrong, ["--all", "--job=1"]:
        assert flags[0].split("=")[0] in drain(sandbox, *flags, status=2)["error"]
