"""Write slots, seen from the benchmark's model of crowded storage."""

import sys
import time
from pathlib import Path

import pytest
from support.data import assert_same, stored
from support.nodes import Field, cluster
from support.sandbox import wait_until

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools/bench"))
from offramp_bench.slots import crowded, overlap

pytestmark = pytest.mark.release_only

# Slots are 0.6 s apart, and a node's part takes 0.45 s alone. So the first and the last of three
# writers are far from meeting if they keep to their slots, and far from missing each other if not.
INTERVAL_S = 2
PART_BYTES = 2**18
RATE = PART_BYTES / 0.45


def most_writers(sandbox, config, endings):
    """In each step after the first, from which the daemons learn the interval."""
    state = sandbox.dir / "writers"
    model = crowded(sandbox.bin / "model/offrampd", state, RATE, penalty=0.05)
    with cluster(sandbox, "abc", config, env=model) as job:
        field = Field(job, range(0, 4 * PART_BYTES // 8, PART_BYTES // 8))
        for step, ending in enumerate(["wait", *endings]):
            began_s = time.monotonic()
            field.step(step)
            if ending == "close":
                break
            if ending == "flush":
                job[1].flush(-1.0)
            wait_until(lambda step=step: job[0].state(step) == "durable", "the step")
            time.sleep(max(0, began_s + INTERVAL_S - time.monotonic()))
    steps = range(1, 1 + len(endings))
    for step in steps:
        assert_same(stored(sandbox, step, "u"), field.values(step))
    return [overlap(state, range(step, step + 1)).most for step in steps]


def test_slots_part_the_writers_unless_a_rank_flushes_or_closes(sandbox):
    slotted, flushed, closed = most_writers(sandbox, "", ["wait", "flush", "close"])
    assert slotted < 3
    assert flushed == closed == 3


def test_without_slots_all_write_at_once(sandbox):
    assert most_writers(sandbox, "[daemon]\nslots = false", ["wait"]) == [3]
