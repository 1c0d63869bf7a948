"""offramp.open: an output's whole series as one lazy xarray Dataset."""

import hashlib
import os
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _manifest
from ._errors import ArgumentError, NotFoundError, UnsupportedError
from ._file import StepFile, fill_value
from ._selection import Selection
from ._series import Series
from ._stored import is_readable, locate
from ._survey import History, Survey, survey

if TYPE_CHECKING:
    import xarray


def open(
    directory: str | os.PathLike[str],
    *,
    output: str | None = None,
    variables: str | Iterable[str] | None = None,
    group: str | None = None,
    steps: Container[int] | None = None,
    chunks: Mapping[str, int | str] | None = None,
    partial: bool = False,
    verify: bool = False,
) -> "xarray.Dataset":
    """The series as a Dataset of Dask arrays along the dimension `time`.

    Args:
        directory: The output's directory.
        output: The output's name, if the directory holds several.
        variables: Names or patterns, as in an output's config. By default all.
        group: Open only this group, with names relative to it.
        steps: The numbers of the steps to open, such as a range. By default all.
        chunks: Dask's chunk size by dimension. By default 1 for time, and else "auto".
        partial: Whether to include partial steps.
        verify: Whether to check each file's CRC now, which reads all of it.
    """
    try:
        import dask.array  # noqa: F401
        import xarray
    except ImportError as error:
        raise UnsupportedError(
            f"offramp.open needs xarray and Dask, which are offramp's extra 'xarray': {error}"
        ) from error

    manifest = locate(directory, output)
    snapshot, records = _manifest.read_series(manifest)
    files = [
        StepFile(snapshot, record)
        for record in records
        if is_readable(record, partial) and (steps is None or record.number in steps)
    ]
    if not files:
        among = "" if steps is None else f" among {steps!r}"
        raise NotFoundError(f"{manifest} lists no durable step{among}")

    prefix = f"{group.strip('/')}/".lstrip("/") if group else ""
    selection = Selection(variables)
    found = survey(files, prefix, selection, verify)
    if prefix and not found.seen:
        raise NotFoundError(f"no step of {manifest} has a variable in the group {group!r}")
    if unknown := selection.unmatched(found.seen):
        raise NotFoundError(f"no step of {manifest} has the variable {prefix + unknown[0]!r}")

    layout = _Layout(found, files, prefix, chunks or {})
    attrs = {k: v for k, v in found.attrs.items() if prefix or k not in _OF_ONE_STEP}
    return xarray.Dataset(layout.variables, layout.coordinates, attrs)


_OF_ONE_STEP = ("step", "time", "offramp_lacks")


