"""`status`, `top`, `inspect` and `logs`, on runs that are held in a known state."""

import json
import os
import re
import time
from pathlib import Path

import pytest
from support.daemons import stalled, started_daemon, stopped, wait_for_waiting_ranks
from support.data import noise
from support.nodes import Field, cluster, pids, runs
from support.ranks import JOINED, Job
from support.sandbox import wait_until
from support.terminal import COLOUR, offramp_on_terminal

MIB = 2**20


def rows(result):
    print(result.stdout)
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def inspect(sandbox, *flags):
    (daemon,) = json.loads(sandbox.offramp("inspect", "--json", *flags).stdout)
    return daemon["runs"][0]


def write_step(rank, step, size=MIB):
    with rank.step(step):
        rank.write(rank.define("u", "u1", [size]), noise([size], "u1", step))


def frames(terminal):
    """The lines of each screen that top has finished."""
    screens = re.findall(r"\x1b\[H(.*?)\x1b\[J", terminal.text(), re.DOTALL)
    return [COLOUR.sub("", screen).replace("\x1b[K", "").split("\r\n") for screen in screens]


def test_every_node_knows_the_whole_runs_figures(sandbox):
    nodes = "aabcdefghij"  # j is two levels down
    with cluster(sandbox, nodes) as job:
        field = Field(job, [*range(0, 111, 10)], [0, 1000])
        field.step(0)
        job.each(lambda rank: rank.flush(-1.0))
        field.step(1, [10])
        field.step(2, [10])
        flush = job.later(job[10].flush, -1.0)
        expected = {
            "nodes": 10,
            "connected_ranks": 11,
            "waiting_ranks": 1,
            "arena_bytes": 10 * 2**31,
            "accepted_bytes": 13 * 80_000,
            "longest_queue": {"steps": 2, "node": "j"},
        }

        def agreed():
            found = runs(sandbox)
            own = [run["this_node"] for run in found.values()]
            slowest = max((each["slowest_rank"] for each in own), key=lambda r: r["wait_s"])
            sums = {key: sum(each[key] for each in own) for key in ("written_bytes", "held_bytes")}
            wanted = (expected | sums | {"slowest_rank": slowest}).items()
            return (
                all(wanted <= (run["all_nodes"] or {}).items() for run in found.values()) and found
            )

        found = wait_until(agreed, "the figures to reach every node")
        whole = found["c"]["all_nodes"]
        assert whole["fullest_arena"]["node"] == "j" and whole["written_bytes"] >= 11 * 80_000
        assert nodes[whole["slowest_rank"]["rank"]] == whole["slowest_rank"]["node"]
        assert found["a"]["this_node"]["accepted_bytes"] == 2 * 80_000
        shown = rows(sandbox.offramp("status"))
        assert shown.count("job 11 of 11 ranks connected, 1 waiting, on 10 nodes") == 10
        assert shown.count("the longest queue is 2 steps, on j") == 10
        top = rows(sandbox.offramp("top", "-n", "1"))
        assert len([row for row in top if row.startswith("10 nodes 11 1 0% 2 ")]) == 10
        last = json.loads(sandbox.offramp("inspect", "--json").stdout)[-1]["runs"][0]["steps"][0]
        assert last["state"] == "complete" and "had not ended step 1" in last["waits_for"]
        for step in 1, 2:
            field.step(step, range(10))
        flush.result()


@pytest.mark.release_only
def test_a_lost_node_leaves_the_whole_runs_figures(sandbox):
    with cluster(sandbox, "abc", "[daemon]\npeer_timeout = 3") as job:
        wait_until(lambda: (runs(sandbox)["b"]["all_nodes"] or {}).get("nodes") == 3, "all three")
        sandbox.kill_daemon(pids(sandbox)["c"])
        wait_until(lambda: runs(sandbox)["b"]["all_nodes"]["connected_ranks"] == 2, "two")
        assert "node c was given up" in sandbox.offramp("top", "-n", "1").stdout
        job.kill()


