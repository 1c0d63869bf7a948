"""The steps of an output, as its manifest lists them."""

import bisect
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
from ._stored_step import StoredStep

MAX_OPEN_FILES = 4


def locate(source: str | os.PathLike[str], output: str | None) -> Path:
    """The manifest that a source means. It is absolute, and so holds in any process."""
    if isinstance(source, str) and source.startswith("live:"):
        raise UnsupportedError(
            f"{source!r}: a running job has no series to open. Use offramp.Reader, or give "
            f"{source.removeprefix('live:')!r} to read the steps that are on disk so far"
        )
    return _manifest.find_manifest(Path(source).expanduser().absolute(), output)


def is_readable(record: Record, partial: bool) -> bool:
    return record.file is not None and (
        record.state == "durable" or (partial and record.state == "partial")
    )


class StoredSteps:
    """As they were when it was opened, or last refreshed. The arguments are Reader's."""

    def __init__(
        self,
        source: Path,
        variables: Iterable[str],
        where: str | None,
        every: int,
        output: str | None,
        partial: bool,
        verify: bool,
    ) -> None:
        self._selection = Selection(variables)
        self.set_where(where)
        self._every = every
        self._partial = partial
        self._verify = verify
        self._manifest = locate(source, output)
        self._lock = threading.RLock()
        self._open: OrderedDict[Record, h5py.File] = OrderedDict()
        self._verified: set[Record] = set()
        self._closed = False
        self._missed: set[int] = set()
        self.reached = -1
        """The step that next came to last, whether or not that could be opened."""
        self.directory = self._manifest.parent
        self.output = _manifest.output_of(self._manifest)
        self.refresh()

    def set_where(self, where: str | None) -> None:
        self._condition = None if where is None else Condition(where)

    def refresh(self) -> None:
        snapshot, records = _manifest.read_series(self._manifest)
        self.records = {record.number: record for record in records}
        self._due = sorted(number for number in self.records if number % self._every == 0)
        self._files = {
            number: StepFile(snapshot, self.records[number])
            for number in self._due
            if is_readable(self.records[number], self._partial)
        }
        self.numbers = list(self._files)

    def step(self, number: int) -> StoredStep:
        if number in self._files:
            return self._step(self._files[number])
        record = self.records.get(number)
        if record is None:
            raise NotFoundError(f"{self._manifest} lists no step {number!r}")
        if number % self._every:
            raise NotFoundError(f"step {number} is left out by every={self._every}")
        advice = "; partial=True reads what there is" * is_readable(record, partial=True)
        raise NotFoundError(
            f"step {number} of {self.output!r} is {record.state}: {record.reason}{advice}"
        )

    def next(self, after: int) -> StoredStep | None:
        """The first step whose number is above after, if there is one."""
        self.check_open()
        for place in range(bisect.bisect_right(self._due, after), len(self._due)):
            number = self.reached = self._due[place]
            self._missed.add(number)
            if number in self._files:
                with contextlib.suppress(RemovedError):
                    step = self._step(self._files[number])
                    self._missed.remove(number)
                    return step
        return None

    @property
    def skipped(self) -> int:
        return len(self._missed)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._open:
                self._open.popitem()[1].close()

    def check_open(self) -> None:
        if self._closed:
            raise StateError(f"the Reader of {self.directory} is closed")

    def _step(self, source: StepFile) -> StoredStep:
        opener = functools.partial(self._file, source)
        return StoredStep(source, opener, self._selection, self._condition)

    @contextlib.contextmanager
    def _file(self, source: StepFile) -> Iterator[h5py.File]:
        """Lends an open file. Only the last few stay open, however many steps the caller keeps."""
        record = source.record
        with self._lock:
            self.check_open()
            if record not in self._open:
                if len(self._open) == MAX_OPEN_FILES:
                    self._open.popitem(last=False)[1].close()
                self._open[record] = source.open(self._verify and record not in self._verified)
                self._verified.add(record)
            self._open.move_to_end(record)
            with source.reading():
                yield self._open[record]