class _Layout:
    """Gives each variable its name, its dimensions and its array."""

    def __init__(
        self, found: Survey, files: Sequence[StepFile], prefix: str, chunks: Mapping[str, int | str]
    ) -> None:
        self._files = files
        self._prefix = prefix
        self._chunks = {"time": 1, **chunks}
        self._token = hashlib.sha256(repr(files).encode()).hexdigest()[:32]
        self._histories = found.histories.values()
        self._paths = {path for h in self._histories for path in (h.path, *h.dimensions) if path}
        self._taken = {self._name(path) for path in self._paths} | {"time"}
        self._sizes: dict[str, dict[int, int]] = {"time": {0: len(files)}}
        """Each dimension's size in each step that has it."""
        self._unnamed: dict[str, list[str]] = {}
        self.variables: dict[str, Any] = {}
        self.coordinates: dict[str, Any] = {"time": ("time", found.times)}

        self._add_coordinate("step", "time", [source.record.number for source in files])
        if any(source.record.state != "durable" for source in files):
            self._add_coordinate("partial", "time", [s.record.state != "durable" for s in files])
        dimensions = {history.path: self._dimensions(history) for history in self._histories}
        if unknown := sorted(set(chunks) - set(self._sizes)):
            raise ArgumentError(
                f"chunks names {unknown[0]!r}; the dimensions are {', '.join(self._sizes)}"
            )
        for history in self._histories:
            self._add_variable(history, dimensions[history.path])
        for dimension, sizes in self._sizes.items():
            if len(set(sizes.values())) > 1:
                lengths = [sizes.get(place, 0) for place in range(len(files))]
                self._add_coordinate(f"{dimension}_size", "time", lengths)
        self._label_components(dimensions)

    def _name(self, path: str) -> str:
        if path.startswith(self._prefix):
            return path.removeprefix(self._prefix)
        # A dimension from a group above.
        short = path.rpartition("/")[2]
        return f"/{path}" if self._prefix + short in self._paths else short

    def _fresh(self, name: str) -> str:
        """A name for something of ours, which gives way to the user's."""
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _add_coordinate(self, name: str, dimension: str, values: Sequence[Any]) -> None:
        self.coordinates[self._fresh(name)] = (dimension, np.asarray(values))

    def _dimensions(self, history: History) -> list[str]:
        names: list[str] = []
        for axis, path in enumerate(history.dimensions):
            sizes = history.sizes(axis)
            name = self._name(path) if path else self._name_axis(history, axis)
            # xarray cannot work with a dimension that one variable has twice.
            names.append(self._fresh(name) if name in names else name)
            known = self._sizes.setdefault(names[-1], {})
            known.update({place: max(size, known.get(place, 0)) for place, size in sizes.items()})
        return names

    def _name_axis(self, history: History, axis: int) -> str:
        """Unnamed axes in the same place and of the same size are one dimension, so that
        arithmetic between two fields is element by element."""
        sizes = history.sizes(axis)
        is_row = history.is_joined and axis == 0
        kind = "row" if is_row else f"dim_{axis}_{max(sizes.values())}"
        alike = self._unnamed.setdefault(kind, [])
        for name in alike:
            if all(self._sizes[name].get(place, size) == size for place, size in sizes.items()):
                return name
        alike.append(self._fresh(f"{kind}_{len(alike)}" if alike else kind))
        return alike[-1]

    def _add_variable(self, history: History, dimensions: list[str]) -> None:
        name = self._name(history.path)
        places = range(len(self._files))
        shape = tuple(max(self._sizes[dimension].values()) for dimension in dimensions)
        is_timeless = history.is_timeless and set(history.shapes.values()) == {shape}
        if is_timeless:
            places = range(max(history.shapes), max(history.shapes) + 1)
        attrs = dict(history.attrs)

        if history.texts:
            data: Any = np.array([history.texts.get(place, "") for place in places], object)
        else:
            data = self._array(history, places, dimensions, shape)
            has_gaps = any(history.shapes.get(place) != shape for place in places)
            if has_gaps and history.dtype.kind in "iu":
                attrs["_FillValue"] = fill_value(history.dtype)

        target = self.coordinates if name in self._sizes else self.variables
        if is_timeless:
            target[name] = (dimensions, data[0, ...], attrs)
        else:
            target[name] = (["time", *dimensions], data, attrs)
            if len(history.shapes) < len(places):
                written = [place in history.shapes for place in places]
                self._add_coordinate(f"{name}_written", "time", written)

    def _array(
        self, history: History, places: range, dimensions: list[str], shape: tuple[int, ...]
    ) -> Any:
        import dask.array
        from dask.base import tokenize

        files = [self._files[place] if place in history.shapes else None for place in places]
        series = Series(history.path, files, (len(files), *shape), history.dtype)
        # Dask cannot choose chunks for an array with no elements.
        default = "auto" if all(shape) else -1
        chunks = tuple(self._chunks.get(name, default) for name in ("time", *dimensions))
        name = f"offramp-{tokenize(self._token, history.path, series.shape, chunks)}"
        meta = np.empty((0,) * series.ndim, series.dtype)
        return dask.array.from_array(series, chunks, name=name, meta=meta, fancy=False)

    def _label_components(self, dimensions: Mapping[str, list[str]]) -> None:
        """A dimension gets the components' names if all that have it are such vectors."""
        labels: dict[str, set[str | None]] = {}
        for history in self._histories:
            for name in dimensions[history.path]:
                is_last = name == dimensions[history.path][-1]
                components = history.attrs.get("offramp_components") if is_last else None
                labels.setdefault(name, set()).add(components)
        for name, (text, *others) in labels.items():
            names = [part.strip() for part in text.split(",")] if text and not others else []
            if names and {len(names)} == set(self._sizes[name].values()):
                self.coordinates.setdefault(name, (name, names))
