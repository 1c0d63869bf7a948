"""The arguments that every picture takes, checked."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import ArgumentError

_COLORS = {
    "heat": ["#1a1048", "#7a1f78", "#d8452f", "#fba325", "#fffbd0"],
    "ocean": ["#30206a", "#2a62a0", "#1fa0a0", "#7fd070", "#f5ef70"],
    "diverging": ["#2a4fb0", "#90b4e8", "#f2f2f2", "#eb9a78", "#b02028"],
    "gray": ["#000000", "#ffffff"],
}
AXES = {"x": ((1, 0, 0), (0, 0, 1)), "y": ((0, -1, 0), (0, 0, 1)), "z": ((0, 0, 1), (0, 1, 0))}
_MAX_PIXELS = 4096


def numbers(value: Any, what: str, count: int | None = None) -> NDArray[np.float64]:
    """An argument that is a finite number, or a list of them."""
    array = np.atleast_1d(value)
    is_list = array.dtype.kind in "iuf" and array.ndim == 1 and array.size > 0
    if not is_list or not np.isfinite(array).all() or count not in (None, array.size):
        wanted = "a number" if count == 1 else f"a list of {count or 'some'} numbers"
        raise ArgumentError(f"`{what}` is {value!r}, and must be {wanted}")
    return array.astype(np.float64)


def within(value: Any, what: str, low: float, high: float) -> float:
    number = float(numbers(value, what, 1)[0])
    if not low <= number <= high:
        raise ArgumentError(f"`{what}` is {value!r}, and must be from {low} to {high}")
    return number


def rgb(color: Any) -> list[float]:
    try:
        red, green, blue = bytes.fromhex(color.removeprefix("#"))
    except (AttributeError, ValueError):
        raise ArgumentError(
            f"{color!r} is no colour such as '#ff8000'; the named maps are {', '.join(_COLORS)}"
        ) from None
    return [red / 255, green / 255, blue / 255]


@dataclasses.dataclass
class Look:
    size: Sequence[int] = (800, 600)
    view: str | Sequence[float] | None = None
    range: Sequence[float] | None = None
    colors: str | Sequence[str] = "heat"
    background: str = "#10131a"
    annotate: bool = True

    def __post_init__(self) -> None:
        self.size = [int(within(n, "size", 16, _MAX_PIXELS)) for n in numbers(self.size, "size", 2)]
        if isinstance(self.view, str) and self.view not in AXES:
            raise ArgumentError(f"`view` is {self.view!r}: give x, y, z or [azimuth, elevation]")
        if not isinstance(self.view, str | None):
            numbers(self.view, "view", 2)
        if self.range is not None and np.diff(numbers(self.range, "range", 2))[0] <= 0:
            raise ArgumentError(f"`range` is {self.range!r}, and must rise")
        named = _COLORS.get(self.colors, [self.colors]) if isinstance(self.colors, str) else None
        self.stops = [rgb(color) for color in named or self.colors or [""]]
        rgb(self.background)

    def range_of(self, values: NDArray[Any]) -> tuple[float, float]:
        if self.range is not None:
            return float(self.range[0]), float(self.range[1])
        finite = values[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
        return low, high if high > low else low + max(1.0, abs(low))