def test_inspect_shows_steps_variables_and_ranks_and_what_each_waits_for(sandbox):
    assert "no daemon of yours" in sandbox.offramp("inspect").stdout
    with Job(sandbox, 2) as job:
        field = Field(job, [0, 100, 300], [0, 128])
        with stalled(sandbox, 0):
            field.step(0)
            with job[1].step(5, 0.25):
                field.write(job[1], field.values(5))
                var = job[1].define("atoms/x", "f4", [JOINED, 3])
                job[1].write_block(var, None, [7, 3], noise([7, 3], "f4"))
            flush = job.later(job[1].flush, -1.0)
            wait_for_waiting_ranks(sandbox)
            run = inspect(sandbox)
            shown = rows(sandbox.offramp("inspect"))
            assert [step["step"] for step in inspect(sandbox, "--from", "1")["steps"]] == [5]
        assert run["steps"][0] == {
            "step": 0,
            "time": 0,
            "state": "writing",
            "bytes": 300 * 1024,
            "ranks": "0-1",
            "waits_for": "storage, for 'sim'",
            "variable_count": 1,
            "variables": [
                {"name": "u", "type": "float64", "shape": [300, 128], "constant": False}
                | {"bytes": 300 * 1024, "blocks": 2, "ranks": "0-1"}
            ],
        }
        assert [(r["pid"], r["last_step"], r["waits"]) for r in run["ranks"]] == [
            (job[0].pid, 0, None),
            (job[1].pid, 5, "in flush"),
        ]
        assert 400 * 1024 <= run["ranks"][1]["held_bytes"] <= run["ranks"][1]["granted_bytes"]
        assert "5 0.25 open 200.1 KiB 1 rank 0 has not ended step 5" in shown
        assert "atoms/x float32 [*, 3] 84 B 1 1" in shown
        field.step(5, [0])
        flush.result()
        run = inspect(sandbox)
        assert run["steps"] == [] and run["ranks"][0]["last_step"] == 5


def test_inspect_says_what_it_leaves_out_of_a_crowded_arena(sandbox):
    with Job(sandbox) as job, stalled(sandbox, 0):
        rank = job[0]
        for step in range(70):
            with rank.step(step):
                for i in range(300 if step < 2 else 1):
                    rank.write(rank.define(f"{'v' * 200}{i}", "u1", [1]), noise([1], "u1"))
        wait_until(lambda: rank.state(69) == "pending", "the daemon to hear of the step")
        run = inspect(sandbox)
        assert (run["step_count"], len(run["steps"])) == (70, 64)
        left_out = 300 - len(run["steps"][0]["variables"])
        shown = rows(sandbox.offramp("inspect"))
        assert "run sim: 70 pending steps (64 shown), 1 rank here" in shown
        assert 0 < left_out < 300 and f"and {left_out} more variables" in shown
        assert len(inspect(sandbox, "--from", "69")["steps"][0]["variables"]) == 1


def test_top_redraws_within_the_screen_and_gives_the_terminal_back(sandbox):
    with offramp_on_terminal(sandbox, "top", "--interval", "0.05") as top:
        top.wait_for("no daemon of yours runs")
        assert not top.echoes()
        with Job(sandbox, config='[daemon]\narena = "4MiB"') as job:
            with stalled(sandbox, 0):
                held = job.later(lambda: [write_step(job[0], step) for step in range(4)])
                full = re.compile(r"this node +1 +1 +8\d% +3 +[\d.]+ [KM]iB +0 B +0 \([\d.]+ ")
                wait_until(lambda: any(map(full.search, frames(top)[-1])), "a full arena")
                print("\n".join(frames(top)[-1]))
                assert COLOUR.search(top.text())
            held.result()
            top.wait_for("4 durable")
            with stopped(sandbox.status()["pid"]):
                top.wait_for("has not answered")
            top.resize(30, 4)
            wait_until(lambda: "more lines" in frames(top)[-1][-1], "a small screen")
            assert len(frames(top)[-1]) == 4 and max(map(len, frames(top)[-1])) < 30
        sandbox.wait_for_daemons_to_leave()  # although it is watched
        top.type("q")
        assert top.finish() == 0 and top.echoes() and top.text().endswith("\x1b[?25h\x1b[?1049l")
    with offramp_on_terminal(sandbox, "top") as top:
        top.wait_for("q quits")
        top.type("\x03")
        assert top.finish() == 0 and top.echoes() and "\x1b[?1049l" in top.text()


