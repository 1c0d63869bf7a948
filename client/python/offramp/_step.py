"""A stored step and its variables, which are read only where they are sliced."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import h5py
import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _file, _indexing
from ._condition import Condition, Operand
from ._errors import ArgumentError, NotFoundError
from ._selection import Selection

_Opener = Callable[[], contextlib.AbstractContextManager[h5py.File]]


class Array:
    """A stored variable. Indexing it, as one would a NumPy array, reads that part."""

    def __init__(
        self,
        opener: _Opener,
        dataset: h5py.Dataset,
        counts: NDArray[np.int64] | None = None,
        rows: NDArray[np.int64] | None = None,
    ) -> None:
        self._opener = opener
        self._rows = rows
        self.name: str = dataset.name[1:]
        self.dtype: np.dtype[Any] = dataset.dtype
        self.shape: tuple[int, ...] = dataset.shape
        self.counts = counts
        """For a joined variable, how many of its rows each rank gave. Otherwise None."""
        if rows is not None and counts is not None:
            self.shape = (len(rows), *dataset.shape[1:])
            self.counts = np.diff(np.searchsorted(rows, np.cumsum(counts)), prepend=0)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def attrs(self) -> dict[str, Any]:
        with self._opener() as file:
            return _file.attributes_of(file[self.name])

    @functools.cached_property
    def dimensions(self) -> tuple[str | None, ...]:
        """Each dimension's name, or None where it has none."""
        with self._opener() as file:
            paths = _file.dimensions_of(file[self.name])
        return tuple(path and path.rpartition("/")[2] for path in paths)

    def __getitem__(self, key: Any) -> Any:
        box, rest = _indexing.split(key, self.shape)
        with self._opener() as file:
            dataset = file[self.name]
            if self._rows is None:
                return _file.read(dataset, box)[rest]
            return _gather(dataset, self._rows[box[0]], box[1:])[rest]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError(f"{self.name!r} is in a file, and cannot be had without a copy")
        return np.asarray(self[...], dtype)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self.name!r} is a scalar: read it with [()]")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        row_bytes = self.dtype.itemsize * math.prod(self.shape[1:])
        slab = max(1, _file.SLAB_BYTES // max(1, row_bytes))
        for first in range(0, len(self), slab):
            yield from self[first : first + slab]

    def __bool__(self) -> bool:
        return bool(self[...])

    def __int__(self) -> int:
        return int(self[()])

    def __float__(self) -> float:
        return float(self[()])

    def __complex__(self) -> complex:
        return complex(self[()])

    def __eq__(self, other: object) -> Any:
        # Comparing identities would make `step["id"] == 7` quietly False.
        return self[...] == other

    def __ne__(self, other: object) -> Any:
        return self[...] != other

    def __repr__(self) -> str:
        return f"<offramp.Array {self.name!r} {self.dtype} {self.shape}>"


def _gather(dataset: h5py.Dataset, rows: NDArray[np.int64], box: tuple[slice, ...]) -> NDArray[Any]:
    """Reads rising rows a slab at a time, which is far faster than having HDF5 pick them."""
    sizes = [len(range(part.start, part.stop, part.step)) for part in box]
    result = np.empty((len(rows), *sizes), dataset.dtype)
    slab = _file.rows_per_slab(dataset)
    done = 0
    while done < len(rows):
        first = int(rows[done])
        end = int(np.searchsorted(rows, (first // slab + 1) * slab))
        piece = _file.read(dataset, (slice(first, int(rows[end - 1]) + 1), *box))
        result[done:end] = piece[rows[done:end] - first]
        done = end
    return result


class PerRank(Mapping[int, Array]):
    """A per-rank variable: the block of each rank that wrote one."""

    def __init__(self, opener: _Opener, group: h5py.Group) -> None:
        self._opener = opener
        self.name: str = group.name[1:]
        self.attrs = _file.attributes_of(group)
        self._datasets: dict[int, list[str]] = {}
        for numbers, name in sorted(([*map(int, name.split("_")[1:])], name) for name in group):
            self._datasets.setdefault(numbers[0], []).append(name)

    def blocks(self, rank: int) -> list[Array]:
        """All of a rank's blocks, in the order in which it wrote them."""
        with self._opener() as file:
            group = file[self.name]
            return [Array(self._opener, group[name]) for name in self._datasets.get(rank, [])]

    def __getitem__(self, rank: int) -> Array:
        blocks = self.blocks(rank)
        if not blocks:
            raise NotFoundError(f"rank {rank!r} wrote no block of {self.name!r}")
        if len(blocks) > 1:
            raise ArgumentError(
                f"rank {rank} wrote {len(blocks)} blocks of {self.name!r}: use blocks({rank})"
            )
        return blocks[0]

    def __contains__(self, rank: object) -> bool:
        return rank in self._datasets

    def __iter__(self) -> Iterator[int]:
        return iter(self._datasets)

    def __len__(self) -> int:
        return len(self._datasets)

    def __repr__(self) -> str:
        return f"<offramp.PerRank {self.name!r} of {len(self)} ranks>"


class Step(Mapping[str, Any]):
    """One stored step. It maps each variable's name to an Array, a str or a PerRank."""

    def __init__(
        self,
        source: _file.StepFile,
        opener: _Opener,
        selection: Selection,
        condition: Condition | None,
    ) -> None:
        self._opener = opener
        self._selection = selection
        self._condition = condition
        self.path = source.path
        self.number = source.record.number
        self.state = source.record.state
        """durable, or partial."""
        with opener() as file:
            self.time = float(file.attrs["time"])
            self.attrs = _file.attributes_of(file)
            self.lacks: str | None = self.attrs.get("offramp_lacks")
            """What a partial step lacks, as a sentence."""
            self.missing_ranks = [int(rank) for rank in file.get("_offramp/missing_ranks", ())]

    def attrs_of(self, path: str) -> dict[str, Any]:
        """The attributes of a variable, of a group, or with "/" of the file."""
        with self._opener() as file:
            if path not in file:
                raise NotFoundError(f"step {self.number} has no variable or group {path!r}")
            return _file.attributes_of(file[path])

    @property
    def meshes(self) -> dict[str, dict[str, Any]]:
        """The attributes that describe each mesh, by its name."""
        with self._opener() as file:
            meshes = file.get("_offramp/meshes", {})
            return {name: _file.attributes_of(mesh) for name, mesh in meshes.items()}

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            if name in self._stored:
                raise NotFoundError(f"{name!r} is not among the variables given to the Reader")
            raise NotFoundError(f"step {self.number} has no variable {name!r}; {self._listing()}")
        with self._opener() as file:
            item = file[name]
            if isinstance(item, h5py.Group):
                return PerRank(self._opener, item)
            if _file.is_text(item):
                return _file.text_of(item)
            stored_counts = _file.counts_of(file, name)
            counts = None if stored_counts is None else stored_counts[...]
            if counts is None or self._condition is None:
                return Array(self._opener, item, counts)
            leader, leader_counts, rows = self._kept
            self._require_same_rows(name, counts, leader, leader_counts)
            return Array(self._opener, item, counts, rows)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._stored and name in self._selection

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._stored if name in self._selection)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<offramp.Step {self.number} at time {self.time:g}, {self.state}>"

    @functools.cached_property
    def _stored(self) -> dict[str, None]:
        with self._opener() as file:
            return dict.fromkeys(name for name, _ in _file.variables_in(file))

    def _listing(self) -> str:
        names = list(self._stored)
        return f"it has {', '.join(names[:20]) or 'none'}{', ...' * (len(names) > 20)}"

    @functools.cached_property
    def _kept(self) -> tuple[str, NDArray[np.int64], NDArray[np.int64]]:
        """A joined variable that `where` names, its counts, and the rows for which it holds."""
        condition = self._condition
        assert condition is not None
        with self._opener() as file:
            datasets = {operand: self._operand(file, operand) for operand in condition.operands}
            scalars = {op: _file.read(data, ()) for op, data in datasets.items() if not data.ndim}
            joined = {op: data for op, data in datasets.items() if data.ndim}
            if not joined:
                raise condition.error("it names no joined variable")
            counts = {op.name: np.asarray(_file.counts_of(file, op.name)) for op in joined}
            leader = next(iter(counts))
            for name in counts:
                self._require_same_rows(name, counts[name], leader, counts[leader])

            slab = min(map(_file.rows_per_slab, joined.values()))
            rows = [np.empty(0, np.int64)]
            for first in range(0, len(file[leader]), slab):
                part = slice(first, first + slab)
                values = {
                    op: _file.read(data, (part, *(slice(i, i + 1) for i in op.column))).ravel()
                    for op, data in joined.items()
                }
                rows.append(first + np.flatnonzero(condition.holds(scalars | values)))
        return leader, counts[leader], np.concatenate(rows)

    def _operand(self, file: h5py.File, operand: Operand) -> h5py.Dataset:
        assert self._condition is not None
        name, column = operand
        if name not in self._stored:
            raise self._condition.error(
                f"step {self.number} has no variable {name!r}; {self._listing()}"
            )
        item = file[name]
        is_numbers = isinstance(item, h5py.Dataset) and not _file.is_text(item)
        if not is_numbers or (item.ndim and _file.counts_of(file, name) is None):
            raise self._condition.error(f"{name!r} is neither a joined variable nor one number")
        row = item.shape[1:]
        if len(column) != len(row) or any(i >= size for i, size in zip(column, row, strict=True)):
            example = f"{name}[{', '.join('0' * len(row))}]" if row else name
            raise self._condition.error(
                f"a row of {name!r} has the shape {row}: name one number of it, as in {example}"
            )
        return item

    def _require_same_rows(
        self, name: str, counts: NDArray[np.int64], leader: str, leader_counts: NDArray[np.int64]
    ) -> None:
        assert self._condition is not None
        if not np.array_equal(counts, leader_counts):
            raise self._condition.error(
                f"in step {self.number}, the ranks gave {name!r} other numbers of rows than "
                f"{leader!r}, so one condition cannot apply to both: use a Reader for each"
            )
