"""Splits a NumPy index into a box that HDF5 can read and an index into that box."""

import operator
from typing import Any

import numpy as np


def split(key: Any, shape: tuple[int, ...]) -> tuple[tuple[slice, ...], tuple[Any, ...]]:
    """Returns (box, rest) such that array[box][rest] is array[key]. The box's steps are positive,
    and it is no larger than the bounds of what the key selects."""
    entries = [_entry(entry) for entry in (key if isinstance(key, tuple) else (key,))]
    used = sum(_axes_used(entry) for entry in entries)
    ellipses = sum(entry is Ellipsis for entry in entries)
    if used > len(shape):
        raise IndexError(f"{used} indices for an array with {len(shape)} dimensions")
    if ellipses > 1:
        raise IndexError("an index can have only one ellipsis")

    box: list[slice] = []
    rest: list[Any] = []
    for entry in entries:
        sizes = shape[len(box) :]
        if entry is Ellipsis:
            box += [slice(0, size, 1) for size in sizes[: len(shape) - used]]
            rest.append(entry)
        elif _axes_used(entry) == 0:
            rest.append(entry)
        elif isinstance(entry, slice):
            chosen = range(sizes[0])[entry]
            rising = chosen if chosen.step > 0 else chosen[::-1]
            box.append(slice(rising[0], rising[-1] + 1, rising.step) if rising else slice(0, 0, 1))
            rest.append(slice(None, None, 1 if chosen.step > 0 else -1))
        else:
            if entry.dtype == bool and entry.shape != sizes[: entry.ndim]:
                raise IndexError(f"a mask of shape {entry.shape} for {sizes[: entry.ndim]}")
            for places in entry.nonzero() if entry.dtype == bool else [entry]:
                bounds, inside = _bound(places, shape[len(box)], len(box))
                box.append(bounds)
                rest.append(inside)
    box += [slice(0, size, 1) for size in shape[len(box) :]]
    return tuple(box), tuple(rest)


def _entry(entry: Any) -> Any:
    if entry is None or entry is Ellipsis or isinstance(entry, slice):
        return entry
    array = np.asarray(entry)
    if array.dtype.kind not in "biu" and array.size:
        raise IndexError(f"{entry!r} is not an integer, a slice, or an array of integers or bools")
    return array if array.dtype.kind in "biu" else array.astype(np.intp)


def _axes_used(entry: Any) -> int:
    if entry is None or entry is Ellipsis:
        return 0
    return int(entry.ndim) if not isinstance(entry, slice) and entry.dtype == bool else 1


def _bound(places: Any, size: int, axis: int) -> tuple[slice, Any]:
    if places.size == 0:
        return slice(0, 0, 1), places
    for extreme in (int(places.min()), int(places.max())):
        if not -size <= extreme < size:
            raise IndexError(f"index {extreme} is outside dimension {axis}, of size {size}")
    places = places.astype(np.int64) % size
    first = int(places.min())
    inside = places - first
    return slice(first, int(places.max()) + 1, 1), inside if inside.ndim else operator.index(inside)
