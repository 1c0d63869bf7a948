"""Reader: the steps of an output, as its manifest lists them."""

import contextlib
import functools
import os
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from pathlib import Path

import h5py

from . import _manifest
from ._condition import Condition
from ._errors import NotFoundError, StateError, UnsupportedError
from ._file import RemovedError, StepFile
from ._manifest import Record
from ._selection import Selection
from ._step import Step

MAX_OPEN_FILES = 4


def locate(source: str | os.PathLike[str], output: str | None) -> Path:
    """The manifest that a source means. It is absolute, and so holds in any process."""
    if isinstance(source, str) and source.startswith("live:"):
        raise UnsupportedError(
            f"{source!r}: this version of offramp cannot attach to a running job. Give "
            f"{source.removeprefix('live:')!r} to read the steps that are on disk so far"
        )
    return _manifest.find_manifest(Path(source).expanduser().absolute(), output)


def is_readable(record: Record, partial: bool) -> bool:
    return record.file is not None and (
        record.state == "durable" or (partial and record.state == "partial")
    )


class Reader:
    """The steps of an output's directory, in order, as they were when it was opened.

    Args:
        source: The directory.
        variables: Names or patterns, as in an output's config. By default all.
        where: A condition, such as "vx*vx + vy*vy > 4". Joined variables then have only the rows
            for which it holds.
        output: The output's name, if the directory holds several.
        partial: Whether to include partial steps.
        verify: Whether to check each file's CRC before using it, which reads all of it.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        variables: str | Iterable[str] | None = None,
        where: str | None = None,
        *,
        output: str | None = None,
        partial: bool = False,
        verify: bool = False,
    ) -> None:
        self._selection = Selection(variables)
        self._condition = None if where is None else Condition(where)
        self._partial = partial
        self._verify = verify
        self._manifest = locate(source, output)
        self._lock = threading.RLock()
        self._open: OrderedDict[Record, h5py.File] = OrderedDict()
        self._verified: set[Record] = set()
        self._closed = False
        self.directory = self._manifest.parent
        self.output = _manifest.output_of(self._manifest)
        self.refresh()

    def refresh(self) -> None:
        """Reads the manifest again, to see what a running job has added."""
        snapshot, records = _manifest.read_series(self._manifest)
        self._records = {record.number: record for record in records}
        self._files = {
            record.number: StepFile(snapshot, record)
            for record in records
            if is_readable(record, self._partial)
        }

    @property
    def numbers(self) -> list[int]:
        """The numbers of the steps that this reader gives."""
        return list(self._files)

    @property
    def records(self) -> list[Record]:
        """What became of every step: also of the partial, skipped and failed ones."""
        return list(self._records.values())

    def step(self, number: int) -> Step:
        """The step with this number."""
        if number in self._files:
            return self._step(self._files[number])
        record = self._records.get(number)
        if record is None:
            raise NotFoundError(f"{self._manifest} lists no step {number!r}")
        advice = "; partial=True reads what there is" * is_readable(record, partial=True)
        raise NotFoundError(
            f"step {number} of {self.output!r} is {record.state}: {record.reason}{advice}"
        )

    def __iter__(self) -> Iterator[Step]:
        for source in self._files.values():
            try:
                step = self._step(source)
            except RemovedError:
                continue
            yield step

    def __len__(self) -> int:
        return len(self._files)

    def close(self) -> None:
        """Closes the files. Arrays that have been read stay valid."""
        with self._lock:
            self._closed = True
            while self._open:
                self._open.popitem()[1].close()

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<offramp.Reader of {self.output!r} in {self.directory}, {len(self)} steps>"

    def _step(self, source: StepFile) -> Step:
        opener = functools.partial(self._file, source)
        return Step(source, opener, self._selection, self._condition)

    @contextlib.contextmanager
    def _file(self, source: StepFile) -> Iterator[h5py.File]:
        """Lends an open file. Only the last few stay open, however many steps the caller keeps."""
        record = source.record
        with self._lock:
            if self._closed:
                raise StateError(f"the Reader of {self.directory} is closed")
            if record not in self._open:
                if len(self._open) == MAX_OPEN_FILES:
                    self._open.popitem(last=False)[1].close()
                self._open[record] = source.open(self._verify and record not in self._verified)
                self._verified.add(record)
            self._open.move_to_end(record)
            with source.reading():
                yield self._open[record]
