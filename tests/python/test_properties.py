"""Random decompositions, ghosts, types, codecs and placements, against a plain NumPy array."""

import random

import hdf5plugin  # noqa: F401  (it registers the filters)
import netCDF4
import numpy as np
import pytest
from support.data import assert_same, boxes, noise, slices, stored
from support.nodes import cluster
from support.ranks import COLUMN_MAJOR, DTYPES, JOINED

import offramp

VARIABLES = 12
STEPS = 3


def random_config(dice):
    daemon = {
        "cores": dice.choice([0, 1, 2]),
        "nodes": dice.choice([0, 0, 1, 2]),
        "arena": dice.choice(['"256KiB"', '"4MiB"', '"1GiB"']),
        "io": dice.choice(['"auto"', '"posix"']),
    }
    output = {
        "compress": dice.choice(['"none"', '"deflate"', '"zstd"', '"zfp"', '"auto"']),
        "layout": dice.choice(['"shared"', '"shared"', '"per-node"']),
        "compress_on": dice.choice(['"node"', '"stager"']),
    }
    sections = {"daemon": daemon, "output": output, "stream": {"queue": STEPS + 1, "share": 1}}
    return "".join(
        f"[{name}]\n" + "".join(f"{key} = {value}\n" for key, value in keys.items())
        for name, keys in sections.items()
    )


class Variable:
    """Its blocks may be empty, leave holes and overlap, and change from step to step."""

    def __init__(self, dice, job, name):
        self.dice, self.job, self.name = dice, job, name
        self.dtype = dice.choice(DTYPES)
        self.kind = dice.choice(["boxes", "boxes", "joined", "indexed"])
        ndims = dice.randint(1, 4)
        side = round(dice.choice([30, 5000, 300_000]) ** (1 / ndims))
        self.shape = [dice.randint(1, side) for _ in range(ndims)]
        self.order = dice.choice([1, -1]) if self.kind == "boxes" else 1
        shape = [JOINED, *self.shape[1:]] if self.kind == "joined" else self.shape
        flags = COLUMN_MAJOR if self.order < 0 else 0
        self.vars = [rank.define(name, self.dtype, shape[:: self.order], flags) for rank in job]
        self.ghosts = np.zeros((len(self.vars), 2, ndims), int)
        if self.kind == "boxes" and dice.random() < 0.5:
            self.ghosts = noise(self.ghosts.shape, "u1", dice.getrandbits(32)).astype(int) % 3
            for rank, var, sides in zip(job, self.vars, self.ghosts, strict=True):
                rank.set_ghosts(var, *(side.tolist()[:: self.order] for side in sides))
        self.blocks = None

    def cuts(self, extent, most):
        inner = [self.dice.randint(0, extent) for _ in range(self.dice.randint(0, most))]
        return sorted([0, *inner, extent])

    def decompose(self):
        ranks = len(self.vars)
        if self.kind == "boxes":
            found = [
                box for box in boxes(*(self.cuts(n, 2) for n in self.shape)) if 0 not in box[1]
            ]
            found += boxes(*([n // 3, n] for n in self.shape)) * (self.dice.random() < 0.3)
            kept = [box for box in found[:40] if self.dice.random() < 0.95] or found[:1]
            self.blocks = [(self.dice.randrange(ranks), box) for box in kept]
        else:
            rows = np.arange(self.shape[0])
            if self.kind == "indexed":
                rows = np.random.default_rng(self.dice.getrandbits(32)).permutation(rows)
            edges = sorted(self.dice.randint(0, len(rows)) for _ in range(ranks - 1))
            self.blocks = list(enumerate(np.split(rows, edges)))

    def write(self):
        """Returns what it should read as."""
        if self.blocks is None or self.dice.random() < 0.5:
            self.decompose()
        kind = np.dtype(self.dtype).kind
        fill = {"f": np.nan, "c": complex(np.nan, np.nan)}.get(kind)
        expected = np.full(self.shape, fill or netCDF4.default_fillvals[self.dtype], self.dtype)
        for number, where in sorted(self.blocks, key=lambda block: block[0]):
            rank, var, seed = self.job[number], self.vars[number], self.dice.getrandbits(32)
            if self.kind == "boxes":
                before, after = self.ghosts[number]
                padded = noise(before + where[1] + after, self.dtype, seed)
                expected[slices(*where)] = padded[slices(before, where[1])]
                rank.write_block(var, *(part[:: self.order] for part in where), padded)
                continue
            values = expected[where] = noise([len(where), *self.shape[1:]], self.dtype, seed)
            if self.kind == "joined":
                rank.write_block(var, None, list(values.shape), values)
            else:
                rank.set_index(var, where.tolist(), len(where))
                rank.write(var, values)
        return expected


def check_seed(box, monkeypatch, seed):
    dice = random.Random(seed)
    nodes = "".join(dice.choice("abc"[: 1 + seed % 3]) for _ in range(dice.randint(1, 4)))
    config = random_config(dice)
    print(nodes, config)
    monkeypatch.setenv("OFFRAMP_NODE", dice.choice(nodes))
    history = []
    with (
        cluster(box, nodes, config) as job,
        offramp.Reader("live:sim-output", when_slow="block", timeout_s=60) as live,
    ):
        variables = [Variable(dice, job, f"v{i}") for i in range(VARIABLES)]
        for number in range(STEPS):
            for rank in job:
                rank.begin_step(number, 0.0)
            history.append({variable.name: variable.write() for variable in variables})
            job.each(lambda rank: rank.end_step())
            step = live.next()
            for name, expected in history[-1].items():
                part = tuple(
                    slice(*sorted(dice.randint(0, n) for _ in "ab")) for n in expected.shape
                )
                assert_same(step[name][...], expected)
                assert_same(step[name][part], expected[part])
        live.close()
    for number, arrays in enumerate(history):
        for name, expected in arrays.items():
            assert_same(stored(box, number, name), expected)
    box.offramp("verify", "sim-output")


@pytest.mark.parametrize("seed", range(6))
def test_whatever_is_written_reads_back_live_and_from_the_files(box, monkeypatch, seed):
    check_seed(box, monkeypatch, seed)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(6, 200))
def test_the_same_for_many_more_seeds(box, monkeypatch, seed):
    check_seed(box, monkeypatch, seed)