def test_colour_is_for_terminals_alone_and_a_job_can_be_picked(sandbox):
    with Job(sandbox, env={"SLURM_JOB_ID": "7"}) as job, Job(sandbox, name="other"):
        write_step(job[0], 0)
        job[0].flush(-1.0)
        for command in ["status"], ["inspect"], ["top", "-n", "2", "--interval", "0.01"]:
            piped = sandbox.offramp(*command, "--job", "7").stdout
            assert "job 7" in piped and "other" not in piped and "\x1b" not in piped
            for env, has_colour in (
                ({}, True),
                ({"NO_COLOR": "1"}, False),
                ({"TERM": "dumb"}, False),
            ):
                with offramp_on_terminal(sandbox, *command, env=env) as terminal:
                    assert terminal.finish() == 0 and ("\x1b" in terminal.text()) == has_colour
        assert "no daemon of job 8" in sandbox.offramp("status", "--job", "8").stdout
        looks = sandbox.offramp("top", "--json", "-n", "2", "--interval", "0.01", "--job", "7")
        _, (daemon,) = map(json.loads, looks.stdout.splitlines())
        own = daemon["runs"][0]["this_node"]
        assert own == daemon["runs"][0]["all_nodes"] and own["accepted_bytes"] == MIB
        assert MIB // 10 <= own["accepted_bytes_per_s"] <= MIB
    for wrong in ["top", "-n", "-1"], ["top", "--interval", "0"], ["logs", "--level", "loud"]:
        assert sandbox.offramp(*wrong, check=False).returncode == 2


def test_logs_picks_by_job_and_level_and_follows_a_rotation(sandbox):
    def logs(*flags):
        result = sandbox.offramp("logs", "--json", *flags)
        return [json.loads(line) for line in result.stdout.splitlines()]

    assert "no daemon of yours has run" in sandbox.offramp("logs", check=False).stderr
    with started_daemon(sandbox, "--cores=0", env={"OFFRAMP_JOB": "7"}) as seventh:
        with Job(sandbox, env={"OFFRAMP_JOB": "7"}) as job:
            job[0].begin_step(3, 0.0)
            job.kill()
        with started_daemon(sandbox) as other:
            pass
    assert sandbox.offramp("logs").stdout == sandbox.log()
    assert {line["pid"] for line in logs("--job", "7")} == {seventh.pid, seventh.worker}
    assert {line["pid"] for line in logs()} == {
        seventh.pid,
        seventh.worker,
        other.pid,
        other.worker,
    }
    assert logs("-n", "2") == logs()[-2:]
    assert "step 3 of output 'sim' is partial" in logs("--level", "error")[0]["text"]
    assert "nothing of job 8" in sandbox.offramp("logs", "--job", "8", check=False).stderr

    (log,) = sandbox.runtime.glob("*.log")
    with offramp_on_terminal(sandbox, "logs", "-f", "-n", "1") as terminal:
        terminal.wait_for("leaving")
        with log.open("a") as file:
            file.write("old \x1b[2J\n")
        log.rename(log.with_suffix(".1.log"))
        log.write_text("new\n")
        terminal.wait_for("leaving\r\nold \\x1b[2J\r\nnew\r\n")
    assert [line["text"] for line in logs("-n", "2")] == ["old \x1b[2J", "new"]


@pytest.mark.release_only
def test_verify_shows_its_progress_on_a_terminal_and_wipes_it(sandbox):
    with Job(sandbox) as job:
        for step in range(2):
            write_step(job[0], step)
    first = sandbox.dir / "sim-output/sim-00000000.h5"
    os.truncate(first, 2**31)  # which takes a while to read
    with offramp_on_terminal(sandbox, "verify", "sim-output") as terminal:
        io = Path(f"/proc/{terminal.process.pid}/io")
        wait_until(lambda: int(io.read_text().split()[1]) > 16 * MIB, "it to be in that file")
        with stopped(terminal.process.pid):
            time.sleep(0.3)  # short work shows none
        assert terminal.finish() == 1
        shown = r"\r\[#{5}\.{5}] checked 1 of 2 steps, 1 MiB\x1b\[K\r\x1b\[K2 durable"
        assert re.match(shown, terminal.text())
