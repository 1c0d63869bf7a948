"""Goes once through the files of a series, and notes what each variable is in each step."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from . import _file
from ._errors import ArgumentError
from ._selection import Selection

_SMALL_BYTES = 1 << 20
"""A constant up to this size is compared in every step; a larger one at each run's two ends."""


@dataclass
class History:
    """One dataset through the series. Steps are counted by their place in it."""

    path: str
    dtype: np.dtype[Any]
    dimensions: tuple[str | None, ...]
    """For each axis, the path of its scale, if that is the same in every step."""
    is_joined: bool = False
    is_constant: bool = True
    is_coordinate: bool = False
    attrs: dict[str, Any] = field(default_factory=dict)
    shapes: dict[int, tuple[int, ...]] = field(default_factory=dict)
    texts: dict[int, str] = field(default_factory=dict)
    digests: set[bytes] = field(default_factory=set)
    """Of a constant's or a coordinate's values."""

    @property
    def is_timeless(self) -> bool:
        return (self.is_constant or self.is_coordinate) and len(self.digests) <= 1

    def sizes(self, axis: int) -> dict[int, int]:
        return {place: shape[axis] for place, shape in self.shapes.items()}


@dataclass
class Survey:
    histories: dict[str, History] = field(default_factory=dict)
    times: list[float] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)
    seen: set[str] = field(default_factory=set)
    """The variables in the group, selected or not."""


def survey(
    files: Sequence[_file.StepFile], group: str, selection: Selection, verify: bool
) -> Survey:
    """group is empty, or ends with a '/'."""
    result = Survey()
    last_of_run = {source.record.run: place for place, source in enumerate(files)}
    compared: set[tuple[str, str]] = set()
    attributes_from: dict[str, int] = {}
    for place, source in enumerate(files):
        with source.open(verify) as file, source.reading():
            result.times.append(float(file.attrs["time"]))
            if (group or "/") in file:
                attributes_from[group or "/"] = place
            for path, dataset, dimensions in _chosen(file, group, selection, result.seen):
                history = _note(result.histories, path, dataset, dimensions, place, files)
                attributes_from[path] = place
                history.is_constant &= "offramp_constant" in dataset.attrs
                # A program may write a constant again, and a restart may bring another value.
                run = source.record.run
                is_end = (path, run) not in compared or place == last_of_run[run]
                is_due = history.is_constant and (is_end or dataset.nbytes <= _SMALL_BYTES)
                if (is_due or history.is_coordinate) and len(history.digests) < 2:
                    compared.add((path, run))
                    history.digests.add(_digest(dataset))

    # Only the last of each is used, and attributes are slow to read.
    for place in set(attributes_from.values()):
        with files[place].open() as file, files[place].reading():
            for path in (path for path, last in attributes_from.items() if last == place):
                attrs = result.histories[path].attrs if path in result.histories else result.attrs
                if _is_block(file[path]):
                    attrs.update(_file.attributes_of(file[path].parent))
                attrs.update(_file.attributes_of(file[path]))
    return result


def _is_block(item: Any) -> bool:
    return isinstance(item, h5py.Dataset) and _file.is_variable(item.parent)


def _chosen(
    file: h5py.File, group: str, selection: Selection, seen: set[str]
) -> Iterator[tuple[str, h5py.Dataset, tuple[str | None, ...]]]:
    """The selected datasets, and the coordinates of their dimensions wherever those are."""
    variables = dict(_file.variables_in(file))
    inside = [path for path in variables if path.startswith(group)]
    seen.update(path.removeprefix(group) for path in inside)
    wanted = [path for path in inside if path.removeprefix(group) in selection]
    listed = set(wanted)
    for path in wanted:
        item = variables[path]
        if isinstance(item, h5py.Group):
            yield from (
                (f"{path}/{name}", data, (None,) * data.ndim) for name, data in item.items()
            )
            continue
        dimensions = _file.dimensions_of(item)
        for scale in dimensions:
            if scale in variables and scale not in listed:
                listed.add(scale)
                wanted.append(scale)
        yield path, item, dimensions


def _note(
    histories: dict[str, History],
    path: str,
    dataset: h5py.Dataset,
    dimensions: tuple[str | None, ...],
    place: int,
    files: Sequence[_file.StepFile],
) -> History:
    history = histories.setdefault(path, History(path, dataset.dtype, dimensions))
    dtype = _common_type(history.dtype, dataset.dtype)
    if dtype is None or dataset.ndim != len(history.dimensions):
        earlier = max(history.shapes)
        raise ArgumentError(
            f"{path!r} is {history.dtype} {history.shapes[earlier]} in step "
            f"{files[earlier].record.number} and {dataset.dtype} {dataset.shape} in step "
            f"{files[place].record.number}, which no one array can hold: leave it out with "
            "variables=, or open part of the series with steps="
        )
    history.dtype = dtype
    history.dimensions = tuple(
        new if old in (new, None) else old if new is None else f"{path}_dim_{axis}"
        for axis, (old, new) in enumerate(zip(history.dimensions, dimensions, strict=True))
    )
    history.shapes[place] = dataset.shape
    history.is_joined |= _file.counts_of(dataset.file, path) is not None
    history.is_coordinate = history.dimensions == (path,) and not history.is_joined
    if _file.is_text(dataset):
        history.texts[place] = _file.text_of(dataset)
    return history


def _common_type(a: np.dtype[Any], b: np.dtype[Any]) -> np.dtype[Any] | None:
    """The type for both, if there is one that holds their values and means the same by a gap."""
    if a == b:
        return a
    return np.promote_types(a, b) if {a.kind, b.kind} <= {"f", "c"} else None


def _digest(dataset: h5py.Dataset) -> bytes:
    digest = hashlib.sha256(repr((dataset.shape, dataset.dtype)).encode())
    for piece in _pieces(dataset):
        digest.update(piece.tobytes())
    return digest.digest()


def _pieces(dataset: h5py.Dataset) -> Iterator[NDArray[Any]]:
    if _file.is_text(dataset):
        yield np.asarray(_file.text_of(dataset))
    elif dataset.ndim == 0:
        yield _file.read(dataset, ())
    else:
        slab = _file.rows_per_slab(dataset)
        for first in range(0, len(dataset), slab):
            yield _file.read(dataset, (slice(first, first + slab),))
