"""`offramp run` with ranks and stagers on other nodes than its own."""

import json
import shlex

import pytest
from support.daemons import stalled
from support.data import assert_same, states, stored
from support.nodes import Field, cluster, pids, runs
from support.sandbox import mpirun, wait_until

# On one host, each copy needs a node's name of its own.
NAMED = ["sh", "-c", 'OFFRAMP_NODE=io$OMPI_COMM_WORLD_RANK exec "$@"', "sh"]
LAUNCHER = shlex.join([*mpirun(2), *NAMED])


def launched(sandbox, nodes, *flags, **options):
    """`offramp run` is on the node named h."""
    prefix = [sandbox.bin / "offramp", "run", "--json", *flags, "--"]
    prefix += options.pop("within", [])
    return cluster(sandbox, nodes, prefix=prefix, env={"OFFRAMP_NODE": "h"}, **options)


def summary(job):
    (line,) = [line for line in job.log.read_text().splitlines() if line.startswith("{")]
    return json.loads(line)


def litter(sandbox):
    return list(sandbox.dir.rglob(".offramp-run-*"))


def abandon(job):
    """The command succeeds, but no rank closes."""
    for rank in job:
        rank.run = None
        rank.send("quit")


def counts(durable=0, partial=0):
    return {"durable": durable, "partial": partial, "skipped": 0, "failed": 0}


@pytest.mark.parametrize("nodes", ["ab", "ha", "ah"])
@pytest.mark.release_only
def test_flags_reach_every_node_and_a_run_counts_once(sandbox, nodes):
    with launched(sandbox, nodes, "--arena", "8MiB", config='[daemon]\narena = "1GiB"') as job:
        field = Field(job, [0, 10, 30])
        field.step(0)
        arenas = {d["node"]: d["arena"]["bytes"] for d in sandbox.statuses() if d["runs"]}
        assert arenas == dict.fromkeys(nodes, 2**23)
        assert [folder.stat().st_mode & 0o777 for folder in litter(sandbox)] == [0o700]
    assert job.status == 0
    assert (summary(job)["runs"], summary(job)["steps"]) == (1, counts(durable=1))
    assert_same(stored(sandbox, 0, "u"), field.values(0))
    assert not litter(sandbox)


@pytest.mark.release_only
def test_it_waits_for_a_run_elsewhere_and_fails_for_its_partial_step(sandbox):
    with launched(sandbox, "ab") as job:
        field = Field(job, [0, 10, 30])
        with stalled(sandbox, 0):
            field.step(0)
            field.step(1, ranks=[0])
            abandon(job)
            wait_until(lambda: "has not ended on node a" in job.log.read_text(), "word of the wait")
            assert job.process.poll() is None
    assert job.status == 1
    assert summary(job)["command_status"] == 0
    assert summary(job)["steps"] == counts(durable=1, partial=1)
    assert "step 1 of output 'sim' is partial" in summary(job)["error"]
    assert_same(stored(sandbox, 0, "u"), field.values(0))
    assert not litter(sandbox)


def test_the_report_of_a_dead_daemon_is_said_to_be_missing(sandbox):
    with launched(sandbox, "a") as job:
        sandbox.kill_daemon(pids(sandbox)["a"])
        abandon(job)
    assert job.status == 1
    assert "the report of its daemon on node a is missing" in summary(job)["error"]
    assert not litter(sandbox)


def test_it_waits_for_the_successor_of_a_dead_daemon(sandbox):
    with launched(sandbox, "abc", "--peer-timeout", "3") as job:
        field = Field(job, [0, 10, 20, 30])
        field.step(0, ranks=[1, 2])
        sandbox.kill_daemon(pids(sandbox)["a"])
        abandon(job)
    assert states(sandbox) == {0: "partial"}
    assert job.status == 1
    assert summary(job)["steps"] == counts(partial=1)
    assert "on node a is missing" in summary(job)["error"]
    assert "lacks rank 0" in summary(job)["error"]


@pytest.mark.parametrize(("node", "known"), [("a", 0), ("h", 1)])
@pytest.mark.release_only
def test_a_run_works_though_its_node_does_not_see_the_folder(sandbox, node, known):
    within = ["env", f"OFFRAMP_REPORTS={sandbox.dir}/unseen"]
    with launched(sandbox, node, within=within) as job:
        Field(job, [0, 10]).step(0)
    assert states(sandbox) == {0: "durable"}
    assert (job.status, summary(job)["runs"]) == (0, known)
    assert "`offramp run` may not learn the outcome" in sandbox.log()


def test_a_launcher_starts_stagers_that_write_and_then_leave(sandbox):
    directory = sandbox.dir / "a $HOME 'b"
    directory.mkdir()
    flags = ["--nodes", "2", "--cores", "0", "--stager-launcher", LAUNCHER]
    config = f'[output]\ndirectory = "{sandbox.dir}/sim-output"'
    with launched(sandbox, "ab", *flags, cwd=directory, config=config, open=False) as job:
        job.config = str(sandbox.dir / job.config)
        for step in range(2):
            job.open()
            field = Field(job, [0, 300, 600], [0, 1024])
            field.step(step)
            job.each(lambda rank: rank.flush(-1.0))
            written = {node: run["written_bytes"] for node, run in runs(sandbox).items()}
            assert written["b"] == 0 and min(written["io0"], written["io1"]) > 1e6
            job.close()
    assert job.status == 0
    assert (summary(job)["runs"], summary(job)["steps"]) == (2, counts(durable=2))
    assert not {"io0", "io1"} & set(pids(sandbox))
    assert "launcher" not in job.log.read_text()
    assert_same(stored(sandbox, 1, "u"), field.values(1))
    assert not list(directory.iterdir())


def test_the_command_is_not_run_without_its_stagers(sandbox):
    for flags, status, words in [
        (["--stager-launcher", "false"], 1, "ended with status 1, and 0 of 1 stagers"),
        (["--stager-launcher", "./absent", "--nodes", "3"], 1, "status 127, and 0 of 3 stagers"),
        (["--stager-launcher", "kill $PPID; sleep 60; :"], 1, "a signal ended the wait"),
        (["--stager-launcher", "env", "--rendezvous", "here"], 2, "excludes"),
    ]:
        result = sandbox.offramp("run", *flags, "--", "touch", "ran", check=False)
        assert result.returncode == status and words in result.stderr
    assert not list(sandbox.dir.iterdir())


def test_if_it_is_killed_its_stagers_finish_the_run_and_the_folder_goes(sandbox):
    with launched(sandbox, "h", "--nodes", "1", "--stager-launcher", "env") as job:
        field = Field(job, [0, 1000])
        job.process.kill()
        wait_until(lambda: not litter(sandbox), "the folder to go")
        field.step(0)
    assert_same(stored(sandbox, 0, "u"), field.values(0))
    sandbox.wait_for_daemons_to_leave()
    assert not litter(sandbox)
