"""One variable through all steps, as the array that Dask's tasks slice."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _file, _indexing


@dataclass(frozen=True, eq=False)
class Series:
    """Its first dimension is the step. What a step lacks of the shape reads as the fill value.

    It holds only names, so it can be sent to any process that sees the same directory. A file is
    open only while it is being read.
    """

    path: str
    files: Sequence[_file.StepFile | None]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> NDArray[Any]:
        box, rest = _indexing.split(key, self.shape)
        sizes = [len(range(size)[part]) for size, part in zip(self.shape, box, strict=True)]
        result = np.empty(sizes, self.dtype)
        for place, source in enumerate(self.files[box[0]] if result.size else ()):
            if source is None:
                result[place] = _file.fill_value(self.dtype)
                continue
            with source.open(check_parts=False) as file, source.reading():
                stored = _file.read(file[self.path], box[1:])
            if stored.shape != result.shape[1:]:
                result[place] = _file.fill_value(self.dtype)
            result[place, ...][tuple(slice(size) for size in stored.shape)] = stored
        return np.asarray(result[rest])
